"""The gathered weights that XLA's scheduler holds ahead of their use, where it has room."""

import itertools
from typing import NamedTuple

from xlaops._inspect.estimate import chips
from xlaops._inspect.partitioner.summary import Summary, Transfer


class Prefetch(NamedTuple):
    #: One for each further buffer that the device has room for.
    gathers: list[Transfer]
    #: The bytes of those that it has no room for.
    without_room: int

    @property
    def bytes(self) -> int:
        return sum(gather.bytes for gather in self.gathers)


def of(summary: Summary, limit: int) -> Prefetch:
    """The largest gathers are in flight together, and each trip of a loop has its own."""
    count = chips.FITTED_MEMORY.prefetched_weights
    gathers = (sent for sent in summary.transfers if sent.kind == "all-gather" and sent.is_weight)
    largest = sorted(gathers, key=lambda gather: -gather.bytes)
    runs = (
        gather
        for gather in largest
        for _ in range(1 if gather.hoisted else min(count, gather.runs or 1))
    )
    # Those that are in use at the peak are counted already, and the first is ahead of none.
    counted = sum(array.bytes for array in summary.temporaries if array.gathered_layers)
    counted = max([counted, *(gather.bytes for gather in largest[:1])])
    room, held, without_room = limit - summary.peak_bytes, [], 0
    for gather in itertools.islice(runs, count):
        if counted * 2 > gather.bytes:
            counted -= gather.bytes
        elif gather.bytes <= room:
            room -= gather.bytes
            held.append(gather)
        else:
            without_room += gather.bytes
    return Prefetch(held, without_room)
