"""The traffic of a mixture of experts: `route` lays it out, `dispatch` and `combine` move it."""

from dataclasses import dataclass as _dataclass
from dataclasses import field as _field
from typing import Any as _Any
from typing import NamedTuple as _NamedTuple

import jax as _jax
import numpy as _np

from xlaops import raw_ops as _raw_ops
from xlaops._native import refusal as _refusal
from xlaops._ops import routing as _routing
from xlaops._ops import run as _run
from xlaops._ops import types as _types

__all__ = ["Plan", "combine", "dispatch", "route"]


class _Trips(_NamedTuple):
    """What MoeDeduplicate gives: a plan with one choice for each member that a token goes to."""

    are_made: _types.Array
    order: _types.Array
    addresses: _types.Array
    slices: _types.Array
    sources: _types.Array
    copies: _types.Array

    def layout(self) -> tuple[_types.Array, _types.Array, _types.Array]:
        return self.order, self.addresses, self.slices


@_jax.tree_util.register_dataclass
@_dataclass(frozen=True)
class Plan:
    """Where `route` decided that each choice of one replica goes. It is a pytree."""

    #: The rows that each of this replica's experts gets, for `xlaops.ragged_dot`.
    group_sizes: _types.Array
    #: How often the whole group chose each of its experts, before any row was dropped.
    load: _types.Array
    #: Shaped like `expert_ids`: whether each choice reaches its expert.
    kept: _types.Array
    #: How many of this replica's choices did not fit.
    dropped: _types.Array
    #: How many of them were out of range, other than -1.
    invalid: _types.Array
    _layout: tuple[_types.Array, _types.Array, _types.Array] = _field(repr=False)
    #: The rows that `dispatch` gives.
    capacity: int = _field(metadata=_routing.STATIC)
    _groups: _types.Rows = _field(repr=False, metadata=_routing.STATIC)
    _axis_name: _types.AxisName = _field(repr=False, metadata=_routing.STATIC)
    _trips: _Trips | None = _field(default=None, repr=False)

    @property
    def sent(self) -> _types.Array:
        """The rows that this replica sends in a `dispatch`, with those that it sends itself."""
        _, addresses, _ = self._trips.layout() if self._trips else self._layout
        return (addresses[..., 0, :] >= 0).sum(-1, _np.int32)


def route(
    expert_ids: _types.Tensor,
    *,
    num_experts: _types.Int,
    capacity: _types.Int | None = None,
    priority: _types.Tensor | None = None,
    group_assignment: _types.IntArray | None = None,
    axis_name: _types.AxisName | None = None,
    deduplicate: bool = False,
) -> Plan:
    """Decides where each token's choices go. Each member of a group holds an equal run of experts.

    Args:
        expert_ids: `[tokens, k]` or `[tokens]`, counted over the whole group. -1 sends nothing.
            Nor does any other id out of range, which is counted, and raises under `debug=True`.
        num_experts: The experts of a whole group.
        capacity: The most rows that a replica takes. If it is offered more, each sender, and each
            pair of a sender and an expert, keeps its share within one row. None never drops, and
            so makes room for every choice of the group on every replica.
        priority: Shaped like `expert_ids`. In a pair the highest stay. Among equals, first choices
            stay before second ones, and then earlier tokens.
        group_assignment: One row of replica ids per group. Default: one group of all replicas.
        axis_name: The axis of replicas, or a tuple of mesh axes. Default: that of `replicate`.
        deduplicate: Whether a token travels only once to a member that holds several of its
            experts, and one summed row comes back. The results are the same, up to rounding.
    """
    if not isinstance(deduplicate, bool | _np.bool_):
        raise _refusal("MoeRoute", "type", f"deduplicate must be a bool, got {deduplicate!r}")
    sizes, load, kept, dropped, invalid, order, addresses, slices = _raw_ops.MoeRoute(
        expert_ids, priority, group_assignment, num_experts, capacity, axis_name=axis_name
    )
    groups, axis = _routing.groups_and_axis("MoeRoute", group_assignment, axis_name)
    rows = len(groups[0]) * kept.size if capacity is None else capacity.__index__()
    layout, trips = (order, addresses, slices), None
    # With one choice for each token, none travels twice.
    if deduplicate and kept.size > len(kept):
        trips = _Trips(*_run.for_arrays("MoeDeduplicate", *layout, groups, rows, axis_name=axis))
    return Plan(sizes, load, kept, dropped, invalid, layout, rows, groups, axis, trips)


