"""Sending a token once to each member, however many of its experts are there.

Such a trip is routed like a choice among members. Its receiver copies the token for each expert,
and adds up their answers before they go home.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.experts.copies import copy_rows, sum_copies
from xlaops._ops.experts.delivery import deliver, require_fixed
from xlaops._ops.experts.placement import Quota, count
from xlaops._ops.experts.rows import inverted, permuted
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.lowerings.routing import as_factors, choices_of_each, in_turn, lay_out
from xlaops._ops.types import Rows


def _unsorted(values: Array, order: Array) -> Array:
    """`values[i]` goes to `order[i]`."""
    return lax.sort_key_val(order.ravel(), values.ravel(), is_stable=False)[1]


@lowers("MoeDeduplicate")
def deduplicate(
    context: Context,
    /,
    order: Array,
    addresses: Array,
    slices: Array,
    group_assignment: Rows,
    capacity: int,
) -> Any:
    shapes: Any = [result.shape for result in context.results]
    size, (tokens, most_trips), (most_arrivals,) = len(group_assignment[0]), shapes[0], shapes[-1]

    # A column for each token: the members that keep its choices, ascending, and `size` for none.
    in_line = jnp.arange(order.size, dtype=np.int32)
    keepers = jnp.where(addresses[0] < 0, size, addresses[0])
    by_token = [_unsorted(x, order).reshape(choices_of_each(order), -1) for x in (keepers, in_line)]
    members, places = lax.sort(by_token, dimension=0)
    is_first = jnp.diff(members, axis=0, prepend=np.int32(-1)) != 0
    destinations = lax.sort(jnp.where(is_first, members, size), dimension=0)[:most_trips]

    room_for_all = Quota(size * destinations.size, size * destinations.size, is_fair=False)
    arrivals, trip_order, *traffic = lay_out(
        context, [destinations.ravel()], size, room_for_all, group_assignment
    )
    landings = _unsorted(arrivals.landings, trip_order).reshape(most_trips, tokens)

    # Each choice tells its expert's row where its trip lands. Rows that hear nothing are zero.
    trips = jnp.cumsum(is_first, 0, np.int32) - 1
    news = _unsorted(jnp.take_along_axis(landings, trips, 0, mode="clip"), places) + 1
    sources = _to_experts(context, news, addresses, slices, group_assignment, capacity) - 1
    return (
        landings.T >= 0,
        trip_order.reshape(tokens, most_trips),
        *traffic,
        sources,
        count(sources, most_arrivals),
    )


def _to_experts(
    context: Context, numbers: Array, addresses: Array, slices: Array, groups: Rows, capacity: int
) -> Array:
    """From one number for each choice, in the order of sending, to one for each expert's row."""
    way = dict(capacity=capacity, groups=groups, axis_name=context.axis.name)
    return deliver(numbers, addresses, slices, homeward=False, in_lanes=True, **way)


@lowers("MoeExpand", ignores=["capacity"])
def expand(arrived: Array, order: Array, sources: Array, copies: Array) -> Array:
    return copy_rows(arrived, sources, copies, most=choices_of_each(order))


@lowers("MoePartialCombine")
def partial_combine(
    context: Context,
    /,
    rows: Array,
    order: Array,
    addresses: Array,
    slices: Array,
    sources: Array,
    copies: Array,
    weights: Array | None,
    group_assignment: Rows,
    capacity: int,
) -> Array:
    require_fixed(context.op, rows=rows, weights=weights, plan=order)
    factors = None
    if weights is not None:
        flat = jnp.ravel(order)
        in_line = permuted(in_turn(as_factors(weights, rows)), flat, inverted(flat))
        factors = _to_experts(context, in_line, addresses, slices, group_assignment, capacity)
    return sum_copies(rows, factors, sources, copies, most=choices_of_each(order))
