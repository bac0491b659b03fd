"""Groups devices by the value that they hold, and follows the groups through collectives."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlaops._check.collectives import Axes, Members, Permutation, SizedAxis

Array = NDArray[Any]
cached = functools.lru_cache(256)


class Grouping(NamedTuple):
    """Gives each device a label. Those with the same label hold the same value."""

    #: Only the axes along which the labels change.
    axes: Axes
    #: An int32 for each position, in row-major order: the first position with that value.
    labels: bytes

    def touches(self, members: Members) -> bool:
        return any(axis in members.axes for axis in self.axes)

    def at(self, axes: Axes) -> Array:
        """Returns the labels for the positions of `axes`, which include its own."""
        return spread(np.frombuffer(self.labels, np.int32), self.axes, axes)


def spread(array: Array, own: Axes, wanted: Axes) -> Array:
    """Repeats one row for each position of the axes `own` to one for each of `wanted`."""
    if own == wanted:
        return array
    rest = array.shape[1:]
    order = [own.index(axis) for axis in wanted if axis in own]
    array = array.reshape(*(size for _, size in own), -1).transpose(*order, len(own))
    array = array.reshape(*(axis[1] if axis in own else 1 for axis in wanted), -1)
    sizes = [size for _, size in wanted]
    return np.broadcast_to(array, (*sizes, array.shape[-1])).reshape(math.prod(sizes), *rest)


def from_rows(axes: Axes, rows: Array) -> Grouping | None:
    """Groups a value that is `rows[k]` at position `k`. Returns None if all are equal."""
    if len(rows) == 1:
        return None
    labels = _firsts(rows).reshape([size for _, size in axes])
    for d in range(len(axes)):
        if (labels == labels.take([0], d)).all():
            labels = labels.take([0], d)
    kept = tuple(axis for axis, size in zip(axes, labels.shape, strict=True) if size > 1)
    if not kept:
        return None
    return Grouping(kept, (labels if kept == axes else _firsts(labels.ravel())).tobytes())


def _firsts(rows: Array) -> Array:
    """Returns, for each row, the index of the first row with the same bytes."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    width = flat.shape[1] * flat.itemsize
    whole = flat.view(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}").ravel()
    _, firsts, kinds = np.unique(whole, return_index=True, return_inverse=True)
    return firsts[kinds].astype(np.int32)


@cached
def along(axis: SizedAxis) -> Grouping | None:
    """Puts each position of the axis in a group of its own."""
    return Grouping((axis,), np.arange(axis[1], dtype=np.int32).tobytes()) if axis[1] > 1 else None


@cached
def both(one: Grouping, other: Grouping) -> Grouping:
    """Groups a value that is computed from two whose groupings have the same axes."""
    pairs = np.stack([one.at(one.axes), other.at(one.axes)], 1)
    return Grouping(one.axes, _firsts(pairs).tobytes())


@cached
def leaders(members: Members) -> Array | None:
    """Returns the first of each member's group, or None unless each id is in one group."""
    groups = members.groups or ()
    ids = [id_ for group in groups for id_ in group]
    if sorted(ids) != list(range(members.size)):
        return None
    result = np.empty(members.size, np.int64)
    result[ids] = [group[0] for group in groups for _ in group]
    return result


def is_partition(members: Members) -> bool:
    return members.groups is None or leaders(members) is not None


def _by_member(grouping: Grouping, members: Members) -> tuple[Axes, Array]:
    """Returns the other axes, and the labels by position along those and by member."""
    others = tuple(axis for axis in grouping.axes if axis not in members.axes)
    return others, grouping.at(others + members.axes).reshape(-1, members.size)


def _touched(grouping: Grouping, members: Members) -> Members:
    """Drops the axes that the grouping lacks, which change nothing unless there are groups."""
    return (
        members if members.groups else Members(tuple(a for a in members.axes if a in grouping.axes))
    )


@cached
def pooled(grouping: Grouping, members: Members) -> Grouping | None:
    """Groups the devices once each member has the values of its whole group."""
    others, labels = _by_member(grouping, _touched(grouping, members))
    if members.groups is None:
        return from_rows(others, labels)
    seen: dict[bytes, int] = {}
    result = np.empty_like(labels)
    for group in map(list, members.groups):
        for position, row in enumerate(labels[:, group]):
            result[position, group] = seen.setdefault(row.tobytes(), len(seen))
    return from_rows(others + members.axes, result.ravel())


@cached
def by_place_in_group(members: Members) -> list[Grouping | None]:
    if members.groups is None:
        return list(map(along, members.axes))
    places = np.empty(members.size, np.int32)
    for group in members.groups:
        places[list(group)] = np.arange(len(group))
    return [from_rows(members.axes, places)]


@cached
def by_reception(members: Members, permutation: Permutation) -> Grouping | None:
    """Tells apart the members that nobody sends to, which get zeros."""
    return from_rows(members.axes, permutation.sources < 0)


@cached
def permuted(grouping: Grouping, members: Members, permutation: Permutation) -> Grouping | None:
    others, labels = _by_member(grouping, members)
    moved = np.where(permutation.sources < 0, -1, labels[:, permutation.sources])
    return from_rows(others + members.axes, moved.ravel())


@cached
def two_that_differ(grouping: Grouping, members: Members) -> tuple[int, int] | None:
    """Returns the ids of two members of one group that hold different values, if any do."""
    touched = _touched(grouping, members)
    labels = _by_member(grouping, touched)[1]
    firsts = leaders(members) if members.groups else np.zeros(touched.size, np.int64)
    if firsts is None or not (differs := (labels != labels[:, firsts]).any(0)).any():
        return None
    other = int(differs.argmax())
    if members.groups:
        return int(firsts[other]), other
    places = np.unravel_index(other, [size for _, size in touched.axes])
    given = dict(zip(touched.axes, places, strict=True))
    sizes = [size for _, size in members.axes]
    return 0, int(np.ravel_multi_index([given.get(axis, 0) for axis in members.axes], sizes))
