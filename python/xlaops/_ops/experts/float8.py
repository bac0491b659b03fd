"""Rows as float8, each with a scale of its own.

The scale is a power of two, so applying it rounds nothing. Its exponent rides at the end of the
row, since a TPU pads every row of an exchange to 128 lanes and a second one would be far from free.
It is written in octal digits and not as raw bytes, which could spell a NaN and be changed by a
device that widens float8 to move it.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.experts.rows import added_up, summing_dtype
from xlaops._ops.workarounds.applying import with_workarounds

#: Every float8 holds the integers below 2**DIGIT_BITS exactly.
DIGIT_BITS = 3


def _shifts(working: Any) -> Any:
    return np.arange(0, jnp.finfo(working).nexp, DIGIT_BITS, dtype=np.int32)[None]


def _power_of_two(exponent: Array, working: Any) -> Array:
    info = jnp.finfo(working)
    biased = (exponent + 1 - info.minexp).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, working)


def _magnitude(x: Array) -> Array:
    """The exponent of the next power of two. In jax 0.12, `frexp` forgets that it varies."""
    info = jnp.finfo(x.dtype)
    biased = lax.bitcast_convert_type(x, f"int{info.bits}") >> info.nmant
    return biased.astype(np.int32) + info.minexp


def encoded(x: Array, wire_dtype: Any) -> Array:
    """A matrix of `wire_dtype`, with a row for each of `x`. A row of zeros decodes to zeros."""
    working, wire = summing_dtype(x.dtype), jnp.finfo(wire_dtype)
    rows, least = lax.collapse(x, 1).astype(working), jnp.finfo(working).minexp
    is_finite = jnp.isfinite(rows)
    largest = with_workarounds(jnp.max)(jnp.abs(rows), 1, keepdims=True, initial=0, where=is_finite)
    magnitude = _magnitude(largest)
    top = math.floor(math.log2(wire.max))
    exponent = jnp.maximum(magnitude - top, least)
    scaled = rows * _power_of_two(-exponent, working)
    # In the last binade of x's dtype, rounding up would arrive as an infinity.
    below_top = 2.0**top * (1 - float(wire.eps) / 2)
    is_last = is_finite & (magnitude >= jnp.finfo(x.dtype).maxexp)
    scaled = jnp.where(is_last, scaled.clip(-below_top, below_top), scaled)
    digits = ((exponent - least) >> _shifts(working)) % 2**DIGIT_BITS
    return jnp.concatenate(
        [part.astype(working).astype(wire_dtype) for part in (scaled, digits)], 1
    )


def decoded(packed: Array, row_shape: tuple[int, ...], dtype: Any) -> Array:
    working, width = summing_dtype(dtype), math.prod(row_shape)
    digits = packed[:, width:].astype(working).astype(np.int32) << _shifts(working)
    exponent = added_up(digits.T)[:, None] + jnp.finfo(working).minexp
    rows = packed[:, :width].astype(working) * _power_of_two(exponent, working)
    return rows.astype(dtype).reshape(len(packed), *row_shape)
