"""Sorts: in the total order of floats, or by any comparator."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.arguments.functions import Traced
from xlaops._ops.lowerings.batching import with_gradient_of
from xlaops._ops.lowerings.plain import sorting_order
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.lowerings.sort_primitive import sort_by
from xlaops._ops.workarounds.dtypes import unpacked
from xlaops._ops.workarounds.regions import in_plain_arithmetic
from xlaops._ops.workarounds.tpu import without_64_bit_casts

Sorter = Callable[..., Sequence[Array]]


@lowers("XlaSort")
def sort(input: Array) -> Any:
    return _differentiable(_by_first, input.ndim - 1)(input)


@lowers("XlaKeyValueSort")
def key_value_sort(keys: Array, values: Array) -> Any:
    return _differentiable(_by_first, keys.ndim - 1)(keys, values)


@lowers("XlaVariadicSort")
def variadic_sort(inputs: list[Array], dimension: int, comparator: Traced, is_stable: bool) -> Any:
    dimension, region = dimension % inputs[0].ndim, comparator.as_region()

    dtypes = [x.dtype for x in inputs for _ in "ab"]
    comparison = region.jaxpr
    if (sortable := list(map(unpacked, dtypes))) != dtypes:
        scalars = [jax.ShapeDtypeStruct((), dtype) for dtype in sortable]
        comparison = jax.make_jaxpr(lambda *xs: region(*map(jnp.astype, xs, dtypes)))(*scalars)

    def sorter(*tensors: Array) -> Sequence[Array]:
        return sort_by(tensors, comparison, dimension, is_stable)

    def by_network(*tensors: Array) -> list[Array]:
        order = sorting_order(tensors, region, dimension)
        return [jnp.take_along_axis(x, order, dimension) for x in tensors]

    return in_plain_arithmetic(_differentiable(sorter, dimension), by_network, region)(*inputs)


def _by_first(keys: Array, *values: Array) -> Sequence[Array]:
    if not jnp.issubdtype(keys.dtype, jnp.floating):
        return lax.sort((keys, *values), is_stable=bool(values))
    if keys.dtype == np.float64:
        return lax.platform_dependent(keys, *values, tpu=_by_comparing, default=_by_bits)  # type: ignore[no-any-return]
    return _by_bits(keys, *values)


def _by_comparing(keys: Array, *values: Array) -> Sequence[Array]:
    precedes = without_64_bit_casts(_flip_negatives)
    comparator = jax.make_jaxpr(precedes)(*[jax.ShapeDtypeStruct((), keys.dtype)] * 2)
    return tuple(sort_by((keys, *values), comparator, keys.ndim - 1, is_stable=bool(values)))


def _by_bits(keys: Array, *values: Array) -> Sequence[Array]:
    # lax.sort takes -0 for +0 and puts every NaN last. Integers do neither, and sort faster.
    # The 8-bit formats differ in where they keep NaN, so they are widened first.
    floats = keys.astype(np.float32) if keys.dtype.itemsize == 1 else keys
    bits = lax.bitcast_convert_type(floats, np.dtype(f"i{floats.dtype.itemsize}"))
    ranks, *moved = lax.sort((_flip_negatives(bits), *values), is_stable=bool(values))
    ordered = lax.bitcast_convert_type(_flip_negatives(ranks), floats.dtype)
    return (ordered.astype(keys.dtype), *moved)


def _flip_negatives(bits: Array) -> Array:
    """Between a float's bits and an integer that sorts as it does. This is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _differentiable(sorter: Sorter, dimension: int) -> Sorter:
    """`sorter` must carry along one more tensor than it compares, which gives the permutation."""

    def run(*tensors: Array) -> tuple[Array, ...]:
        results = sorter(*(x.astype(unpacked(x.dtype)) for x in tensors))
        return tuple(y.astype(x.dtype) for x, y in zip(tensors, results, strict=True))

    def by_permutation(*tensors: Array) -> tuple[Array, ...]:
        positions = lax.broadcasted_iota(np.int32, tensors[0].shape, dimension)
        order = run(*lax.stop_gradient(tensors), positions)[-1]
        return tuple(jnp.take_along_axis(x, order, dimension, mode="clip") for x in tensors)

    return with_gradient_of(run, by_permutation)
