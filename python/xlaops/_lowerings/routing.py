"""Sending rows to replicas by destination, and back."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from xlaops._lowerings.registry import Context, lowers
from xlaops._primitives.collective import collective
from xlaops._primitives.patterns import AllToAll
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_kernels import Slices
from xlaops._types import Rows


def _starts(sizes: Array) -> Array:
    return jnp.cumsum(sizes, dtype=np.int32) - sizes


def _permuted(rows: Array, order: Array) -> Array:
    if rows.size == 0:
        return rows
    return jnp.asarray(rows).at[order].get(mode="promise_in_bounds", unique_indices=True)


@lowers("Dispatch")
def _dispatch(
    context: Context, /, rows: Array, destinations: Array, group_assignment: Rows, capacity: int
) -> Any:
    size = len(group_assignment[0])

    def exchanged(*vectors: Array) -> Array:
        return collective(
            jnp.stack(vectors, -1), AllToAll(group_assignment, (0, 0)), context.axis.name
        ).T

    wide = destinations.astype(np.int32) if destinations.dtype.itemsize < 4 else destinations
    members = jnp.where((wide >= 0) & (wide < size), wide, size).astype(np.int32)
    order = jnp.argsort(members, stable=True).astype(np.int32)
    offered = jnp.zeros(size, np.int32).at[members].add(1, mode="drop")
    input_offsets = _starts(offered)

    # Each receiver decides how much of each offer fits, and tells the senders.
    incoming, origins = exchanged(offered, input_offsets)
    landings = jnp.minimum(_starts(incoming), capacity)
    recv_sizes = jnp.minimum(incoming, capacity - landings)
    send_sizes, output_offsets = exchanged(recv_sizes, landings)

    empty = jnp.zeros((capacity, *rows.shape[1:]), rows.dtype)
    slices = Slices(input_offsets, send_sizes, output_offsets, recv_sizes)
    received = ragged(
        _permuted(rows, order), empty, slices, group_assignment, context.axis.name, Overlap.NONE
    )
    count = recv_sizes.sum(dtype=np.int32)
    way_back = Slices(landings, recv_sizes, origins, send_sizes)
    dropped = incoming.sum(dtype=np.int32) - count
    return received, count, dropped, order, jnp.stack(way_back)


@lowers("Combine", ignores=["capacity"])
def _combine(
    context: Context, /, processed: Array, order: Array, group_assignment: Rows, way_back: Array
) -> Array:
    empty = jnp.zeros((len(order), *processed.shape[1:]), processed.dtype)
    returned = ragged(
        processed, empty, Slices(*way_back), group_assignment, context.axis.name, Overlap.NONE
    )
    positions = jnp.arange(len(order), dtype=np.int32)
    return _permuted(returned, jnp.zeros_like(order).at[order].set(positions, unique_indices=True))
