"""Random keys and `float0` have no NumPy form. They travel as a key's data, and as booleans."""

from typing import Any

import jax
import numpy as np


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def form(aval: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the dtype in which a value of this type travels."""
    if is_key(aval.dtype):
        data = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), aval.dtype))
        return (*aval.shape, *data.shape), data.dtype
    return tuple(aval.shape), np.dtype(bool if aval.dtype == jax.dtypes.float0 else aval.dtype)


def plain(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if dtype is not None and is_key(dtype):
        return jax.random.key_data(value)
    return np.zeros(value.shape, bool) if dtype == jax.dtypes.float0 else value


def typed(array: Any, aval: Any) -> Any:
    if is_key(aval.dtype):
        return jax.random.wrap_key_data(array, dtype=aval.dtype)
    return np.zeros(aval.shape, aval.dtype) if aval.dtype == jax.dtypes.float0 else array
