"""Why a value can differ among devices, and what each collective makes of that.

A cause gives each device a label. Two devices hold the same value if every cause of the value gives
them the same label. So a value with no causes is the same everywhere.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlaops._analysis.collectives import Axes, Axis, Members
from xlaops._types import Rows

#: Routes of more permutations than this are not told apart, so that a loop of them settles.
MAX_HOPS = 2
FAR = (0,) * (MAX_HOPS + 1)
cached = functools.lru_cache(1024)


class Extent(Enum):
    WHOLE = auto()
    #: Only some elements of the array differ, so a slice of it may not.
    PART = auto()
    #: The labels may tell apart devices that always agree.
    DOUBTFUL = auto()


class Cause(NamedTuple):
    #: Only those along which the labels change.
    axes: Axes
    #: An int32 for each position, in row-major order.
    labels: bytes
    #: The permutations that the value has been through.
    route: tuple[int, ...] = ()
    extent: Extent = Extent.WHOLE


Causes = frozenset[Cause]
NONE: Causes = frozenset()


class Disagreement(NamedTuple):
    #: Two members of one group.
    ids: tuple[int, int]
    is_doubtful: bool
    #: Values from many members have met, as in a sum that is written as a ring of permutations.
    may_be_ring: bool


def from_rows(axes: Axes, rows: NDArray[Any]) -> Causes:
    """The cause of a value that is `rows[k]` at position `k` of `axes`."""
    if len(rows) == 1:
        return NONE
    seen: dict[bytes, int] = {}
    numbers = [seen.setdefault(row.tobytes(), len(seen)) for row in rows]
    labels = np.array(numbers, np.int32).reshape([size for _, size in axes])
    for d in range(len(axes)):
        if (labels == labels.take([0], d)).all():
            labels = labels.take([0], d)
    kept = tuple(axis for axis, size in zip(axes, labels.shape, strict=True) if size > 1)
    return frozenset([Cause(kept, labels.tobytes())]) if kept else NONE


@cached
def along(axis: Axis) -> Causes:
    """Of a value that can be anything at each position."""
    return from_rows((axis,), np.arange(axis[1]))


def spread(array: NDArray[Any], own: Axes, wanted: Axes) -> NDArray[Any]:
    """From a row for each position of `own` to one for each of `wanted`, which includes those."""
    if own == wanted:
        return array
    rest = array.shape[1:]
    order = [own.index(axis) for axis in wanted if axis in own]
    array = array.reshape(*(size for _, size in own), -1).transpose(*order, len(own))
    array = array.reshape(*(axis[1] if axis in own else 1 for axis in wanted), -1)
    sizes = [size for _, size in wanted]
    return np.broadcast_to(array, (*sizes, array.shape[-1])).reshape(math.prod(sizes), *rest)


def _by_member(cause: Cause, members: Members) -> tuple[Axes, NDArray[Any]]:
    """The cause's other axes, and its labels by the position along those and by the member's id."""
    others = tuple(axis for axis in cause.axes if axis not in members.axes)
    labels = spread(np.frombuffer(cause.labels, np.int32), cause.axes, others + members.axes)
    return others, labels.reshape(-1, members.size)


def _touches(cause: Cause, members: Members) -> bool:
    return any(axis in members.axes for axis in cause.axes)


def _like(cause: Cause, made: Causes) -> Iterator[Cause]:
    return (each._replace(route=cause.route, extent=cause.extent) for each in made)


def with_extent(causes: Iterable[Cause], extent: Extent) -> Causes:
    return frozenset(
        cause if cause.extent is Extent.DOUBTFUL else cause._replace(extent=extent)
        for cause in causes
    )


def pooled(causes: Causes, members: Members) -> Causes:
    """Of a value that each member makes in the same way from the values of its whole group."""
    return NONE.union(*(_pooled(cause, members) for cause in causes))


@cached
def _pooled(cause: Cause, members: Members) -> Causes:
    if not _touches(cause, members):
        return frozenset([cause])
    others, labels = _by_member(cause, members)
    if members.groups is None:
        return frozenset(_like(cause, from_rows(others, labels)))
    seen: dict[bytes, int] = {}
    result = np.empty_like(labels)
    for group in map(list, members.groups):
        for position, row in enumerate(labels[:, group]):
            result[position, group] = seen.setdefault(row.tobytes(), len(seen))
    return frozenset(_like(cause, from_rows(others + members.axes, result.ravel())))


@cached
def place_in_group(members: Members) -> Causes:
    if members.groups is None:
        return NONE.union(*map(along, members.axes))
    places = np.empty(members.size, np.int32)
    for group in members.groups:
        places[list(group)] = np.arange(len(group))
    return from_rows(members.axes, places)


@cached
def permuted(causes: Causes, members: Members, pairs: Rows) -> Causes:
    sources = np.full(members.size, -1)
    for source, target in pairs:
        sources[target] = source
    # A member that nobody sends to gets zeros.
    result = set(from_rows(members.axes, sources < 0))
    for cause in causes:
        if not _touches(cause, members):
            result.add(cause)
            continue
        others, labels = _by_member(cause, members)
        moved = np.where(sources < 0, -1, labels[:, sources])
        made = from_rows(others + members.axes, moved.ravel())
        route = (*cause.route, hash((members, pairs))) if len(cause.route) < MAX_HOPS else FAR
        if cause.route == FAR and {each[:2] for each in made} != {cause[:2]}:
            made = place_in_group(Members(others + members.axes))
            cause = cause._replace(extent=Extent.DOUBTFUL)
        result.update(_like(cause._replace(route=route), made))
    return frozenset(result)


def disagreement(causes: Causes, members: Members) -> Disagreement | None:
    """None if the members of each group all hold the same value."""
    found = {cause: ids for cause in causes if (ids := _two_that_differ(cause, members))}
    if not found:
        return None
    certain = [ids for cause, ids in found.items() if cause.extent is not Extent.DOUBTFUL]
    largest = max(map(len, members.groups)) if members.groups else members.size
    routes = {cause.route for cause in found}
    may_be_ring = len(routes) >= min(largest, len(FAR) + 1)
    return Disagreement(min(certain or found.values()), not certain, may_be_ring)


@cached
def _two_that_differ(cause: Cause, members: Members) -> tuple[int, int] | None:
    if not _touches(cause, members):
        return None
    labels = _by_member(cause, members)[1]
    for group in map(list, members.groups or [range(members.size)]):
        if (differs := (labels[:, group] != labels[:, group[:1]]).any(0)).any():
            return group[0], group[int(differs.argmax())]
    return None
