"""The dtypes in which XLA cannot move or add among devices, one workaround for each."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.versions import HAS_FAULTY_PARTIAL_SUMS

Collective = Callable[[Array], Any]


def without_two_bits(move: Collective, x: Array) -> Any:
    """`move(x)`. On CPU, XLA writes past its buffers when it moves 2-bit integers."""
    if jax.dtypes.itemsize_bits(x.dtype) == 2:
        return lax.platform_dependent(x, cpu=functools.partial(widened, move), default=move)
    return move(x)


def in_summable_dtype(add: Collective, x: Array) -> Any:
    """`add(x)`, for a function that is linear and may add up among devices."""
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return lax.platform_dependent(x, tpu=functools.partial(by_parts, add), default=add)
    is_partial = not jax.sharding.get_abstract_mesh().are_all_axes_manual
    is_narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    if HAS_FAULTY_PARTIAL_SUMS and is_partial and is_narrow:
        return lax.platform_dependent(x, cpu=functools.partial(widened, add), default=add)
    return without_two_bits(add, x)


def widened(add: Collective, x: Array) -> Any:
    wide = np.int8 if jnp.issubdtype(x.dtype, jnp.integer) else np.float32
    return add(x.astype(wide)).astype(x.dtype)


def by_parts(add: Collective, x: Array) -> Array:
    """The TPU compiler has no sum of complex numbers among devices."""
    return lax.complex(add(x.real), add(x.imag))