def dispatch(x: _Any, plan: Plan, *, wire_dtype: _types.DType | None = None) -> _Any:
    """Sends each token to its experts: `[tokens, ...]` becomes `[plan.capacity, ...]`.

    Rows arrive by expert and then by sender, and unused rows are zero.

    Args:
        x: An array with a row for each token, or a pytree of them. Each takes one exchange.
        plan: From `route`.
        wire_dtype: A float8 dtype in which rows travel, each with a scale of its own. They arrive
            in their own dtype, and their gradient travels in it. In a pytree that has floats, the
            other arrays travel as they are.
    """
    _require_plan("MoeDispatch", plan)
    arrays, tree = _jax.tree.flatten(x, is_leaf=_is_one_tensor)
    are_exact, trips, axis = list(map(_is_exact, arrays)), plan._trips, plan._axis_name

    def send(array: _Any, is_exact: bool) -> _types.Array:
        wire = None if is_exact and not all(are_exact) else wire_dtype
        layout, room = (
            (trips.layout(), len(trips.copies)) if trips else (plan._layout, plan.capacity)
        )
        arrived = _raw_ops.MoeDispatch(array, *layout, plan._groups, room, wire, axis_name=axis)
        if not trips:
            return arrived
        copying = plan._layout[0], trips.sources, trips.copies
        return _run.for_array("MoeExpand", arrived, *copying, plan.capacity, axis_name=axis)

    return _jax.tree.unflatten(tree, map(send, arrays, are_exact))


def combine(rows: _types.Tensor, plan: Plan, weights: _types.Tensor | None = None) -> _types.Array:
    """Brings the experts' rows home: `[plan.capacity, ...]` becomes `[tokens, ...]`.

    Each token gets the sum over its choices, taken in float32 or wider and given in the dtype of
    `rows`. A choice that was not kept adds nothing, and unused rows are never read. With a plan
    that deduplicates, each member's part of that sum is rounded to this dtype for its way home.

    Args:
        rows: One for each that `dispatch` gave.
        plan: From `route`.
        weights: A factor for each choice, shaped like `expert_ids`.
    """
    _require_plan("MoeCombine", plan)
    groups, axis = plan._groups, plan._axis_name
    if not (trips := plan._trips):
        values = rows, plan.kept, *plan._layout, weights, groups, plan.capacity
    else:
        summing = *plan._layout, trips.sources, trips.copies, weights, groups, plan.capacity
        sums = _run.for_array("MoePartialCombine", rows, *summing, axis_name=axis)
        values = sums, trips.are_made, *trips.layout(), None, groups, len(sums)
    return _raw_ops.MoeCombine(*values, axis_name=axis)


def _require_plan(op: str, plan: object) -> None:
    if not isinstance(plan, Plan):
        raise _refusal(op, "type", f"plan must be moe.route's, got {type(plan).__name__}")


def _is_one_tensor(value: object) -> bool:
    """A list of numbers is a tensor, as in every op. A list of arrays is a pytree."""
    leaves = _jax.tree.leaves(value) if isinstance(value, list | tuple) else []
    return bool(leaves) and all(isinstance(leaf, int | float | complex) for leaf in leaves)


def _is_exact(array: object) -> bool:
    dtype = getattr(array, "dtype", None)
    return dtype is not None and not _jax.dtypes.issubdtype(dtype, _jax.numpy.inexact)
