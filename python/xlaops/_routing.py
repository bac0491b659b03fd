"""Sending rows to replicas by destination, and back: the traffic of a mixture of experts."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xlaops import _run
from xlaops._lowerings.registry import Kind, lowers
from xlaops._native import refusal
from xlaops._primitives.collective import collective
from xlaops._primitives.patterns import AllToAll
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_kernels import Slices
from xlaops._replicas.axes import Axis
from xlaops._types import Array, AxisName, Int, IntArray, Rows, Tensor

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Route:
    """How `dispatch` moved rows, for `combine` to undo. It is a pytree."""

    #: How many rows arrived at this replica.
    count: Array
    #: How many more were sent to it, and did not fit.
    dropped: Array
    _order: Array = field(repr=False)
    _way_back: Slices = field(repr=False)
    _capacity: int = field(repr=False, metadata=STATIC)
    _groups: Rows = field(repr=False, metadata=STATIC)
    _axis_name: AxisName = field(repr=False, metadata=STATIC)


def dispatch(
    rows: Tensor,
    destinations: Tensor,
    *,
    capacity: Int,
    group_assignment: IntArray | None = None,
    axis_name: AxisName | None = None,
) -> tuple[Array, Route]:
    """Sends row `i` to the member at position `destinations[i]` of this replica's group.

    Gives `capacity` rows, ordered by sender and then by position at the sender. Unused rows are
    zero, and rows past `capacity` are dropped. A destination that is no member sends nothing.
    """
    values = rows, destinations, group_assignment, capacity
    results: Any = _run.for_arrays("Dispatch", *values, axis_name=axis_name)
    return results[0], results[1]


def combine(processed: Tensor, route: Route) -> Array:
    """Sends each row back to where `dispatch` took it from. One that never arrived is zeros."""
    if not isinstance(route, Route):
        raise refusal("Combine", "type", f"route must be dispatch's, got {type(route).__name__}")
    values = processed, route._order, route._groups, route._capacity
    return _run.for_array("Combine", *values, axis_name=route._axis_name, way_back=route._way_back)


def _starts(sizes: Array) -> Array:
    return jnp.cumsum(sizes, dtype=np.int32) - sizes


def _permuted(rows: Array, order: Array) -> Array:
    if rows.size == 0:
        return rows
    return jnp.asarray(rows).at[order].get(mode="promise_in_bounds", unique_indices=True)


@lowers("Dispatch", kind=Kind.COLLECTIVE)
def _dispatch(
    rows: Array, destinations: Array, group_assignment: Rows, capacity: int, axis: Axis
) -> Any:
    size = len(group_assignment[0])

    def exchanged(*vectors: Array) -> Array:
        return collective(jnp.stack(vectors, -1), AllToAll(group_assignment, (0, 0)), axis.name).T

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
        _permuted(rows, order), empty, slices, group_assignment, axis.name, Overlap.NONE
    )
    count = recv_sizes.sum(dtype=np.int32)
    way_back = Slices(landings, recv_sizes, origins, send_sizes)
    dropped = incoming.sum(dtype=np.int32) - count
    return received, Route(count, dropped, order, way_back, capacity, group_assignment, axis.name)


@lowers("Combine", kind=Kind.COLLECTIVE)
def _combine(
    processed: Array, order: Array, group_assignment: Rows, axis: Axis, way_back: Slices
) -> Array:
    empty = jnp.zeros((len(order), *processed.shape[1:]), processed.dtype)
    returned = ragged(processed, empty, way_back, group_assignment, axis.name, Overlap.NONE)
    positions = jnp.arange(len(order), dtype=np.int32)
    return _permuted(returned, jnp.zeros_like(order).at[order].set(positions, unique_indices=True))
