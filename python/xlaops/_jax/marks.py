"""Lowers chosen equations of JAX's own primitives differently, and leaves all others to JAX.

An equation is chosen by a mark in its XLA metadata. JAX copies that metadata to the equations that
`grad` and `vmap` derive from it, and every other transform still sees the plain primitive.

Wrapping a lowering rule needs JAX's tables of rules, which are private. If a release of JAX changes
them, marked code still runs, as plain JAX would run it, and warns that it does.
"""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import mlir

#: Takes an equation's lowering context and parameters. Returns a function to lower in its place, or
#: None to keep JAX's rule.
Chooser = Callable[[Any, dict[str, Any]], Callable[..., Any] | None]

#: Why some rule could not be wrapped, if one could not.
_failure: Exception | None = None


def marking() -> contextlib.AbstractContextManager[Any]:
    """Marks the equations that are traced inside this context."""
    if _failure is None:
        marked: contextlib.AbstractContextManager[Any] = set_xla_metadata(xlaops=True)
        return marked
    warnings.warn(
        f"xlaops cannot wrap the lowering rules of jax {jax.__version__} ({_failure}). Its dots, "
        "reductions, windows and convolutions run without the workarounds in docs/faults.md, so "
        "they have the same faults as those of jax.lax.",
        RuntimeWarning,
        stacklevel=1,
    )
    return contextlib.nullcontext()


def lower_marked(primitive: Primitive, choose: Chooser) -> None:
    """Lets `choose` replace the lowering of each marked equation of `primitive`."""
    global _failure

    def rule(original: Any, context: Any, *values: Any, **parameters: Any) -> Any:
        if "xlaops" not in (getattr(context.jaxpr_eqn_ctx, "xla_metadata", None) or ()):
            return original(context, *values, **parameters)
        with set_xla_metadata(xlaops=None):
            # Without a new context, JAX would copy the mark to XLA's op.
            context.jaxpr_eqn_ctx = type(context.jaxpr_eqn_ctx)()
            if function := choose(context, parameters):
                return mlir.lower_fun(function, multiple_results=True)(context, *values)
            return original(context, *values, **parameters)

    try:
        tables: list[Any] = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
        for rules in tables:
            if entry := rules.get(primitive):
                wrapped = functools.partial(rule, entry.rule)
                rules[primitive] = dataclasses.replace(entry, rule=wrapped)
    except (AttributeError, TypeError) as error:
        _failure = error
