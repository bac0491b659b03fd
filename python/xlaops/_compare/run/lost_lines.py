"""Records two kinds of lines that JAX loses: those of a custom rule, and a `shard_map`'s own."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location, is_users
from xlaops._jax import patching
from xlaops._jaxpr import jaxprs, stacks


class _NoTraceback:
    """JAX records the live stack while the current traceback is false. None would keep the old."""

    def __bool__(self) -> bool:
        return False

    def as_python_traceback(self) -> None:
        return None


class _RuleWithOwnLines:
    """Wraps a derivative rule, whose equations would otherwise get the line of the forward call."""

    def __init__(self, rule: Any) -> None:
        self._rule = rule

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)

    def call_wrapped(self, *arguments: Any) -> Any:
        nothing: Any = _NoTraceback()
        with source_info_util.user_context(nothing):
            return self._rule.call_wrapped(*arguments)


def _with_own_lines(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    """Wraps the rule called `name`. One of JAX's own has no line to offer, and is left alone."""
    rule = parameters[name]
    path = stacks.definition_of(rule).path
    if isinstance(rule, _RuleWithOwnLines) or not (path and is_users(path)):
        return parameters
    return {**parameters, name: _RuleWithOwnLines(rule)}


def is_in_rule(equation: JaxprEqn) -> bool:
    """Tells whether one of the user's derivative rules made the equation, under `rules_kept`."""
    traceback: Any = equation.source_info.traceback
    return bool(traceback) and _RuleWithOwnLines.call_wrapped.__code__ in traceback.raw_frames()[0]


def rules_kept() -> AbstractContextManager[None]:
    """Within the block, the user's derivative rules are traced with their own lines."""

    def bind_backward_rule(bind: Callable[..., Any], *operands: Any, **parameters: Any) -> Any:
        return bind(*operands, **_with_own_lines(parameters, "bwd"))

    def wrapping(name: str) -> Callable[..., Any]:
        return lambda original, parameters: original(_with_own_lines(parameters, name))

    return patching.replaced(
        {
            (primitives.custom_lin_p, "bind"): bind_backward_rule,
            (primitives.custom_jvp_call_p, "get_bind_params"): wrapping("jvp_jaxpr_fun"),
            (primitives.custom_vjp_call_p, "get_bind_params"): wrapping("fwd_jaxpr_thunk"),
        }
    )


class ShardMapLines:
    """Records where each `shard_map` is given its specs. JAX knows only where it is called."""

    def __init__(self) -> None:
        self._by_body: dict[Location, set[Location]] = {}

    @contextmanager
    def recorded(self) -> Iterator[None]:
        def shard_map(original: Any, f: Any = None, /, **options: Any) -> Any:
            if f is None:
                return functools.partial(shard_map, original, **options)
            frame: Any = sys._getframe(1)
            while frame and not is_users(frame.f_code.co_filename):
                frame = frame.f_back
            if frame and (body := locations.definition_of(f)):
                line = Location(frame.f_code.co_filename, frame.f_lineno)
                self._by_body.setdefault(body, set()).add(line)
            return original(f, **options)

        with patching.replaced({(jax, "shard_map"): shard_map}):
            yield

    def of(self, body: Jaxpr | ClosedJaxpr) -> Location | None:
        """Returns the line of the specs, or that of the body if it is mapped on several lines."""
        defined = stacks.definition_of(jaxprs.opened(body)[0])
        if len(lines := self._by_body.get(defined, ())) == 1:
            return next(iter(lines))
        return defined if defined and is_users(defined.path) else None
