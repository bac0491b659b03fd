"""The ragged product as a primitive, with every derivative and any `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from xlaops._primitives import ragged_dot_kernels as kernels
from xlaops._primitives.axes import batch_first, with_shared_axes
from xlaops._primitives.placement import count
from xlaops._primitives.ragged_dot_kernels import Form
from xlaops._primitives.rows import inverted, permuted, starts

product_p = Primitive("xlaops_ragged_dot")


def grouped_product(
    a: Array, b: Array, sizes: Array, *, form: Form, dtype: Any, precision: Any
) -> Array:
    """`sizes` must be `clamped`."""
    tensors = with_shared_axes([a, b, sizes])
    result: Array = product_p.bind(*tensors, form=form, dtype=np.dtype(dtype), precision=precision)
    return result


def clamped(sizes: Array, rows: int) -> Array:
    """As int32 that are not negative, and add up to no more than `rows`."""
    wide = jnp.asarray(sizes).astype(np.int32 if sizes.dtype.itemsize < 4 else sizes.dtype)
    sums = jnp.cumsum(wide.clip(0, rows).astype(np.uint32), dtype=np.uint32)
    # A sum passes `rows` before it can wrap.
    ends = lax.cummax(jnp.minimum(sums, rows)).astype(np.int32)
    return ends - jnp.append(np.int32(0), ends)[:-1]


def _abstract_eval(a: Any, b: Any, sizes: Any, *, form: Form, dtype: Any, precision: Any) -> Any:
    shape = form.result_shape(a, b, sizes)
    sharding = a.sharding.update(spec=PartitionSpec(*[None] * len(shape)))
    return a.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def _lowering(kernel: Callable[..., Array]) -> Any:
    def run(a: Array, b: Array, sizes: Array, *, form: Form, dtype: Any, precision: Any) -> Array:
        if a.size == 0 or b.size == 0 or sizes.size == 0:
            return jnp.zeros(form.result_shape(a, b, sizes), dtype)
        return kernel(a, b, sizes, form, dtype, precision)

    return mlir.lower_fun(run, multiple_results=False)


def _eagerly(*tensors: Array, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _jitted(*tensors, **parameters)


@functools.partial(jax.jit, static_argnames=("form", "dtype", "precision"))
def _jitted(*tensors: Array, **parameters: Any) -> Any:
    return product_p.bind(*tensors, **parameters)


def _transpose(
    cotangent: Any, a: Any, b: Any, sizes: Array, *, form: Form, dtype: Any, precision: Any
) -> list[Any]:
    ct, is_for_a = ad.instantiate_zeros(cotangent), ad.is_undefined_primal(a)
    left, right, other_form = {
        Form.ROWS: [(a, ct, Form.MATRICES), (ct, b, Form.ROWS_BY_TRANSPOSE)],
        Form.ROWS_BY_TRANSPOSE: [(ct, a, Form.MATRICES), (ct, b, Form.ROWS)],
        Form.MATRICES: [(a, ct, Form.ROWS), (b, ct, Form.ROWS_BY_TRANSPOSE)],
    }[form][is_for_a]
    dtype = (a if is_for_a else b).aval.dtype
    result = grouped_product(left, right, sizes, form=other_form, dtype=dtype, precision=precision)
    return [result, None, None] if is_for_a else [None, result, None]


def _batch(values: Any, dimensions: Any, *, form: Form, **parameters: Any) -> Any:
    """Sorts the rows of the whole batch by the matrix that they meet, for one larger product."""
    batch = next(x.shape[d] for x, d in zip(values, dimensions, strict=True) if d is not None)
    a, b, sizes = map(batch_first, values, dimensions, [batch] * 3)
    rows, shares_matrices = a.shape[1], form is not Form.MATRICES and dimensions[1] is None
    if shares_matrices:
        new_starts, new_sizes = starts(sizes.T.ravel()).reshape(sizes.T.shape).T, sizes.sum(0)
    else:
        new_starts, new_sizes = starts(sizes.ravel()).reshape(sizes.shape), sizes.ravel()
    # The rows past the last group are one more run, and all of those go to the end.
    used = sizes.sum(1, np.int32, keepdims=True)
    spare_starts = used.sum(dtype=np.int32) + starts(rows - used.T).T
    old_starts = jnp.hstack([starts(sizes), used])
    shifts = jnp.hstack([new_starts, spare_starts]) - old_starts
    runs = jnp.cumsum(jax.vmap(lambda edges: count(edges, rows))(old_starts), 1, np.int32) - 1
    places = (jnp.take_along_axis(shifts, runs, 1) + jnp.arange(rows, dtype=np.int32)).ravel()
    order = inverted(places)

    a = permuted(lax.collapse(a, 0, 2), order, places)
    b = values[1] if shares_matrices else lax.collapse(b, 0, 2)
    if form is Form.MATRICES:
        b = permuted(b, order, places)
    result = grouped_product(a, b, new_sizes.astype(np.int32), form=form, **parameters)
    if form is Form.MATRICES:
        return result.reshape(*sizes.shape, *result.shape[1:]), 0
    return permuted(result, places, order).reshape(batch, rows, result.shape[1]), 0


product_p.def_impl(_eagerly)
product_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(product_p, _lowering(kernels.with_xla))
mlir.register_lowering(product_p, _lowering(kernels.in_tiles), platform="cpu")
ad.defjvp(
    product_p,
    lambda tangent, a, b, sizes, **parameters: grouped_product(tangent, b, sizes, **parameters),
    lambda tangent, a, b, sizes, **parameters: grouped_product(a, tangent, sizes, **parameters),
    None,
)
ad.primitive_transposes[product_p] = _transpose
batching.primitive_batchers[product_p] = _batch
