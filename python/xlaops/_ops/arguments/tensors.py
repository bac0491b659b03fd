"""A caller's tensors, as arrays of the dtype that was checked."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from xlaops._native import refusal


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def to_array(op: str, name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """NumPy's arrays stay NumPy's, so that a lowering can still read them under `jit`."""
    if isinstance(value, jax.Array) and not jax.typeof(value).weak_type and value.dtype == dtype:
        return value
    if isinstance(value, list | tuple):
        if _lists_traced(value):
            return jnp.stack([to_array(op, name, item, dtype) for item in value])
    elif is_traced(value) or (isinstance(value, jax.Array) and not _may_change(value, dtype)):
        return lax.convert_element_type(value, dtype)
    return cast_exactly(op, name, value, dtype)


def _lists_traced(items: Any) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, jax.core.Tracer) for kind in kinds):
        return True
    is_nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return is_nested and any(_lists_traced(x) for x in items if isinstance(x, list | tuple))


def _may_change(value: jax.Array, dtype: np.dtype[Any]) -> bool:
    return value.dtype != dtype and (jnp.issubdtype(dtype, jnp.integer) or dtype.itemsize == 1)


def cast_exactly(op: str, name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats round, as they do in JAX. What would change more than that is refused."""
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    if jnp.issubdtype(dtype, jnp.integer) and array.size:
        if array.dtype.kind not in "iu":
            # NumPy makes floats of integers that fit no one dtype.
            array = np.asarray(value, object)
        limits = jnp.iinfo(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise refusal(op, "integer_range", _does_not_fit(name, extreme, dtype))
    try:
        with np.errstate(over="ignore"):
            if array.dtype == object:
                array = array.astype(dtype if dtype.kind in "iuc" else np.float64)
            cast = array.astype(dtype)
    except OverflowError:
        raise refusal(
            op, "integer_range", f"{name} holds an integer too large for {dtype}"
        ) from None
    if dtype.itemsize == 1 and jnp.issubdtype(dtype, jnp.floating):
        _require_same_kind(op, name, array, cast)
    return cast


def _require_same_kind(op: str, name: str, array: NDArray[Any], cast: NDArray[Any]) -> None:
    """Some narrow floats have no infinity, NaN, zero or sign, and give something else for it."""
    is_lost = (np.isnan(cast) != np.isnan(array)) | (np.isinf(array) & np.isfinite(cast))
    if is_lost.any():
        limits = jnp.finfo(cast.dtype)
        advice = f"its values run from {float(limits.min)} to {float(limits.max)}"
        message = f"{name} holds {array[is_lost][0]}, which {cast.dtype} lacks; {advice}"
        raise refusal(op, "float_range", message)


def _does_not_fit(name: str, value: int, dtype: np.dtype[Any]) -> str:
    shown = value if value.bit_length() < 200 else f"an integer of {value.bit_length()} bits"
    narrowed = dtype.itemsize == 4 and jax.dtypes.canonicalize_dtype(np.int64) != np.int64
    advice = "; 64-bit integers need jax_enable_x64" if narrowed else ""
    return f"{name} holds {shown}, which does not fit in {dtype}{advice}"
