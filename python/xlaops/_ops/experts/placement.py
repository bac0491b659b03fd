"""Which rows each member keeps, and where they land.

On devices, senders and receivers exchange one count for each expert. Replicas that share a device
need a table of replicas times experts for that. Where it would outgrow their choices, the same
answer comes from sorting.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from xlaops._jax import explicit
from xlaops._ops.collectives.axes import batch_first, effects_of, is_replica_axis, with_shared_axes
from xlaops._ops.collectives.collective import collective
from xlaops._ops.collectives.patterns import AllToAll
from xlaops._ops.collectives.runs import starts
from xlaops._ops.experts.rows import added_up, inverted
from xlaops._ops.types import Rows

#: Gives back the `Arrivals` that it is handed, unless replicas share a device and have more experts
#: than choices. Then it finds them anew, and the counts that they came from are dead code.
arrivals_p = Primitive("xlaops_arrivals")
arrivals_p.multiple_results = True


@dataclass(frozen=True)
class Quota:
    """How a member cuts down the line of rows that it is offered, sender after sender."""

    #: The most rows that it can be offered.
    longest: int
    capacity: int
    #: Whether the whole line is thinned out evenly. Otherwise its end is cut off.
    is_fair: bool

    def kept_before(self, place: Array, total: Array) -> Array:
        """How many rows stay of the first `place` in a line of `total`."""
        if self.capacity >= self.longest:
            return place
        if not self.is_fair:
            return jnp.minimum(place, self.capacity)
        return self._scaled(place, jnp.maximum(total, max(self.capacity, 1)))

    def _scaled(self, place: Array, total: Array) -> Array:
        """`place * capacity // total` by long multiplication, as TPUs have no 64-bit integers."""
        base, digits, left = 2**31 // self.longest, list[int](), self.capacity
        while left:
            left, digit = divmod(left, base)
            digits.insert(0, digit)
        place, total = place.astype(np.uint32), total.astype(np.uint32)
        quotient = rest = jnp.zeros_like(place)
        for digit in digits:
            more, rest = jnp.divmod(rest * base + place * digit, total)
            quotient = quotient * base + more
        return quotient.astype(np.int32)


class Arrivals(NamedTuple):
    #: For each choice of this replica, its row at the receiver, or -1.
    landings: Array
    #: The rows that each expert of this replica gets.
    group_sizes: Array
    #: The rows that this replica was offered.
    offered: Array


def count(keys: Array, length: int) -> Array:
    """How often each key below `length` occurs."""
    return jnp.zeros(length, np.int32).at[keys].add(1, mode="drop", wrap_negative_indices=False)


def place(
    experts: Array, num_experts: int, quota: Quota, groups: Rows, axis_name: Hashable
) -> tuple[Arrivals, Array]:
    """What becomes of a replica's choices, and the slices of the exchange there and back.

    `experts` ascends, with `num_experts` for a choice that sends nothing.
    """

    def exchanged(*vectors: Array) -> Any:
        return jnp.unstack(collective(jnp.stack(vectors), AllToAll(groups, (1, 1)), axis_name))

    def of_each_choice(table: Array) -> Array:
        return table.at[experts].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    size = len(groups[0])
    offers = count(experts, num_experts)
    input_offsets = starts(offers)

    # Each receiver decides how much of each offer fits, and tells the senders.
    incoming, origins = exchanged(offers, input_offsets)
    ends = jnp.cumsum(incoming, dtype=np.int32)
    recv_sizes = jnp.diff(quota.kept_before(ends, ends[-1]), prepend=np.int32(0))
    by_expert = recv_sizes.reshape(size, -1).T
    landings = starts(by_expert.ravel()).reshape(by_expert.shape).T.ravel()
    send_sizes, output_offsets = exchanged(recv_sizes, landings)

    positions = jnp.arange(len(experts), dtype=np.int32)
    is_kept = positions < of_each_choice(input_offsets + send_sizes)
    rows = jnp.where(is_kept, positions + of_each_choice(output_offsets - input_offsets), -1)
    arrivals = Arrivals(rows, added_up(by_expert.T), ends[-1])
    tensors = with_shared_axes([experts, *arrivals], axis_name)
    return (
        Arrivals(*arrivals_p.bind(*tensors, quota=quota, groups=groups, axis_name=axis_name)),
        jnp.stack([input_offsets, send_sizes, output_offsets, recv_sizes, landings, origins]),
    )


def _by_sorting(experts: Array, local: int, quota: Quota) -> Arrivals:
    """The `Arrivals` of all members of a group, from one row of `experts` for each."""
    size, choices = experts.shape
    nowhere = size * local

    def sorted_places(keys: Array) -> Array:
        order = jnp.argsort(keys.ravel(), stable=True).astype(np.int32)
        return inverted(order).reshape(keys.shape)

    members = experts // local
    offered = count(members, size + 1)
    if quota.capacity < quota.longest:
        # A pair of a sender and an expert is a run in that sender's row.
        at = jnp.arange(choices, dtype=np.int32)[None]
        is_edge = jnp.diff(experts, prepend=np.int32(-1), append=np.int32(-1)) != 0
        before = at - lax.cummax(jnp.where(is_edge[:, :-1], at, 0), 1)
        after = lax.cummin(jnp.where(is_edge[:, 1:], at + 1, choices), 1, reverse=True) - at
        in_line = sorted_places(members) - starts(offered)[members]
        first, end = (quota.kept_before(in_line + d, offered[members]) for d in (-before, after))
        experts = jnp.where(before < end - first, experts, nowhere)
    sizes = count(experts, nowhere + 1)
    rows = sorted_places(experts) - starts(sizes)[members * local]
    landings = jnp.where(experts < nowhere, rows, -1)
    return Arrivals(landings, sizes[:-1].reshape(size, local), offered[:-1])


def _batch(axis_data: Any, values: Any, dimensions: Any, **parameters: Any) -> Any:
    is_ours = is_replica_axis(axis_data, parameters["axis_name"])
    if not is_ours and all(d is None for d in dimensions):
        return arrivals_p.bind(*values, **parameters), [None] * 3
    experts, *arrivals = map(batch_first, values, dimensions, [axis_data.size] * len(values))
    if not is_ours:
        return arrivals_p.bind(experts, *arrivals, **parameters), [0] * 3
    local = Arrivals(*arrivals).group_sizes.shape[-1]
    if local * len(parameters["groups"][0]) <= experts.shape[-1]:
        return arrivals, [0] * 3
    of_a_group = functools.partial(_by_sorting, local=local, quota=parameters["quota"])
    for _ in range(experts.ndim - 2):
        of_a_group = jax.vmap(of_a_group, 1, 1)
    pattern = AllToAll(parameters["groups"])

    def of_all(experts: Array) -> Any:
        return list(map(pattern.by_replica, jax.vmap(of_a_group)(pattern.by_group(experts))))

    return explicit.by_compiler(of_all, axis_data, experts), [0] * 3


def _abstract_eval(experts: Any, *arrivals: Any, axis_name: Hashable, **_: Any) -> Any:
    return list(arrivals), effects_of(axis_name)


arrivals_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(arrivals_p, lambda context, experts, *arrivals, **_: arrivals)
batching.fancy_primitive_batchers[arrivals_p] = _batch
