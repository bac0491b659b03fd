"""Gather and scatter."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xlaops._arguments.functions import Traced
from xlaops._lowerings.registry import Context, lowers
from xlaops._primitives.axes import with_shared_axes
from xlaops._types import Sizes

SCATTERS: dict[str | None, Callable[..., Array]] = {
    "add": lax.scatter_add,
    "mul": lax.scatter_mul,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
    "second": lax.scatter,
}


def _vectors_last(indices: Array, vector_dim: int, batching: Sizes) -> tuple[Array, Sizes]:
    """`lax` has no `index_vector_dim`: it is always the last."""
    if vector_dim == indices.ndim:
        return jnp.expand_dims(indices, -1), batching
    return jnp.moveaxis(indices, vector_dim, -1), tuple(d - (d > vector_dim) for d in batching)


@lowers("XlaGather")
def gather(
    context: Context,
    /,
    operand: Array,
    start_indices: Array,
    slice_sizes: Sizes,
    dimension_numbers: SimpleNamespace,
    indices_are_sorted: bool,
) -> Array:
    numbers = dimension_numbers
    if 0 in slice_sizes:
        # A collapsed slice of size 0: XLA gives zeros, and lax refuses it.
        return jnp.zeros(context.results[0].shape, operand.dtype)
    indices, batching = _vectors_last(
        start_indices, numbers.index_vector_dim, numbers.start_indices_batching_dims
    )
    dimensions = lax.GatherDimensionNumbers(
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        numbers.operand_batching_dims,
        batching,
    )
    return lax.gather(
        operand,
        indices,
        dimensions,
        slice_sizes,
        indices_are_sorted=indices_are_sorted,
        mode="clip",
    )


@lowers("XlaScatter")
def scatter(
    operand: Array,
    scatter_indices: Array,
    updates: Array,
    update_computation: Traced,
    dimension_numbers: SimpleNamespace,
    indices_are_sorted: bool,
) -> Array:
    numbers = dimension_numbers
    if updates.size == 0:
        return operand
    indices, batching = _vectors_last(
        scatter_indices, numbers.index_vector_dim, numbers.scatter_indices_batching_dims
    )
    dimensions = lax.ScatterDimensionNumbers(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        numbers.input_batching_dims,
        batching,
    )

    shape = operand.shape
    if not numbers.scatter_dims_to_operand_dims:
        # XLA miscompiles empty index vectors, so they point into a new dimension of size 1.
        dimensions = dimensions._replace(
            inserted_window_dims=(*numbers.inserted_window_dims, operand.ndim),
            scatter_dims_to_operand_dims=(operand.ndim,),
        )
        operand, indices = operand[..., None], jnp.zeros((*indices.shape[:-1], 1), indices.dtype)

    def with_gradient(operator: str | None, *tensors: Array) -> Array:
        form = SCATTERS[operator]
        return form(*tensors, dimensions, indices_are_sorted=indices_are_sorted, mode="drop")

    tensors = operand, indices, updates
    if (operator := update_computation.operator()) in SCATTERS:
        return with_gradient(operator, *tensors).reshape(shape)
    overwrite = functools.partial(with_gradient, "second")
    return _with_combiner(overwrite, update_computation, tensors).reshape(shape)


def _with_combiner(overwrite: Any, combiner: Traced, tensors: tuple[Array, ...]) -> Array:
    """Runs `overwrite`'s scatter with another combiner: `lax` has the primitive but no function."""
    tensors = with_shared_axes(tensors)
    equation = jax.make_jaxpr(overwrite)(*tensors).eqns[-1]
    scalar = jax.ShapeDtypeStruct((), tensors[0].dtype)
    parameters = {**equation.params, "update_jaxpr": combiner.region_jaxpr(scalar, scalar)}
    result: Array = equation.primitive.bind(*tensors, **parameters)
    return result
