"""Faults at the ends of what a shape can be: empty, of rank 0, trimmed or vast."""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from xlaops._jax.versions import HAS_FAULTY_EMPTIES
from xlaops._ops.workarounds.sites import Run, Site

#: Past this XLA's own size arithmetic can overflow, which aborts the process.
IMPOSSIBLE_BYTES = 1 << 56
#: Before, after and between the elements of one dimension.
Padding = tuple[int, int, int]


def refuse_impossible_size(site: Site, run: Run) -> Run:
    """A result that only `vmap` or a shared device has made too large."""
    for result in site.results:
        size = math.prod(result.shape) * result.dtype.itemsize
        if isinstance(size, int) and size >= IMPOSSIBLE_BYTES:
            raise MemoryError(f"stacked, the results are too large to allocate: {result}")
    return run


def unread_if_empty(x: Array) -> Array:
    """`x`, or if it is empty its like, so that the program does not read it.

    XLA cannot compile a `shard_map` that reads several arguments, all of them empty.
    """
    return jnp.asarray(x) if x.size or not HAS_FAULTY_EMPTIES else jnp.zeros_like(x)


def with_an_index(operand: Array, indices: Array, numbers: Any) -> tuple[Array, Array, Any]:
    """XLA miscompiles a scatter's empty index vectors, so they point into a new dimension."""
    if numbers.scatter_dims_to_operand_dims or not HAS_FAULTY_EMPTIES:
        return operand, indices, numbers
    numbers = numbers._replace(
        inserted_window_dims=(*numbers.inserted_window_dims, operand.ndim),
        scatter_dims_to_operand_dims=(operand.ndim,),
    )
    return operand[..., None], jnp.zeros((*indices.shape[:-1], 1), indices.dtype), numbers


def without_a_window(combiner: Any, init_value: Array, element: Array) -> Any:
    """XLA aborts on a window of no dimensions, under which there is one element."""
    return combiner.as_region().scalar(init_value, element)


def trimmed(x: Array, config: Iterable[Padding]) -> tuple[Array, list[Padding]]:
    """What negative padding leaves of `x`, and the padding that then gives the same result.

    XLA pads before it trims, which can abort, and a window's negative edge has no gradient.
    """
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
    return lax.slice(x, starts, limits), positive
