"""Fills `lax.empty` with values that show when they are read. A CPU would give zeros."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir


def _poison(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).max
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return complex(np.nan, np.nan)
    if jnp.issubdtype(dtype, jnp.floating):
        has_nan = np.isnan(np.array(np.nan).astype(dtype))
        return np.nan if has_nan else jnp.finfo(dtype).max
    return True


def _poisoned(*, shape: Any, dtype: Any, out_sharding: Any) -> Array:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        words = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), dtype))
        data = lax.full(words.shape, np.array(_poison(words.dtype), words.dtype))
        one = jax.random.wrap_key_data(data, dtype=dtype)
        return lax.broadcast(one, shape, out_sharding=out_sharding)
    if dtype == jax.dtypes.float0 or jnp.issubdtype(dtype, jax.dtypes.extended):
        return lax.full(shape, 0, dtype, sharding=out_sharding)
    return lax.broadcast(np.array(_poison(dtype)).astype(dtype), shape, out_sharding=out_sharding)


@functools.cache
def primitive() -> Primitive:
    """JAX does not export it."""
    (equation,) = jax.make_jaxpr(lambda: lax.empty((1,), np.float32))().eqns
    found: Primitive = equation.primitive
    return found


lower = mlir.lower_fun(_poisoned, multiple_results=False)
