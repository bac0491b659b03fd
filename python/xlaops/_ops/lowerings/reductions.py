"""Reductions over whole dimensions."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax

from xlaops._ops.arguments.functions import Traced
from xlaops._ops.arguments.tensors import is_traced
from xlaops._ops.collectives.axes import with_shared_axes
from xlaops._ops.lowerings.batching import with_any_init, with_gradient_of
from xlaops._ops.lowerings.monoids import Monoid, recognise
from xlaops._ops.lowerings.plain import by_halves
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.types import Sizes
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.dtypes import unpacked, with_one_float
from xlaops._ops.workarounds.regions import in_plain_arithmetic


# Under jit, so that an eager call is traced only once.
@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _by_monoid(x: Array, monoid: Monoid, dimensions: Sizes) -> Any:
    return with_workarounds(lax.reduce)(x, monoid.identity, monoid.combine, dimensions)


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
    carried = with_one_float(list(map(unpacked, dtypes)) if dtypes[1:] else dtypes)

    def xla_reduce(inputs: list[Array], init_values: list[Array]) -> Any:
        def step(a: list[Array], b: list[Array]) -> list[Array]:
            return _cast(region(*_cast(a, dtypes), *_cast(b, dtypes)), carried)

        tensors = _cast(inputs, carried), _cast(init_values, carried)
        return _cast(with_workarounds(lax.reduce)(*tensors, step, dimensions), dtypes)

    def equivalent(inputs: list[Array], init_values: list[Array]) -> Any:
        return by_halves(inputs, init_values, dimensions, region)

    tensors = with_shared_axes([*inputs, *init_values])
    inputs, init_values = list(tensors[: len(inputs)]), list(tensors[len(inputs) :])
    op = with_any_init(xla_reduce) if any(map(is_traced, init_values)) else xla_reduce
    # A vmap over any input batches all of XLA's results, and JAX expects the same of the rule.
    op = with_gradient_of(op, equivalent, keeps_value=len(inputs) > 1)
    return in_plain_arithmetic(op, equivalent, region)(inputs, init_values)


def _cast(tensors: Sequence[Array], dtypes: Sequence[Any]) -> list[Array]:
    return [x.astype(dtype) for x, dtype in zip(tensors, dtypes, strict=True)]
