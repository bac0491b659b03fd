"""The lattice of which elements of an array differ among devices. A slice may hold none of them."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_RANGES = 16
#: The first index and the one past the last.
Range = tuple[int, int]


class Part(NamedTuple):
    """The elements whose index along a dimension is in some ranges."""

    dimension: int
    ranges: tuple[Range, ...]


#: Some elements differ, and we have lost track of which.
SOMEWHERE = Part(0, ())
#: A slice holds none of the elements that differ, or it may hold some. No value keeps these two.
NOWHERE, PERHAPS = Part(1, ()), Part(2, ())


def union(one: Part, other: Part) -> Part:
    return of_ranges(one.dimension, one.ranges + other.ranges) if one.ranges else one


def of_ranges(dimension: int, ranges: Iterable[Range]) -> Part:
    joined: list[Range] = []
    for start, stop in sorted(span for span in ranges if span[0] < span[1]):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], stop)
        else:
            joined.append((start, stop))
    if not joined:
        return NOWHERE
    return Part(dimension, tuple(joined)) if len(joined) <= MAX_RANGES else SOMEWHERE


def within(part: Part | None, rank: int) -> Part | None:
    """Adjusts a part to the rows of its array, which a scan takes one by one."""
    return part if part and 0 < rank >= -part.dimension else None
