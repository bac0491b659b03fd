"""Where, and for which dtypes, the TPU compiler takes XLA's ragged all-to-all."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._collectives.ragged_kernels import Slices, write_in_chunks, write_with_xla
from xlaops._collectives.routes import has_direct_routes
from xlaops._types import Rows


def write(
    mesh: Any, operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    """A TPU holds 64-bit and complex numbers as pairs, and XLA's ragged op cannot take those."""
    dtype = operand.dtype
    if dtype in (np.float64, np.complex128) or not has_direct_routes(mesh, groups, axis_name):
        return write_in_chunks(operand, output, slices, groups, axis_name)
    if dtype.itemsize < 8:
        return write_with_xla(operand, output, slices, groups, axis_name)
    halves = write_with_xla(in_halves(operand), in_halves(output), slices, groups, axis_name)
    return whole(halves, dtype)


def in_halves(x: Array) -> Array:
    if x.dtype == np.complex64:
        return jnp.stack([x.real, x.imag], 1)
    return jnp.stack([x.astype(np.uint32), (x >> 32).astype(np.uint32)], 1)


def whole(halves: Array, dtype: Any) -> Array:
    first, second = jnp.unstack(halves, axis=1)
    if dtype == np.complex64:
        return lax.complex(first, second)
    return first.astype(dtype) | (second.astype(dtype) << 32)
