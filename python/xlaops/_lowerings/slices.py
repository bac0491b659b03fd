"""Ops that cut, pad or reshape."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from xlaops._jax import explicit
from xlaops._lowerings.registry import Context, lowers
from xlaops._native import TensorSpec
from xlaops._types import Sizes

#: Before, after and between the elements of one dimension.
Padding = tuple[int, int, int]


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


def pad_exactly(x: Array, value: Array, config: Sequence[Padding]) -> Array:
    """`lax.pad` pads before it trims, so it can run out of memory for a small result."""
    x, config = trimmed(x, config)
    return lax.pad(x, value, config)


def trimmed(x: Array, config: Sequence[Padding]) -> tuple[Array, list[Padding]]:
    """What negative padding leaves of `x`, and the padding that then gives the same result."""
    starts, limits, positive = [], [], []
    for size, (low, high, interior) in zip(x.shape, config, strict=True):
        first, last = 0, size - 1
        if isinstance(size, int):
            step = interior + 1
            length = low + max((size - 1) * step + 1, 0) + high
            # Element i lands at low + i * step.
            first, last = max(-(low // step), 0), min((length - 1 - low) // step, size - 1)
            low, high = low + first * step, length - 1 - (low + last * step)
            if first > last:
                first, last, low, high = 0, -1, length, 0
            interior *= last > first
        starts.append(first)
        limits.append(last + 1)
        positive.append((low, high, interior))
    return explicit.sliced(x, starts, limits), positive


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
