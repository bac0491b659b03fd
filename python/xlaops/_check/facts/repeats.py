"""The lattice of the dimensions along which an array repeats itself.

Sharding such a dimension gives every device the same shard, and an all-to-all of it is an all-
gather.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from xlaops._check.dimensions import Shape

#: Pairs of a dimension and the number of elements after which it starts again.
Repeats = frozenset[tuple[int, int]]
NONE: Repeats = frozenset()


def period(repeats: Repeats, shape: Shape, dimension: int) -> int | None:
    if -dimension > len(shape) or shape[dimension] == 1:
        return 1
    return next((length for d, length in repeats if d == dimension), None)


def is_constant(repeats: Repeats, shape: Shape, dimension: int) -> bool:
    return period(repeats, shape, dimension) == 1


def has_equal_blocks(repeats: Repeats, shape: Shape, dimension: int, count: int) -> bool:
    length = period(repeats, shape, dimension)
    return length is not None and (length == 1 or shape[dimension] % (length * count) == 0)


def of_array(array: NDArray[Any]) -> Repeats:
    return frozenset((d, 1) for d in range(-array.ndim, 0) if (array == array.take([0], d)).all())


def join(sets: Sequence[Repeats]) -> Repeats:
    return NONE.union(sets[0]).intersection(*sets[1:])
