"""Reductions over whole dimensions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._arguments.functions import Traced
from xlaops._arguments.tensors import is_traced
from xlaops._collectives.axes import with_shared_axes
from xlaops._lowerings.batching import with_any_init, with_gradient_of
from xlaops._lowerings.monoids import Monoid, recognise
from xlaops._lowerings.registry import lowers
from xlaops._lowerings.two_bits import unpacked
from xlaops._types import Sizes
from xlaops._workarounds.mended import mended


# Under jit, so that an eager call is traced only once.
@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _by_monoid(x: Array, monoid: Monoid, dimensions: Sizes) -> Any:
    return mended(lax.reduce)(x, monoid.identity, monoid.combine, dimensions)


@lowers("XlaReduce")
def reduce(input: Array, init_value: Array, dimensions_to_reduce: Sizes, reducer: Traced) -> Any:
    if monoid := recognise(reducer, input.dtype):
        reduced = _by_monoid(input, monoid, tuple(sorted(dimensions_to_reduce)))
        return monoid.finish(reduced, init_value)
    return variadic_reduce([input], [init_value], dimensions_to_reduce, reducer)


@lowers("XlaVariadicReduce")
def variadic_reduce_of_one_dtype(
    input: list[Array], init_value: list[Array], dimensions_to_reduce: Sizes, reducer: Traced
) -> Any:
    return variadic_reduce(input, init_value, dimensions_to_reduce, reducer)


@lowers("XlaVariadicReduceV2")
def variadic_reduce(
    inputs: list[Array], init_values: list[Array], dimensions_to_reduce: Sizes, reducer: Traced
) -> Any:
    region, dimensions = reducer.as_region(), sorted(dimensions_to_reduce)

    dtypes = [x.dtype for x in inputs]
    carried = _with_one_float(list(map(unpacked, dtypes)) if dtypes[1:] else dtypes)

    def xla_reduce(inputs: list[Array], init_values: list[Array]) -> Any:
        def step(a: list[Array], b: list[Array]) -> list[Array]:
            return _cast(region(*_cast(a, dtypes), *_cast(b, dtypes)), carried)

        tensors = _cast(inputs, carried), _cast(init_values, carried)
        return _cast(mended(lax.reduce)(*tensors, step, dimensions), dtypes)

    def equivalent(inputs: list[Array], init_values: list[Array]) -> Any:
        return by_halves(inputs, init_values, dimensions, region)

    tensors = with_shared_axes([*inputs, *init_values])
    inputs, init_values = list(tensors[: len(inputs)]), list(tensors[len(inputs) :])
    op = with_any_init(xla_reduce) if any(map(is_traced, init_values)) else xla_reduce
    # A vmap over any input batches all of XLA's results, and JAX expects the same of the rule.
    return with_gradient_of(op, equivalent, keeps_value=len(inputs) > 1)(inputs, init_values)


def _with_one_float(dtypes: Sequence[Any]) -> list[Any]:
    """XLA cannot reduce floats of two precisions together, so they travel in one that holds all."""
    floats = {dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)}
    wide = np.float64 if np.dtype(np.float64) in floats else np.float32
    return [wide if len(floats) > 1 and dtype in floats else dtype for dtype in dtypes]


def _cast(tensors: Sequence[Array], dtypes: Sequence[Any]) -> list[Array]:
    return [x.astype(dtype) for x, dtype in zip(tensors, dtypes, strict=True)]


def by_halves(
    inputs: list[Array],
    init_values: list[Array],
    dimensions: Sequence[int],
    reducer: Callable[..., list[Array]],
) -> list[Array]:
    """The reduction in plain arithmetic, which has a gradient for any init values and dtypes."""
    shape = inputs[0].shape
    kept = [size for d, size in enumerate(shape) if d not in dimensions]
    length, width = math.prod(shape[d] for d in dimensions), math.prod(kept)
    rows = []
    for x, init_value in zip(inputs, init_values, strict=True):
        flat = jnp.moveaxis(x, dimensions, range(len(dimensions))).reshape(length, width)
        rows.append(jnp.concatenate([jnp.full((1, width), init_value), flat]))
    while (half := len(rows[0]) // 2) > 0:
        halves = [x[:half] for x in rows] + [x[half : 2 * half] for x in rows]
        folded = jax.vmap(jax.vmap(reducer))(*halves)
        rows = [jnp.concatenate([new, x[2 * half :]]) for new, x in zip(folded, rows, strict=True)]
    return [x.reshape(kept) for x in rows]
