"""The lattice of which elements of an array differ among devices. A slice may hold none of them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


def masked(part: Part | None, mask: NDArray[np.bool_]) -> Part | None:
    """Returns the elements of `part` at which the mask is true. None stands for all elements."""
    varying = [d for d in range(-mask.ndim, 0) if (mask != mask.take([0], d)).any()]
    if not varying:
        return part if mask.all() else NOWHERE
    if len(varying) > 1 or (part and part.dimension != varying[0]):
        return SOMEWHERE
    (indices,) = (
        np.moveaxis(mask, varying[0], 0).reshape(mask.shape[varying[0]], -1)[:, 0].nonzero()
    )
    kept = (k for k in indices.tolist() if not part or any(a <= k < b for a, b in part.ranges))
    return of_ranges(varying[0], ((k, k + 1) for k in kept))


def within(part: Part | None, rank: int) -> Part | None:
    """Adjusts a part to the rows of its array, which a scan takes one by one."""
    return part if part and 0 < rank >= -part.dimension else None
