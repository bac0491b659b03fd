"""Keeps two kinds of lines that JAX does not record: a custom rule's, and a `shard_map`'s own."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
from jax import version
from jax.extend import source_info_util
from jax.extend.core import primitives
from jax.interpreters import ad

from xlaops._diagnostics.locations import Location, is_users
from xlaops._jax import patching
from xlaops._jaxpr import jaxprs, stacks

#: These give a backward rule's equations the line of the forward call, as all do a tangent rule's.
_LOSES_BACKWARD_RULES = version.__version_info__ < (0, 12)


class _NoTraceback:
    """JAX takes the live stack where the current traceback is false. None would keep the old."""

    def __bool__(self) -> bool:
        return False

    def as_python_traceback(self) -> None:
        return None


class _WithOwnLines:
    def __init__(self, rule: Any) -> None:
        self._rule = rule

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)

    def call_wrapped(self, *arguments: Any) -> Any:
        nothing: Any = _NoTraceback()
        with source_info_util.user_context(nothing):
            return self._rule.call_wrapped(*arguments)


def _marked(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    """A rule of JAX's own has no line to offer, so it keeps that of the call."""
    file = stacks.definition_of(parameters[name]).path
    is_ours = bool(file) and is_users(file)
    return {**parameters, name: _WithOwnLines(parameters[name])} if is_ours else parameters


@contextmanager
def rules_kept() -> Iterator[None]:
    """What is traced within has the lines of the user's own derivative rules."""
    with ExitStack() as stack:
        if _LOSES_BACKWARD_RULES:
            transpose = ad.primitive_transposes[primitives.custom_lin_p]

            def marking(*operands: Any, **parameters: Any) -> Any:
                return transpose(*operands, **_marked(parameters, "bwd"))

            ad.primitive_transposes[primitives.custom_lin_p] = marking
            stack.callback(ad.primitive_transposes.update, {primitives.custom_lin_p: transpose})
        for primitive, name in (
            (primitives.custom_jvp_call_p, "jvp_jaxpr_fun"),
            (primitives.custom_vjp_call_p, "fwd_jaxpr_thunk"),
        ):
            bound = functools.partial(_bind_parameters, primitive.get_bind_params, name)
            stack.enter_context(mock.patch.object(primitive, "get_bind_params", bound))
        yield


def _bind_parameters(theirs: Callable[..., Any], name: str, parameters: Any) -> Any:
    return theirs(_marked(parameters, name))


class ShardMapLines:
    """Where each `shard_map` was given its specs. JAX knows only where it was called."""

    def __init__(self) -> None:
        self._by_body: dict[Location, set[Location]] = {}

    @contextmanager
    def recorded(self) -> Iterator[None]:
        def shard_map(theirs: Any, f: Any = None, /, **options: Any) -> Any:
            if f is None:
                return functools.partial(shard_map, theirs, **options)
            frame: Any = sys._getframe(1)
            while frame and not is_users(frame.f_code.co_filename):
                frame = frame.f_back
            body = inspect.unwrap(getattr(f, "func", f))
            if frame and (code := getattr(body, "__code__", None)):
                lines = self._by_body.setdefault(
                    Location(code.co_filename, code.co_firstlineno), set()
                )
                lines.add(Location(frame.f_code.co_filename, frame.f_lineno))
            return theirs(f, **options)

        with patching.replaced({(jax, "shard_map"): shard_map}):
            yield

    def of(self, body: Any) -> Location | None:
        """`path:line`. Failing that, as for a function that is mapped twice, that of the body."""
        defined = stacks.definition_of(jaxprs.opened(body)[0])
        if len(lines := self._by_body.get(defined, ())) == 1:
            return next(iter(lines))
        return defined if defined and is_users(defined.path) else None
