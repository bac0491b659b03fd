"""Rearranging rows by an index whose inverse is known, so that the gradient is a gather too."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax import explicit
from xlaops._jax.sharded_rules import lower_with
from xlaops._ops.collectives.axes import batch_first, with_shared_axes
from xlaops._ops.collectives.runs import by_row
from xlaops._ops.workarounds.applying import with_workarounds

take_p = Primitive("xlaops_take_rows")


def take_rows(x: Array, sources: Array, targets: Array, *, has_gaps: bool = False) -> Array:
    """Row `i` of the result is the sum of the rows `sources[:, i]` of `x`.

    `targets[:, j]` must be the rows of the result that row `j` goes to. With `has_gaps`, a negative
    entry of either stands for no row.
    """
    result: Array = take_p.bind(*with_shared_axes([x, sources, targets]), has_gaps=has_gaps)
    return result


def permuted(x: Array, order: Array, inverse: Array) -> Array:
    return take_rows(x, order[None], inverse[None])


def inverted(order: Array) -> Array:
    return lax.sort_key_val(order, jnp.arange(order.size, dtype=np.int32), is_stable=False)[1]


def summing_dtype(dtype: Any) -> Any:
    """XLA has no arithmetic on integers below 8 bits, and sums wrap alike in any wider dtype."""
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        return np.dtype(np.float32)
    is_tiny = jnp.issubdtype(dtype, jnp.integer) and jnp.iinfo(dtype).bits < 8
    return np.dtype(np.int8) if is_tiny else dtype


def added_up(terms: Array) -> Array:
    """The sum along the first dimension, taken in `summing_dtype`."""
    wide = terms.astype(summing_dtype(terms.dtype))
    return with_workarounds(lax.reduce_sum)(wide, (0,)).astype(terms.dtype)


def gathered(x: Array, index: Array, *, has_gaps: bool = False) -> Array:
    """`x[index]`, for a kernel. With `has_gaps`, a negative entry gives a row of zeros."""
    if x.size == 0 or index.size == 0:
        return jnp.zeros((index.size, *x.shape[1:]), x.dtype)
    rows = x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return by_row(index >= 0, rows, jnp.zeros_like(rows)) if has_gaps else rows


def _take(x: Array, sources: Array, targets: Array, *, has_gaps: bool) -> Array:
    if x.size == 0 or sources.size == 0:
        return jnp.zeros((sources.shape[1], *x.shape[1:]), x.dtype)
    rows = gathered(x, sources.ravel(), has_gaps=has_gaps)
    if len(sources) == 1:
        return rows
    return added_up(rows.reshape(*sources.shape, *x.shape[1:]))


def _abstract_eval(x: Any, sources: Any, targets: Any, **_: Any) -> Any:
    return x.update(shape=(sources.shape[1], *x.shape[1:]), weak_type=False)


def _jvp(tangent: Array, x: Array, sources: Array, targets: Array, **parameters: Any) -> Array:
    return take_rows(tangent, sources, targets, **parameters)


def _transpose(cotangent: Any, x: Any, sources: Array, targets: Array, **parameters: Any) -> Any:
    return [take_rows(ad.instantiate_zeros(cotangent), targets, sources, **parameters), None, None]


def _batch(axis_data: Any, values: Any, dimensions: Any, **parameters: Any) -> Any:
    if dimensions[1] is dimensions[2] is None:
        if dimensions[0] is None:
            return take_p.bind(*values, **parameters), None
        return take_rows(jnp.moveaxis(values[0], dimensions[0], 1), *values[1:], **parameters), 1
    stacked = map(batch_first, values, dimensions, [axis_data.size] * 3)
    return explicit.by_compiler(functools.partial(_as_one, **parameters), axis_data, *stacked), 0


def _as_one(x: Array, sources: Array, targets: Array, **parameters: Any) -> Array:
    count = x.shape[0]

    def merged(index: Array, rows: int) -> Array:
        shifted = index + rows * jnp.arange(count, dtype=np.int32)[:, None, None]
        return lax.collapse(jnp.where(index < 0, index, shifted).swapaxes(0, 1), 1)

    indexes = merged(sources, x.shape[1]), merged(targets, sources.shape[2])
    result = take_rows(lax.collapse(x, 0, 2), *indexes, **parameters)
    return result.reshape(count, sources.shape[2], *x.shape[2:])


take_p.def_impl(jax.jit(_take, static_argnames="has_gaps"))
take_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(take_p, lower_with(_take))
ad.defjvp(take_p, _jvp, None, None)
ad.primitive_transposes[take_p] = _transpose
batching.fancy_primitive_batchers[take_p] = _batch
