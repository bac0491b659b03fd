"""Gather and scatter."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xlaops._ops.arguments.functions import Traced
from xlaops._ops.collectives.axes import with_shared_axes
from xlaops._ops.lowerings.batching import with_gradient_of
from xlaops._ops.lowerings.plain import combined_in_order
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.types import Sizes
from xlaops._ops.workarounds.regions import in_plain_arithmetic
from xlaops._ops.workarounds.shapes import with_an_index

#: Those that JAX can differentiate when indices repeat.
SCATTERS: dict[str | None, Callable[..., Array]] = {
    "add": lax.scatter_add,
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
    if updates.size == 0 or operand.size == 0:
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
    operand, indices, dimensions = with_an_index(operand, indices, dimensions)
    options: Any = {"dimension_numbers": dimensions, "indices_are_sorted": indices_are_sorted}
    if (operator := update_computation.operator()) in SCATTERS:
        return SCATTERS[operator](operand, indices, updates, mode="drop", **options).reshape(shape)
    region = update_computation.as_region()

    def xla_op(operand: Array, others: tuple[Array, Array]) -> Array:
        overwrite = functools.partial(lax.scatter, mode="drop", **options)
        return _with_combiner(overwrite, region, (operand, *others))

    def in_order(operand: Array, others: tuple[Array, Array]) -> Array:
        targets = _targets(operand.shape, *others, dimensions)
        return combined_in_order(operand, targets.ravel(), others[1].ravel(), region)

    operand, *others = with_shared_axes([operand, indices, updates])
    op = in_plain_arithmetic(with_gradient_of(xla_op, in_order), in_order, region)
    return jnp.reshape(op(operand, tuple(others)), shape)


def _targets(shape: Sizes, indices: Array, updates: Array, numbers: Any) -> Array:
    """The flat position that each update goes to, or the operand's size if it is dropped."""
    window_dims, inserted, _, batching, _ = numbers
    window = iter(updates.shape[d] for d in window_dims)
    sizes = [1 if d in (*inserted, *batching) else next(window) for d in range(len(shape))]
    positions = jnp.arange(size := math.prod(shape)).reshape(shape)
    reverse = lax.GatherDimensionNumbers(*numbers)
    return lax.gather(positions, indices, reverse, sizes, mode="fill", fill_value=size)


def _with_combiner(overwrite: Any, combiner: Traced, tensors: tuple[Array, ...]) -> Array:
    """Runs `overwrite`'s scatter with another combiner: `lax` has the primitive but no function."""
    equation = jax.make_jaxpr(overwrite)(*tensors).eqns[-1]
    scalar = jax.ShapeDtypeStruct((), tensors[0].dtype)
    parameters = {**equation.params, "update_jaxpr": combiner.region_jaxpr(scalar, scalar)}
    result: Array = equation.primitive.bind(*tensors, **parameters)
    return result
