"""The lattice of how a value differs among devices.

A value with no `Difference` is agreed. Each one says which devices it tells apart, where it comes
from, and whether we have a reason to believe in it or only could not rule it out.
"""

import functools
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from xlaops._check.collectives import Axes, Members, Permutation
from xlaops._check.facts import parts, splits
from xlaops._check.facts.parts import Part
from xlaops._check.facts.splits import Split
from xlaops._check.steps import Origin
from xlaops._diagnostics.locations import NOWHERE, Location

#: The permutations that a value has been through.
Route = tuple[int, ...]
#: Longer routes are not told apart, so that a loop of permutations settles.
MAX_HOPS = 2
FAR: Route = (0,) * (MAX_HOPS + 1)
#: Stands for any set of routes that is at least as large.
MANY = frozenset(FAR[:length] for length in range(len(FAR) + 1))


class Belief(IntEnum):
    #: It is zero on every device, but for those on which its source is not finite.
    IF_NOT_FINITE = 0
    #: It comes from something that we cannot see into.
    UNSEEN = 1
    #: It is made from values that differ, in a way that may well undo that.
    DOUBTFUL = 2
    SURE = 3


class Difference(NamedTuple):
    split: Split
    origin: Origin
    belief: Belief = Belief.SURE
    #: Whether it is computed from the devices' positions, and not from their data.
    is_positional: bool = False
    #: The elements that differ. None for all.
    part: Part | None = None
    #: By which the devices' values have come together in this one.
    routes: frozenset[Route] = frozenset([()])
    #: The line of a permutation on one of those.
    moved_at: Location = NOWHERE


Differences = frozenset[Difference]
AGREED: Differences = frozenset()


def made(made_splits: Iterable[Split | None], origin: Origin, **fields: Any) -> Differences:
    return frozenset(Difference(split, origin, **fields) for split in made_splits if split)


def along(axes: Axes, origin: Origin, belief: Belief = Belief.SURE) -> Differences:
    """Of a value that can be anything at each position."""
    return made(map(splits.along, axes), origin, belief=belief)


def join(*sets: Differences) -> Differences:
    """Of a value that is made from these."""
    result = AGREED
    for each in sets:
        if each and each is not result:
            result = _join(result, each) if result else each
    return result


@functools.lru_cache(1024)
def _join(one: Differences, other: Differences) -> Differences:
    return one if one == other else merged(one | other)


def merged(differences: Iterable[Difference]) -> Differences:
    """One for all that are of a kind, so that a value has few however long the program is."""
    kinds: dict[Any, Difference] = {}
    for new in differences:
        # What could not be followed is listed line by line.
        why = new.origin if new.belief is not Belief.SURE else None
        where = new.part and (new.part.dimension, new.split if new.part.ranges else None)
        key = new.split.axes, new.belief, why, new.is_positional, where
        kinds[key] = _both(kinds[key], new) if key in kinds else new
    wholes = {(each.split, each.belief) for each in kinds.values() if each.part is None}
    return frozenset(
        each
        for each in kinds.values()
        if each.part is None or each.moved_at or (each.split, each.belief) not in wholes
    )


def _both(one: Difference, other: Difference) -> Difference:
    split = one.split if one.split == other.split else splits.both(one.split, other.split)
    enough = [each.origin for each in (one, other) if each.split == split]
    routes = one.routes | other.routes
    return one._replace(
        split=split,
        origin=min(enough or (one.origin, other.origin)),
        part=one.part and other.part and parts.union(one.part, other.part),
        routes=routes if len(routes) < len(MANY) else MANY,
        moved_at=max(one.moved_at, other.moved_at),
    )


def weakened(differences: Iterable[Difference], belief: Belief, origin: Origin) -> Differences:
    """With at most this belief, because of `origin`."""
    return merged(
        each._replace(belief=belief, origin=origin) if each.belief > belief else each
        for each in differences
    )


def everywhere(differences: Differences) -> Differences:
    """Of a value whose every element may depend on every element of this one."""
    if not any(each.part for each in differences):
        return differences
    return merged(each._replace(part=None) for each in differences)


def shuffled(differences: Differences) -> Differences:
    """Of a value whose elements have been moved in a way that we do not follow."""
    if not any(each.part for each in differences):
        return differences
    return merged(each._replace(part=each.part and parts.SOMEWHERE) for each in differences)


@functools.lru_cache(1024)
def pooled(differences: Differences, members: Members) -> Differences:
    """Of a value that each member makes in the same way from the values of its whole group."""
    kept = []
    for each in differences:
        if not each.split.touches(members):
            kept.append(each)
        elif split := splits.pooled(each.split, members):
            kept.append(each._replace(split=split))
    return merged(kept)


def permuted(
    differences: Differences, members: Members, permutation: Permutation, origin: Origin
) -> Differences:
    result = list(made([splits.by_reception(members, permutation)], origin))
    hop = hash((members, permutation))
    for each in differences:
        if not each.split.touches(members):
            result.append(each)
            continue
        routes = frozenset((*r, hop) if len(r) < MAX_HOPS else FAR for r in each.routes)
        routes = MANY if each.routes == MANY else routes
        moved = each._replace(routes=routes, moved_at=origin.line)
        if (split := splits.permuted(each.split, members, permutation)) == each.split:
            result.append(moved)
            continue
        moved = moved._replace(part=each.part and parts.SOMEWHERE)
        if FAR in each.routes:
            # Or a loop would take a round for each place that the values can be in.
            widest = filter(None, map(splits.along, {*each.split.axes, *members.axes}))
            widened = (moved._replace(split=split) for split in widest)
            result.extend(weakened(widened, Belief.DOUBTFUL, origin))
        elif split:
            result.append(moved._replace(split=split))
    return merged(result)


class Disagreement(NamedTuple):
    """Why the members of some group may not hold the same value."""

    belief: Belief
    #: Two of them.
    ids: tuple[int, int]
    origin: Origin
    #: Values from many members have met, as in a sum that is written as a ring of permutations.
    may_be_ring: bool
    #: What we would have had to follow to be sure. Empty if we are.
    not_followed: tuple[Origin, ...]


def disagreement(differences: Differences, members: Members) -> Disagreement | None:
    """None if the members of each group are known to hold the same value."""
    found = {
        each: ids
        for each in differences
        if each.split.touches(members) and (ids := splits.two_that_differ(each.split, members))
    }
    if not found:
        return None
    first = min(found, key=lambda each: (-each.belief, found[each], each.origin))
    believed = [each for each in found if each.belief >= Belief.DOUBTFUL]
    largest = max(map(len, members.groups)) if members.groups else members.size
    routes = {route for each in believed for route in each.routes}
    may_be_ring = len(routes) >= min(largest, len(MANY))
    if first.belief is Belief.SURE and not may_be_ring:
        return Disagreement(Belief.SURE, found[first], first.origin, False, ())
    unsure = {each.origin for each in found if each.belief is not Belief.SURE}
    if may_be_ring:
        unsure.add(Origin(max(each.moved_at for each in believed), "a ring of permutations"))
    belief = min(first.belief, Belief.DOUBTFUL)
    return Disagreement(belief, found[first], first.origin, may_be_ring, tuple(sorted(unsure)))
