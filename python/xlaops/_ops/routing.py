"""Sending rows to replicas by destination, and back."""

from dataclasses import dataclass, field

import jax
import numpy as np

from xlaops._native import refusal
from xlaops._ops import run as _run
from xlaops._ops.replicas.axes import find_axis
from xlaops._ops.types import Array, AxisName, Int, IntArray, Rows, Tensor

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
    _addresses: Array = field(repr=False)
    _slices: Array = field(repr=False)
    _capacity: int = field(repr=False, metadata=STATIC)
    _groups: Rows = field(repr=False, metadata=STATIC)
    _axis_name: AxisName = field(repr=False, metadata=STATIC)


def groups_and_axis(
    op: str, group_assignment: IntArray | None, axis_name: AxisName | None
) -> tuple[Rows, AxisName]:
    """Those of a call that has been checked, as a pytree's static fields."""
    axis = find_axis(op, axis_name)
    groups = [range(axis.size or 0)] if group_assignment is None else group_assignment
    return tuple(map(tuple, np.asarray(groups).tolist())), axis.name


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
    received, count, dropped, order, addresses, slices = _run.for_arrays(
        "Dispatch", *values, axis_name=axis_name
    )
    where = groups_and_axis("Dispatch", group_assignment, axis_name)
    return received, Route(count, dropped, order, addresses, slices, len(received), *where)


def combine(processed: Tensor, route: Route) -> Array:
    """Sends each row back to where `dispatch` took it from. One that never arrived is zeros."""
    if not isinstance(route, Route):
        raise refusal("Combine", "type", f"route must be dispatch's, got {type(route).__name__}")
    layout = route._order, route._addresses, route._slices
    values = processed, *layout, route._groups, route._capacity
    return _run.for_array("Combine", *values, axis_name=route._axis_name)
