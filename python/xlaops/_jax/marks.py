"""Lowering some equations of JAX's own primitives in another way, and all others as JAX does.

The mark is in an equation's context. So it passes to what `grad` and `vmap` make of the equation,
and a transform that knows nothing of it sees the plain primitive.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import mlir

#: Around code whose equations are to be marked.
marking: Callable[[], Any] = functools.partial(set_xla_metadata, xlaops=True)


def lower_marked(primitive: Primitive, choose: Callable[..., Callable[..., Any] | None]) -> None:
    """`choose(context, parameters)` gives a function to lower in an equation's place, or None."""

    def rule(original: Any, context: Any, *values: Any, **parameters: Any) -> Any:
        if "xlaops" not in (getattr(context.jaxpr_eqn_ctx, "xla_metadata", None) or ()):
            return original(context, *values, **parameters)
        with set_xla_metadata(xlaops=None):
            # JAX would copy the mark to XLA's op.
            context.jaxpr_eqn_ctx = type(context.jaxpr_eqn_ctx)()
            if function := choose(context, parameters):
                return mlir.lower_fun(function, multiple_results=True)(context, *values)
            return original(context, *values, **parameters)

    tables: list[Any] = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
    for rules in tables:
        if entry := rules.get(primitive):
            rules[primitive] = dataclasses.replace(entry, rule=functools.partial(rule, entry.rule))
