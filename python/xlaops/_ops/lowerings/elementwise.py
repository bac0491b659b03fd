"""Ops that change each element's format."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.lowerings.registry import lowers

STEPS = 255


@lowers("XlaReducePrecision")
def reduce_precision(operand: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    # More bits than the dtype has change nothing, and XLA keeps the counts in 32 bits.
    limits = jnp.finfo(np.float64)
    return lax.reduce_precision(
        operand, min(exponent_bits, limits.nexp), min(mantissa_bits, limits.nmant)
    )


@lowers("XlaDequantize")
def dequantize(
    input: Array, min_range: float, max_range: float, mode: str, transpose_output: bool
) -> Array:
    shifts = lax.broadcast_to_rank(np.array([24, 16, 8, 0], np.uint32), input.ndim + 1)
    unpacked = (input[..., None] >> shifts) & STEPS
    levels = unpacked.reshape(*input.shape[:-1], input.shape[-1] * 4).astype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        if mode == "MIN_COMBINED":
            low, high = _to_bfloat16(min_range), _to_bfloat16(max_range)
            step = _to_bfloat16(_to_bfloat16(high - low) / STEPS)
            # XLA may skip a plain cast to bfloat16 and back.
            values = lax.reduce_precision(levels * step, exponent_bits=8, mantissa_bits=7) + low
        elif mode == "MIN_FIRST":
            spacing = (max_range - min_range) / STEPS
            values = levels * np.float32(spacing) + np.float32(_snapped(min_range, spacing))
        else:
            values = levels * np.float32(max_range / STEPS)
    return (values.T if transpose_output else values).astype(jnp.bfloat16)


def _to_bfloat16(value: float | np.float32) -> np.float32:
    return np.float32(np.array(value).astype(jnp.bfloat16))


def _snapped(value: float, step: float) -> float:
    """The nearest multiple of `step`, with halves away from zero."""
    if step == 0 or not math.isfinite(steps := value / step):
        return value
    return math.copysign(math.floor(abs(steps) + 0.5), steps) * step
