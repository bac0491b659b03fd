"""The ways to carry out a ragged all-to-all."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._ops.collectives.patterns import AllToAll
from xlaops._ops.collectives.runs import by_row, starts
from xlaops._ops.types import Rows

#: Up to this many for each member, a `select` for each compiles faster than a scatter and a scan.
FEW_SLICES = 8


class Slices(NamedTuple):
    input_offsets: Array
    send_sizes: Array
    output_offsets: Array
    recv_sizes: Array

    def reversed(self, exchange: Callable[[Array], Array]) -> "Slices":
        """The slices that send every row back to where it came from."""
        landings, origins = exchange(jnp.stack([self.output_offsets, self.input_offsets], -1)).T
        return Slices(landings.T, self.recv_sizes, origins.T, self.send_sizes)

    def trace_rows(self, rows: int) -> tuple[Array, Array, Array]:
        """For each row of the operand: whether it is sent, in which slice, and where it lands.

        No row may be in two slices.
        """
        labels = jnp.arange(1, len(self.send_sizes) + 1, dtype=np.int32)
        edges = jnp.concatenate([self.input_offsets, self.input_offsets + self.send_sizes])
        steps = jnp.zeros(rows, np.int32).at[edges].add(jnp.append(labels, -labels), mode="drop")
        owners = jnp.cumsum(steps, dtype=np.int32) - 1
        shifts = (self.output_offsets - self.input_offsets).at[owners].get(mode="clip")
        return owners >= 0, owners, jnp.arange(rows, dtype=np.int32) + shifts


Write = Callable[[Array, Array, Slices, Rows, Hashable], Array]


def _exchange(groups: Rows, axis_name: Hashable) -> Callable[[Array], Array]:
    return lambda x: AllToAll(groups, (0, 0)).on_devices(x, axis_name)


def _with_largest(exchange: Callable[[Array], Array], number: Array, *vectors: Array) -> Any:
    """The group's largest `number`, and `vectors` exchanged, for the price of one collective."""
    numbers, *others = exchange(jnp.stack([jnp.full_like(vectors[0], number), *vectors], -1)).T
    return numbers.max(), *others


def write_with_xla(
    operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    result: Array = lax.ragged_all_to_all(
        operand, output, *slices, axis_name=axis_name, axis_index_groups=groups
    )
    return result


def write_in_chunks(
    operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    """Where XLA has no kernel: rounds of a plain all-to-all, with a chunk for each member in each.

    A member's slices are lined up end to end, and a chunk is a little more than an even share of
    the smaller tensor. So one round is enough for even traffic, however its slices differ.
    """
    exchange, size = _exchange(groups, axis_name), len(groups[0])
    # Slices that share rows can send more than the operand has.
    rows = min(max(len(operand), len(slices.send_sizes)), len(output))
    chunk = min(-(-5 * rows // (4 * size)), len(output))
    lines = slices.send_sizes.reshape(size, -1).sum(1, np.int32)
    longest, landings = _with_largest(exchange, lines.max(), slices.output_offsets)

    def rows_in_line(offsets: Array, sizes: Array, places: Array) -> Array:
        """The row at each of these consecutive places in each member's line."""
        offsets, sizes = offsets.reshape(size, -1), sizes.reshape(size, -1)
        firsts = starts(sizes)
        shifts = offsets - firsts
        if sizes.shape[1] <= FEW_SLICES:
            shift = shifts[:, :1]
            for at in range(1, sizes.shape[1]):
                shift = jnp.where(places >= firsts[:, at, None], shifts[:, at, None], shift)
            return places + shift
        edges = np.arange(size, dtype=np.int32)[:, None], jnp.maximum(firsts - places[0, 0], 0)
        changes = jnp.diff(shifts, prepend=np.int32(0))
        steps = jnp.zeros((size, chunk), np.int32).at[edges].add(changes, mode="drop")
        return places + jnp.cumsum(steps, 1, np.int32)

    def one_round(number: Array, result: Array) -> Array:
        places = number * chunk + jnp.arange(chunk, dtype=np.int32)[None]
        sources = rows_in_line(slices.input_offsets, slices.send_sizes, places)
        targets = rows_in_line(landings, slices.recv_sizes, places)
        is_filled = places < slices.recv_sizes.reshape(size, -1).sum(1, np.int32, keepdims=True)
        arrived = exchange(operand.at[sources].get(mode="clip"))
        return result.at[jnp.where(is_filled, targets, len(output))].set(arrived, mode="drop")

    # No valid line is longer than the output, and others must not keep the loop going.
    rounds = -(-jnp.minimum(longest, len(output)) // chunk)
    result: Array = lax.fori_loop(np.int32(0), rounds, one_round, output)
    return result


def add_in_rounds(
    write: Write, operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    """Adds slices that may land on the same rows, with a kernel that can only overwrite.

    A receiver lines its slices up end to end, and takes one `output`'s worth of that line in each
    round. One round is enough unless more rows arrive than `output` has.
    """
    rows, exchange = len(output), _exchange(groups, axis_name)
    ends = jnp.cumsum(slices.recv_sizes, dtype=np.int32)
    my_places = ends - slices.recv_sizes
    vectors = my_places, slices.output_offsets
    longest, their_places, landings = _with_largest(exchange, ends[-1], *vectors)

    def part(places: Array, sizes: Array, start: Array) -> tuple[Array, Array, Array]:
        """Where each slice's part is in this round, how long it is, and how far into the slice."""
        first, end = (jnp.clip(at - start, 0, rows) for at in (places, places + sizes))
        return first, end - first, jnp.clip(start - places, 0, sizes)

    def one_round(number: Array, total: Array) -> Array:
        there, sent, sent_before = part(their_places, slices.send_sizes, number * rows)
        here, received, received_before = part(my_places, slices.recv_sizes, number * rows)
        outgoing = Slices(slices.input_offsets + sent_before, sent, there, received)
        line = write(operand, jnp.zeros_like(output), outgoing, groups, axis_name)
        is_filled, _, targets = Slices(here, received, landings + received_before, sent).trace_rows(
            rows
        )
        return total.at[jnp.where(is_filled, targets, rows)].add(line, mode="drop")

    # Valid slices need no more rounds than this, and others must not keep the loop going.
    rounds = jnp.minimum(-(-longest // rows), len(ends))
    result: Array = lax.fori_loop(np.int32(0), rounds, one_round, output)
    return result


def _routes(slices: Slices, rows: int, groups: Rows) -> tuple[Array, Array, Array]:
    """As `trace_rows` for all replicas at once, with the peer's id in place of the slice."""
    is_sent, owners, landings = jax.vmap(lambda own: own.trace_rows(rows))(slices)
    size = len(groups[0])
    first_members = np.argsort(np.ravel(groups))[:, None] // size * size
    members = owners // (slices.send_sizes.shape[1] // size) + first_members.astype(np.int32)
    return is_sent, jnp.asarray(np.ravel(groups), np.int32).at[members].get(mode="clip"), landings


def write_stacked(operand: Array, output: Array, slices: Slices, groups: Rows) -> Array:
    """For replicas that share a device: one gather, so memory stays in proportion to the data."""
    back = slices.reversed(AllToAll(groups, (0, 0)).on_stacked)
    is_written, senders, origins = _routes(back, output.shape[1], groups)
    return by_row(is_written, operand.at[senders, origins].get(mode="clip"), output)


def add_stacked(operand: Array, output: Array, slices: Slices, groups: Rows) -> Any:
    is_sent, receivers, landings = _routes(slices, operand.shape[1], groups)
    return output.at[jnp.where(is_sent, receivers, len(output)), landings].add(operand, mode="drop")
