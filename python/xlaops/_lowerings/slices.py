"""Ops that cut, pad or reshape."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from xlaops._lowerings.registry import Context, lowers
from xlaops._native import TensorSpec
from xlaops._types import Sizes


@lowers("XlaPad")
def pad(
    input: Array,
    padding_value: Array,
    padding_low: Sizes,
    padding_high: Sizes,
    padding_interior: Sizes,
) -> Array:
    config = zip(padding_low, padding_high, padding_interior, strict=True)
    return pad_exactly(input, padding_value, list(config))


def pad_exactly(x: Array, value: Array, config: Sequence[tuple[int, int, int]]) -> Array:
    """`lax.pad`, with what negative padding would trim cut out first.

    XLA pads before it trims, so it could run out of memory, or overflow, for a small result.
    """
    if not all(isinstance(size, int) for size in x.shape):
        return lax.pad(x, value, config)
    starts, limits, positive, shape = [], [], [], []
    for size, (low, high, interior) in zip(x.shape, config, strict=True):
        step = interior + 1
        length = low + max((size - 1) * step + 1, 0) + high
        # Element i lands at low + i * step.
        first, last = max(-(low // step), 0), min((length - 1 - low) // step, size - 1)
        before, after = low + first * step, length - 1 - (low + last * step)
        starts.append(first)
        limits.append(last + 1)
        positive.append((before, after, interior if last > first else 0))
        shape.append(length)
    if any(start >= limit for start, limit in zip(starts, limits, strict=True)):
        return lax.broadcast(value, shape)
    return lax.pad(lax.slice(x, starts, limits), value, positive)


@lowers("XlaDynamicSlice")
def dynamic_slice(input: Array, start_indices: Array, size_indices: Sizes) -> Array:
    starts = _clamped(start_indices, input.shape, size_indices)
    return lax.dynamic_slice(input, starts, size_indices, allow_negative_indices=False)


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(input: Array, update: Array, indices: Array) -> Array:
    starts = _clamped(indices, input.shape, update.shape)
    return lax.dynamic_update_slice(input, update, starts, allow_negative_indices=False)


def _clamped(starts: Array, shape: Sizes, sizes: Sizes) -> list[Array]:
    """XLA clamps too, but not once the operand is sharded."""
    largest = jnp.iinfo(starts.dtype).max

    def clamped(d: int) -> Array:
        room = shape[d] - sizes[d]
        return jnp.clip(starts[d], 0, min(room, largest) if isinstance(room, int) else room)

    return list(map(clamped, range(len(shape))))


@lowers("XlaBroadcastHelper")
def broadcast_helper(
    context: Context, /, lhs: Array, rhs: Array, broadcast_dims: Sizes
) -> list[Array]:
    def raised(x: Array, result: TensorSpec) -> Array:
        rank = len(result.shape or ())
        added = [d for d in range(rank) if d not in broadcast_dims]
        return x if x.ndim == rank else lax.expand_dims(x, added)

    return list(map(raised, (lhs, rhs), context.results))
