"""Functions of scalars that XLA cannot compile inside a reduction, a scatter or a sort."""

from collections.abc import Callable
from typing import Any

from jax import lax
from jax.extend.core import Primitive, primitives

from xlaops._jaxpr.jaxprs import type_of
from xlaops._jaxpr.walk import equations
from xlaops._ops.arguments.functions import Traced

#: These loop even over a scalar.
LOOPS = {lax.while_p, lax.scan_p, lax.fft_p, lax.regularized_incomplete_beta_p}
LOOPS |= {lax.igamma_p, lax.igammac_p, lax.igamma_grad_a_p}
CALLS = {primitives.jit_p, primitives.custom_jvp_call_p, primitives.custom_vjp_call_p}
ARITHMETIC = {value for value in vars(lax).values() if isinstance(value, Primitive)} - LOOPS | CALLS


def in_plain_arithmetic(
    xla_op: Callable[..., Any], equivalent: Callable[..., Any], *regions: Traced
) -> Callable[..., Any]:
    """XLA aborts on a loop, a sort, a dot or a library call in there, so it gets only scalars."""
    is_scalar = all(
        equation.primitive in ARITHMETIC
        and all(type_of(x).shape in ((), (1,)) for x in equation.outvars)
        for region in regions
        for equation in equations(region.jaxpr)
    )
    return xla_op if is_scalar else equivalent


def always_stable(lower: Callable[..., Any]) -> Callable[..., Any]:
    """On CPU, the unstable sort reads out of bounds if the comparator is not a strict order."""
    return lambda *arguments, **parameters: lower(*arguments, **parameters | {"is_stable": True})
