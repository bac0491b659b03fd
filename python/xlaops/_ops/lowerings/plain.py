"""The ops that take a function of scalars, in plain arithmetic.

These forms are slower than XLA's own, but they have gradients and take any function.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax import scans
from xlaops._ops.arguments.functions import Traced
from xlaops._ops.collectives.axes import with_shared_axes


def by_halves(
    inputs: list[Array],
    init_values: list[Array],
    dimensions: Sequence[int],
    reducer: Callable[..., list[Array]],
) -> list[Array]:
    """A reduction, for any init values and dtypes."""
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


def combined_in_order(operand: Array, targets: Array, updates: Array, combiner: Traced) -> Array:
    """A scatter, as a scan over its updates. A target is a flat position, or else the size."""
    order = jnp.argsort(targets)
    operand, targets, updates = jnp.asarray(operand), targets[order], jnp.asarray(updates)[order]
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
        _, (_, totals) = scans.scan(lambda a, b: (joined(a, b),) * 2, first, steps)
    ends = jnp.where(is_last, targets, operand.size)
    written = operand.ravel().at[ends].set(totals, mode="drop", unique_indices=True)
    return written.reshape(operand.shape)


def selected(values: Array, candidates: Array, select: Traced) -> Any:
    """The position that `select` keeps of each column of positions. `len(values)` is padding."""

    def step(best: Array, new: Array) -> tuple[Array, None]:
        stays = jax.vmap(select.scalar)(*values.at[jnp.stack([best, new])].get(mode="clip"))
        return jnp.where((new == len(values)) | ((best < len(values)) & stays), best, new), None

    values, candidates = with_shared_axes([lax.stop_gradient(values), candidates])
    return scans.scan(step, candidates[0], candidates[1:])[0]


def sorting_order(tensors: Sequence[Array], comparator: Traced, dimension: int) -> Array:
    """The positions of a stable sort, by a bitonic network in which every pair points one way."""
    rows = [jnp.moveaxis(lax.stop_gradient(x), dimension, -1) for x in tensors]
    here = jnp.arange(count := int(rows[0].shape[-1]), dtype=np.int32)

    def precedes(*pair: Array) -> Any:
        both = (jnp.take_along_axis(x, at, -1) for x in rows for at in pair)
        return jnp.vectorize(comparator.scalar)(*both)

    def step(order: Array, mask: Any) -> tuple[Array, None]:
        there = jnp.where(here ^ mask < count, here ^ mask, here)
        low, high = order[..., jnp.minimum(here, there)], order[..., jnp.maximum(here, there)]
        swaps = precedes(high, low) | (~precedes(low, high) & (high < low))
        return jnp.where(swaps, order[..., there], order), None

    runs = range((count - 1).bit_length())
    masks = [mask for k in runs for mask in ((2 << k) - 1, *(1 << np.arange(k))[::-1])]
    start = with_shared_axes([jnp.broadcast_to(here, rows[0].shape), *rows])[0]
    return jnp.moveaxis(scans.scan(step, start, np.array(masks, np.int32))[0], -1, dimension)
