"""Gather and scatter."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xlaops._arguments.functions import Traced
from xlaops._collectives.axes import with_shared_axes
from xlaops._lowerings.batching import with_gradient_of
from xlaops._lowerings.registry import Context, lowers
from xlaops._types import Sizes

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
    if not numbers.scatter_dims_to_operand_dims:
        # XLA miscompiles empty index vectors, so they point into a new dimension of size 1.
        dimensions = dimensions._replace(
            inserted_window_dims=(*numbers.inserted_window_dims, operand.ndim),
            scatter_dims_to_operand_dims=(operand.ndim,),
        )
        operand, indices = operand[..., None], jnp.zeros((*indices.shape[:-1], 1), indices.dtype)

    options: Any = {"dimension_numbers": dimensions, "indices_are_sorted": indices_are_sorted}
    if (operator := update_computation.operator()) in SCATTERS:
        return SCATTERS[operator](operand, indices, updates, mode="drop", **options).reshape(shape)
    region = update_computation.as_region()

    def xla_op(operand: Array, others: tuple[Array, Array]) -> Array:
        overwrite = functools.partial(lax.scatter, mode="drop", **options)
        return _with_combiner(overwrite, region, (operand, *others))

    def in_order(operand: Array, others: tuple[Array, Array]) -> Array:
        targets = _targets(operand.shape, *others, dimensions)
        return _combined_in_order(operand, targets.ravel(), others[1].ravel(), region)

    operand, *others = with_shared_axes([operand, indices, updates])
    return jnp.reshape(with_gradient_of(xla_op, in_order)(operand, tuple(others)), shape)


def _targets(shape: Sizes, indices: Array, updates: Array, numbers: Any) -> Array:
    """The flat position that each update goes to, or the operand's size if it is dropped."""
    window_dims, inserted, _, batching, _ = numbers
    window = iter(updates.shape[d] for d in window_dims)
    sizes = [1 if d in (*inserted, *batching) else next(window) for d in range(len(shape))]
    positions = jnp.arange(size := math.prod(shape)).reshape(shape)
    reverse = lax.GatherDimensionNumbers(*numbers)
    return lax.gather(positions, indices, reverse, sizes, mode="fill", fill_value=size)


def _combined_in_order(operand: Array, targets: Array, updates: Array, combiner: Traced) -> Array:
    """The scatter as a scan over its updates, sorted by target, which has a gradient."""
    order = jnp.argsort(targets)
    targets, updates = targets[order], updates[order]
    is_first, is_last = jnp.diff(targets, prepend=-1) != 0, jnp.diff(targets, append=-1) != 0
    starts = jax.vmap(combiner.scalar)(jnp.take(operand.ravel(), targets, mode="clip"), updates)
    steps = is_first, jnp.where(is_first, starts, updates)

    def joined(a: Any, b: Any) -> tuple[Array, Array]:
        return a[0] | b[0], jnp.where(b[0], b[1], jnp.vectorize(combiner.scalar)(a[1], b[1]))

    if combiner.operator() == "mul":
        _, totals = lax.associative_scan(joined, steps)
    else:
        # Another combiner, such as a subtraction, need not be associative.
        first = is_first[0], starts[0]
        _, (_, totals) = lax.scan(lambda a, b: (joined(a, b),) * 2, first, steps)
    ends = jnp.where(is_last, targets, operand.size)
    written = operand.ravel().at[ends].set(totals, mode="drop", unique_indices=True)
    return written.reshape(operand.shape)


def _with_combiner(overwrite: Any, combiner: Traced, tensors: tuple[Array, ...]) -> Array:
    """Runs `overwrite`'s scatter with another combiner: `lax` has the primitive but no function."""
    equation = jax.make_jaxpr(overwrite)(*tensors).eqns[-1]
    scalar = jax.ShapeDtypeStruct((), tensors[0].dtype)
    parameters = {**equation.params, "update_jaxpr": combiner.region_jaxpr(scalar, scalar)}
    result: Array = equation.primitive.bind(*tensors, **parameters)
    return result
