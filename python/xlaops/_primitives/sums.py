"""The dtypes in which XLA cannot add among devices, one workaround for each."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Add = Callable[[Array], Any]


def in_summable_dtype(add: Add, x: Array) -> Any:
    """`add(x)`, for a function that is linear and may add up among devices."""
    if jnp.issubdtype(x.dtype, jnp.integer) and jnp.iinfo(x.dtype).bits < 8:
        return widened(add, x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return lax.platform_dependent(x, tpu=functools.partial(by_parts, add), default=add)
    is_partial = not jax.sharding.get_abstract_mesh().are_all_axes_manual
    if is_partial and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        return lax.platform_dependent(x, cpu=functools.partial(widened, add), default=add)
    return add(x)


def widened(add: Add, x: Array) -> Any:
    """On CPU, XLA adds no 2-bit integers, and aborts on bfloat16 in a partial `shard_map`."""
    wide = np.int8 if jnp.issubdtype(x.dtype, jnp.integer) else np.float32
    return add(x.astype(wide)).astype(x.dtype)


def by_parts(add: Add, x: Array) -> Array:
    """The TPU compiler has no sum of complex numbers among devices."""
    return lax.complex(add(x.real), add(x.imag))
