"""Sending rows to experts, or to replicas, and back."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.experts import float8
from xlaops._ops.experts.delivery import deliver, require_fixed
from xlaops._ops.experts.placement import Arrivals, Quota, count, place
from xlaops._ops.experts.rows import added_up, inverted, permuted, summing_dtype, take_rows
from xlaops._ops.lowerings.collectives import cross_replica_sum
from xlaops._ops.lowerings.debugging import check_expert_ids
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.types import Rows
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.shapes import unread_if_empty


def in_turn(choices: Array) -> Array:
    """All first choices, then all second ones, and so on."""
    return jnp.asarray(choices).T.ravel()


def _widened(x: Array) -> Array:
    wide = np.int32 if jnp.issubdtype(x.dtype, jnp.integer) else np.float32
    return unread_if_empty(x).astype(wide if x.dtype.itemsize < 4 else x.dtype)


def _known(ids: Array, limit: int) -> Array:
    """`ids` as int32, with `limit` for all that are out of range."""
    return jnp.where((ids >= 0) & (ids < limit), ids, limit).astype(np.int32)


def _how_many(mask: Array) -> Array:
    return added_up(mask.ravel().astype(np.int32))


def lay_out(
    context: Context, keys: list[Array], num_experts: int, quota: Quota, groups: Rows
) -> tuple[Arrivals, Array, Array, Array]:
    """The order, addresses and slices for choices that are sorted by `keys`, the expert first."""
    positions = jnp.arange(len(keys[0]), dtype=np.int32)
    experts, *_, order = lax.sort([*keys, positions], num_keys=len(keys))
    arrivals, slices = place(experts, num_experts, quota, groups, context.axis.name)
    members = jnp.where(arrivals.landings < 0, -1, experts // (num_experts // len(groups[0])))
    return arrivals, order, jnp.stack([members, arrivals.landings]), slices


@lowers("MoeRoute")
def route(
    context: Context,
    /,
    expert_ids: Array,
    priority: Array | None,
    group_assignment: Rows,
    num_experts: int,
    capacity: int | None,
) -> Any:
    require_fixed(context.op, expert_ids=expert_ids, priority=priority)
    ids = _widened(expert_ids)
    experts = _known(ids, num_experts)
    is_invalid = (experts == num_experts) & ((ids >= 0) | (ids + 1 != 0))
    check_expert_ids(ids, is_invalid, num_experts, context.axis)
    keys = [in_turn(experts)]
    if priority is not None:
        ranks = in_turn(_widened(lax.stop_gradient(priority)))
        keys.append(~ranks if jnp.issubdtype(ranks.dtype, jnp.integer) else -ranks)
    longest = len(group_assignment[0]) * ids.size
    quota = Quota(longest, longest if capacity is None else capacity, is_fair=True)
    arrivals, order, *traffic = lay_out(context, keys, num_experts, quota, group_assignment)
    kept = lax.sort_key_val(order, arrivals.landings >= 0)[1].reshape(ids.shape[::-1]).T
    return (
        arrivals.group_sizes,
        cross_replica_sum(context, count(keys[0], num_experts), group_assignment),
        kept,
        _how_many((experts < num_experts) & ~kept),
        _how_many(is_invalid),
        order.reshape(ids.shape),
        *traffic,
    )


def choices_of_each(order: Array) -> int:
    return order.shape[1] if order.ndim > 1 else 1


@lowers("MoeDispatch")
def dispatch(
    context: Context,
    /,
    x: Array,
    order: Array,
    addresses: Array,
    slices: Array,
    group_assignment: Rows,
    capacity: int,
    wire_dtype: Any,
) -> Array:
    require_fixed(context.op, x=x, plan=order)
    way = dict(capacity=capacity, groups=group_assignment, axis_name=context.axis.name)

    def send(x: Array, order: Array, addresses: Array, slices: Array) -> Array:
        flat, tokens = jnp.ravel(order), len(order)
        places = inverted(flat).reshape(choices_of_each(order), tokens)
        rows = take_rows(x, (flat % max(tokens, 1))[None], places)
        return deliver(rows, addresses, slices, homeward=False, **way)

    move = send if wire_dtype is None else _narrowed(send, wire_dtype)
    return move(unread_if_empty(x), order, addresses, slices)


def _narrowed(send: Callable[..., Array], wire_dtype: Any) -> Callable[..., Array]:
    """`send` with float8 on the wire, differentiated as `send` is.

    A gradient that took the same way would be rounded with the scale of the values, or with none.
    """

    @jax.custom_jvp
    def narrow(x: Array, *plan: Array) -> Array:
        return float8.decoded(send(float8.encoded(x, wire_dtype), *plan), x.shape[1:], x.dtype)

    narrow.defjvp(lambda primals, tangents: (narrow(*primals), send(tangents[0], *primals[1:])))
    return narrow


def _returned(
    context: Context, rows: Array, order: Array, addresses: Array, slices: Array, groups: Rows
) -> Array:
    """One row for each choice, in turn."""
    way = dict(capacity=len(rows), groups=groups, axis_name=context.axis.name)
    flat = jnp.ravel(order)
    return permuted(deliver(rows, addresses, slices, homeward=True, **way), inverted(flat), flat)


@lowers("MoeCombine", ignores=["capacity"])
def combine(
    context: Context,
    /,
    rows: Array,
    kept: Array,
    order: Array,
    addresses: Array,
    slices: Array,
    weights: Array | None,
    group_assignment: Rows,
) -> Array:
    require_fixed(context.op, rows=rows, weights=weights, plan=order)
    shape = choices_of_each(order), len(order)
    terms = _returned(context, rows, order, addresses, slices, group_assignment)
    terms = terms.reshape(*shape, *rows.shape[1:])
    if weights is None:
        return added_up(terms)
    factors = in_turn(jnp.where(kept, as_factors(weights, rows), 0))
    return jnp.asarray(_weighted_sum(terms, factors.reshape(shape)))


def as_factors(weights: Array, rows: Array) -> Array:
    """`weights`, in the dtype in which weighted rows are added up."""
    working = summing_dtype(rows.dtype)
    if weights.dtype == np.float64:
        working = np.promote_types(working, np.float64)
    return unread_if_empty(weights).astype(working)


# Without the checkpoint, the backward pass would keep the widened copy of `terms`.
@functools.partial(jax.checkpoint, prevent_cse=False)
def _weighted_sum(terms: Array, factors: Array) -> Array:
    spread = with_workarounds(lax.broadcast_in_dim)(factors, terms.shape, (0, 1))
    return added_up(terms.astype(factors.dtype) * spread).astype(terms.dtype)


@lowers("Dispatch")
def dispatch_to_members(
    context: Context, /, rows: Array, destinations: Array, group_assignment: Rows, capacity: int
) -> Any:
    require_fixed(context.op, rows=rows, destinations=destinations)
    size = len(group_assignment[0])
    members = _known(_widened(destinations), size)
    quota = Quota(size * len(rows), capacity, is_fair=False)
    arrivals, *plan = lay_out(context, [members], size, quota, group_assignment)
    order, addresses, slices = plan
    received = dispatch(context, rows, order, addresses, slices, group_assignment, capacity, None)
    return received, arrivals.group_sizes[0], arrivals.offered - arrivals.group_sizes[0], *plan


@lowers("Combine", ignores=["capacity"])
def combine_from_members(
    context: Context,
    /,
    processed: Array,
    order: Array,
    addresses: Array,
    slices: Array,
    group_assignment: Rows,
) -> Array:
    require_fixed(context.op, processed=processed, route=order)
    return _returned(context, processed, order, addresses, slices, group_assignment)
