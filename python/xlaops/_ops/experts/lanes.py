"""An exchange of one number for each choice, packed so that a TPU has nothing to pad.

A ragged exchange pads each row to 128 lanes. So a sender cuts its numbers into rows of 128, and
sends each slice as the rows that it touches. The receiver leaves room for what comes along at both
ends of each slice, and then picks its numbers out.
"""

from collections.abc import Hashable

import jax.numpy as jnp
import numpy as np
from jax import Array

from xlaops._ops.collectives.patterns import AllToAll
from xlaops._ops.collectives.ragged import Overlap, ragged
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.experts.rows import gathered
from xlaops._ops.types import Rows

LANES = 128
#: The rows that a slice may touch beyond its length in whole rows.
SPARE_ROWS = 2


def packed_rows(length: int, num_slices: int) -> int:
    """The rows into which a receiver takes `length` numbers."""
    return length // LANES + SPARE_ROWS * num_slices


def exchange_in_lanes(
    numbers: Array,
    way: Slices,
    back: Slices,
    length: int,
    homeward: bool,
    groups: Rows,
    axis_name: Hashable,
) -> Array:
    """Moves `numbers` along `way`, whose reverse is `back`, into `length` zeros."""
    size, num_slices = len(groups[0]), len(way.send_sizes)
    local, me = num_slices // size, AllToAll(groups).place(axis_name)[1]
    peers, experts = np.divmod(np.arange(num_slices, dtype=np.int32), local)

    def first_rows(offsets: Array, senders: Array) -> Array:
        """At home, slices lie in the order of all experts. Elsewhere, by expert and then sender."""
        before = senders * local + experts if homeward else experts * size + senders
        return offsets // LANES + SPARE_ROWS * before

    def rows_touched(offsets: Array, sizes: Array) -> Array:
        return jnp.where(sizes > 0, (offsets % LANES + sizes - 1) // LANES + 1, 0)

    origins = back.output_offsets
    in_rows = Slices(
        way.input_offsets // LANES,
        rows_touched(way.input_offsets, way.send_sizes),
        first_rows(way.output_offsets, me),
        rows_touched(origins, way.recv_sizes),
    )
    rows = jnp.pad(numbers, (0, -len(numbers) % LANES)).reshape(-1, LANES)
    empty = jnp.zeros((packed_rows(length, num_slices), LANES), numbers.dtype)
    arrived = ragged(rows, empty, in_rows, groups, axis_name, Overlap.READS)
    firsts = first_rows(back.input_offsets, jnp.asarray(peers)) * LANES + origins % LANES
    is_filled, _, places = back._replace(output_offsets=firsts).trace_rows(length)
    return gathered(arrived.ravel(), jnp.where(is_filled, places, -1), has_gaps=True)
