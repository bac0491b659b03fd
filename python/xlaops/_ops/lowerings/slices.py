"""Ops that cut, pad or reshape."""

import numpy as np
from jax import Array, lax

from xlaops._native import TensorSpec
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.types import Sizes
from xlaops._ops.workarounds.partitioner import clamped_starts
from xlaops._ops.workarounds.shapes import trimmed


@lowers("XlaPad")
def pad(
    input: Array,
    padding_value: Array,
    padding_low: Sizes,
    padding_high: Sizes,
    padding_interior: Sizes,
) -> Array:
    x, config = trimmed(input, zip(padding_low, padding_high, padding_interior, strict=True))
    return lax.pad(x, padding_value, config)


@lowers("XlaDynamicSlice")
def dynamic_slice(input: Array, start_indices: Array, size_indices: Sizes) -> Array:
    starts = clamped_starts(start_indices, input.shape, size_indices)
    return lax.dynamic_slice(input, starts, size_indices, allow_negative_indices=False)


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(input: Array, update: Array, indices: Array) -> Array:
    starts = clamped_starts(indices, input.shape, update.shape)
    return lax.dynamic_update_slice(input, update, starts, allow_negative_indices=False)


@lowers("XlaSplitND", ignores=["N"])
def split_nd(input: Array, num_splits: Sizes, paddings: Sizes) -> list[Array]:
    if any(paddings):
        input = lax.pad(input, np.zeros((), input.dtype), [(0, high, 0) for high in paddings])
    pieces = [input]
    for d, count in enumerate(num_splits):
        sizes = [input.shape[d] // count] * count
        pieces = [part for piece in pieces for part in lax.split(piece, sizes, d)]
    return pieces


@lowers("XlaConcatND")
def concat_nd(inputs: list[Array], num_concats: Sizes, paddings: Sizes) -> Array:
    for d, count in reversed(list(enumerate(num_concats))):
        starts = range(0, len(inputs), count)
        inputs = [lax.concatenate(inputs[start : start + count], d) for start in starts]
    (joined,) = inputs
    if not any(paddings):
        return joined
    limits = [size - extra for size, extra in zip(joined.shape, paddings, strict=True)]
    return lax.slice(joined, [0] * joined.ndim, limits)


@lowers("XlaBroadcastHelper")
def broadcast_helper(
    context: Context, /, lhs: Array, rhs: Array, broadcast_dims: Sizes
) -> list[Array]:
    def raised(x: Array, result: TensorSpec) -> Array:
        rank = len(result.shape or ())
        added = [d for d in range(rank) if d not in broadcast_dims]
        return x if x.ndim == rank else lax.expand_dims(x, added)

    return list(map(raised, (lhs, rhs), context.results))
