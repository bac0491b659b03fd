"""Dtypes and values that XLA cannot take on one device."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def unpacked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """XLA can neither sort 2-bit integers nor reduce them along with other tensors."""
    return np.dtype(np.int8) if jax.dtypes.itemsize_bits(dtype) == 2 else dtype


def with_one_float(dtypes: Sequence[Any]) -> list[Any]:
    """XLA cannot reduce floats of two precisions together, so they travel in one that holds all."""
    floats = {dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)}
    wide = np.float64 if np.dtype(np.float64) in floats else np.float32
    return [wide if len(floats) > 1 and dtype in floats else dtype for dtype in dtypes]


def without_non_finite(a: Array) -> tuple[Array, Array]:
    """`a` in a dtype that the solvers take, and whether each matrix is finite.

    LAPACK can loop for ever on one that is not, so it gets zeros in its place.
    """
    a = a.astype(np.float32) if a.dtype.itemsize < 4 else a
    is_finite = jnp.isfinite(a).all((-2, -1))
    return jnp.where(is_finite[..., None, None], a, 0), is_finite
