"""Copying each row that arrived for each of its experts, and adding those copies up again.

The two transpose each other, and neither scatters rows. Copy `i` is of row `sources[i]`, or of none
if that is -1. Row `j` has `counts[j]` copies, and never more than `most`. All tensors may have
leading dimensions from a `vmap`, as many as `sources` has past one.
"""

import functools
from collections.abc import Callable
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
from xlaops._ops.collectives.runs import by_row, starts
from xlaops._ops.experts.rows import gathered, summing_dtype
from xlaops._ops.workarounds.applying import with_workarounds

#: How many rows one pass over the copies adds up. With no more choices than this, one is enough.
FOLD = 8

copy_p = Primitive("xlaops_copy_rows")
sum_p = Primitive("xlaops_sum_copies")


def copy_rows(x: Array, sources: Array, counts: Array, *, most: int) -> Array:
    """A row for each of `sources`. A copy of no row is zero."""
    result: Array = copy_p.bind(*with_shared_axes([x, sources, counts]), most=most)
    return result


def sum_copies(
    x: Array, factors: Array | None, sources: Array, counts: Array, *, most: int
) -> Array:
    """A row for each of `counts`: the sum of its copies, times `factors` and in their dtype."""
    if factors is None:
        factors = jnp.ones_like(sources, summing_dtype(x.dtype))
    result: Array = sum_p.bind(*with_shared_axes([x, factors, sources, counts]), most=most)
    return result


def _scaled(x: Array, factors: Array) -> Array:
    return x.astype(factors.dtype) * jnp.expand_dims(factors, range(factors.ndim, x.ndim))


def _copy(x: Array, sources: Array, counts: Array, *, most: int) -> Array:
    return gathered(x, sources, has_gaps=True)


def _sum(x: Array, factors: Array, sources: Array, counts: Array, *, most: int) -> Array:
    """Sorts the copies into runs, and folds each run into its first row.

    A gather for each possible copy would read `most` rows for each result, however few it has.
    """
    passes = [range(min(FOLD, most))]
    while (step := FOLD * passes[-1].step) < most:
        passes.append(range(0, min(FOLD * step, most), step))
    keys, order = lax.sort_key_val(sources.astype(np.uint32), jnp.arange(len(x), dtype=np.int32))
    # Each pass looks past the last row that it gives.
    spare = 0, sum(shifts[-1] for shifts in passes)
    keys, order = jnp.pad(keys.astype(np.int32), spare, constant_values=-1), jnp.pad(order, spare)
    sums, factors = gathered(x, order), gathered(factors, order)
    for shifts in passes:
        sums, factors = _folded(sums, factors, keys, shifts), jnp.ones_like(factors)
    return gathered(sums.astype(x.dtype), jnp.where(counts > 0, starts(counts), -1), has_gaps=True)


def _folded(rows: Array, factors: Array, keys: Array, shifts: range) -> Array:
    """For each row, the weighted sum of those that lie `shifts` further on and have its key."""
    length = len(rows) - shifts[-1]

    def term(shift: int) -> Array:
        later = slice(shift, shift + length)
        # Widened after the shift, so that the terms share no wide copy of `rows`.
        scaled = _scaled(rows[later], factors[later])
        return by_row(keys[later] == keys[:length], scaled, jnp.zeros_like(scaled))

    return functools.reduce(lax.add, map(term, shifts))


def _transpose_copy(cotangent: Any, x: Any, *plan: Array, most: int) -> list[Any]:
    return [sum_copies(ad.instantiate_zeros(cotangent), None, *plan, most=most), None, None]


def _transpose_sum(cotangent: Any, x: Any, factors: Any, *plan: Array, most: int) -> list[Any]:
    copies = copy_rows(ad.instantiate_zeros(cotangent), *plan, most=most)
    if ad.is_undefined_primal(x):
        return [_scaled(copies, factors).astype(copies.dtype), None, None, None]
    products = copies.astype(factors.aval.dtype) * x.astype(factors.aval.dtype)
    within_a_row = tuple(range(factors.aval.ndim, x.ndim))
    return [None, with_workarounds(lax.reduce_sum)(products, within_a_row), None, None]


def _define(primitive: Primitive, kernel: Callable[..., Array], sized_like: int) -> None:
    """Its result has a row for each entry of the operand at `sized_like`."""

    def abstract_eval(x: Any, *others: Any, most: int) -> Any:
        rows = (x, *others)[sized_like].shape
        return x.update(shape=(*rows, *x.shape[len(rows) :]), weak_type=False)

    def run(*tensors: Array, most: int) -> Array:
        one = functools.partial(kernel, most=most)
        for _ in range(tensors[-1].ndim - 1):
            one = jax.vmap(one)
        return one(*tensors)

    def batch(axis_data: Any, values: Any, dimensions: Any, *, most: int) -> Any:
        bind = functools.partial(primitive.bind, most=most)
        if all(d is None for d in dimensions):
            return bind(*values), None
        stacked = map(batch_first, values, dimensions, [axis_data.size] * len(values))
        return explicit.by_compiler(bind, axis_data, *stacked), 0

    primitive.def_impl(jax.jit(run, static_argnames="most"))
    primitive.def_abstract_eval(abstract_eval)
    mlir.register_lowering(primitive, lower_with(run))
    batching.fancy_primitive_batchers[primitive] = batch


_define(copy_p, _copy, sized_like=1)
_define(sum_p, _sum, sized_like=3)
ad.defjvp(copy_p, lambda tangent, x, *plan, most: copy_rows(tangent, *plan, most=most), None, None)
ad.defjvp(
    sum_p,
    lambda tangent, x, factors, *plan, most: sum_copies(tangent, factors, *plan, most=most),
    lambda tangent, x, factors, *plan, most: sum_copies(x, tangent, *plan, most=most),
    None,
    None,
)
ad.primitive_transposes[copy_p] = _transpose_copy
ad.primitive_transposes[sum_p] = _transpose_sum
