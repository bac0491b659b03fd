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
from jax.sharding import NamedSharding, PartitionSpec

from xlaops._jax import explicit
from xlaops._jax.sharded_rules import lower_with
from xlaops._ops.collectives.axes import batch_first, with_shared_axes
from xlaops._ops.collectives.runs import starts
from xlaops._ops.experts import ragged_dot_kernels as kernels
from xlaops._ops.experts.placement import count
from xlaops._ops.experts.ragged_dot_kernels import Form
from xlaops._ops.experts.rows import inverted, permuted

product_p = Primitive("xlaops_ragged_dot")


def grouped_product(
    a: Array, b: Array, sizes: Array, *, form: Form, dtype: Any, precision: Any, spec: Any = None
) -> Array:
    """`sizes` must be `clamped`. `spec` is how the result is sharded along explicit mesh axes."""
    parameters = dict(form=form, dtype=np.dtype(dtype), precision=precision, spec=spec)
    result: Array = product_p.bind(*with_shared_axes([a, b, sizes]), **parameters)
    return result


def clamped(sizes: Array, rows: int) -> Array:
    """As int32 that are not negative, and add up to no more than `rows`."""
    wide = _whole(jnp.asarray(sizes)).astype(np.int32 if sizes.dtype.itemsize < 4 else sizes.dtype)
    sums = jnp.cumsum(wide.clip(0, rows).astype(np.uint32), dtype=np.uint32)
    # A sum passes `rows` before it can wrap.
    ends = lax.cummax(jnp.minimum(sums, rows)).astype(np.int32)
    return jnp.diff(jnp.pad(ends, (1, 0)))


def _whole(x: Array) -> Any:
    return explicit.resharded(x, PartitionSpec()) if explicit.is_sharded_by_type(x) else x


def _abstract_eval(a: Any, b: Any, sizes: Any, *, form: Form, dtype: Any, **rest: Any) -> Any:
    shape = form.result_shape(a, b, sizes)
    mesh = next((x.sharding.mesh for x in (b, sizes) if not x.sharding.mesh.empty), a.sharding.mesh)
    sharding = NamedSharding(mesh, rest["spec"] or PartitionSpec(*[None] * len(shape)))
    return a.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def _lowering(kernel: Callable[..., Array]) -> Any:
    def run(a: Array, b: Array, sizes: Array, *, form: Form, dtype: Any, **rest: Any) -> Array:
        if a.size == 0 or b.size == 0 or sizes.size == 0:
            return jnp.zeros(form.result_shape(a, b, sizes), dtype)
        return kernel(a, b, sizes, form, dtype, rest["precision"])

    return lower_with(run)


def _eagerly(*tensors: Array, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _jitted(*tensors, **parameters)


@functools.partial(jax.jit, static_argnames=("form", "dtype", "precision", "spec"))
def _jitted(*tensors: Array, **parameters: Any) -> Any:
    return product_p.bind(*tensors, **parameters)


def _transpose(
    cotangent: Any, a: Any, b: Any, sizes: Array, *, form: Form, precision: Any, **_: Any
) -> list[Any]:
    ct, is_for_a = ad.instantiate_zeros(cotangent), ad.is_undefined_primal(a)
    left, right, other_form = {
        Form.ROWS: [(a, ct, Form.MATRICES), (ct, b, Form.ROWS_BY_TRANSPOSE)],
        Form.ROWS_BY_TRANSPOSE: [(ct, a, Form.MATRICES), (ct, b, Form.ROWS)],
        Form.MATRICES: [(a, ct, Form.ROWS), (b, ct, Form.ROWS_BY_TRANSPOSE)],
    }[form][is_for_a]
    aval = (a if is_for_a else b).aval
    like = dict(dtype=aval.dtype, spec=aval.sharding.spec if any(aval.sharding.spec) else None)
    result = grouped_product(left, right, sizes, form=other_form, precision=precision, **like)
    return [result, None, None] if is_for_a else [None, result, None]


def _batch(axis_data: Any, values: Any, dimensions: Any, *, spec: Any, **parameters: Any) -> Any:
    if all(d is None for d in dimensions):
        return product_p.bind(*values, spec=spec, **parameters), None
    result = _as_one_product(list(map(_whole, values)), dimensions, axis_data.size, **parameters)
    if spec or axis_data.explicit_mesh_axis:
        result = explicit.resharded(
            result, PartitionSpec(axis_data.explicit_mesh_axis, *spec or ())
        )
    return result, 0


def _as_one_product(values: Any, dimensions: Any, batch: int, form: Form, **parameters: Any) -> Any:
    """Sorts the rows of a whole batch by the matrix that they meet."""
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
    places = (jnp.take_along_axis(shifts, runs, 1) + jnp.arange(rows, dtype=np.int32)[None]).ravel()
    order = inverted(places)

    a = permuted(lax.collapse(a, 0, 2), order, places)
    b = values[1] if shares_matrices else lax.collapse(b, 0, 2)
    if form is Form.MATRICES:
        b = permuted(b, order, places)
    result = grouped_product(a, b, new_sizes.astype(np.int32), form=form, **parameters)
    if form is Form.MATRICES:
        return result.reshape(*sizes.shape, *result.shape[1:])
    return permuted(result, places, order).reshape(batch, rows, result.shape[1])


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
batching.fancy_primitive_batchers[product_p] = _batch
