"""The lattice of how a value differs among devices.

A value with no `Difference` is replicated. Each one says which devices it tells apart, where it
comes from, and whether we are sure of it or only could not rule it out.
"""

import functools
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from xlaops._check.collectives import Axes, Members, Permutation
from xlaops._check.facts import groupings, parts
from xlaops._check.facts.groupings import Grouping
from xlaops._check.facts.origin import Origin
from xlaops._check.facts.parts import Part
from xlaops._diagnostics.locations import NOWHERE, Location

#: The permutations that a value has been through.
Route = tuple[int, ...]
#: Longer routes are not told apart, so that a loop of permutations reaches a fixed point.
MAX_HOPS = 2
FAR: Route = (0,) * (MAX_HOPS + 1)
#: Stands for any set of routes that is at least as large.
MANY = frozenset(FAR[:length] for length in range(len(FAR) + 1))


class Certainty(IntEnum):
    #: It is zero on every device, but for those on which its source is not finite.
    IF_NOT_FINITE = 0
    #: It comes from something that we cannot see into.
    UNSEEN = 1
    #: It is made from values that differ, in a way that may well undo that.
    DOUBTFUL = 2
    SURE = 3


class Difference(NamedTuple):
    grouping: Grouping
    origin: Origin
    certainty: Certainty = Certainty.SURE
    #: Whether it is computed from the devices' positions, and not from their data.
    is_positional: bool = False
    #: The elements that differ. None for all.
    part: Part | None = None
    #: The routes by which other devices' values have reached this one.
    routes: frozenset[Route] = frozenset([()])
    #: The line of a permutation on one of those routes.
    moved_at: Location = NOWHERE


Differences = frozenset[Difference]
AGREED: Differences = frozenset()


def made(made_groupings: Iterable[Grouping | None], origin: Origin, **fields: Any) -> Differences:
    return frozenset(
        Difference(grouping, origin, **fields) for grouping in made_groupings if grouping
    )


def along(axes: Axes, origin: Origin, certainty: Certainty = Certainty.SURE) -> Differences:
    """Returns the differences of a value that may be anything at each position of `axes`."""
    return made(map(groupings.along, axes), origin, certainty=certainty)


def join(*sets: Differences) -> Differences:
    """Returns the differences of a value that is computed from values with these."""
    result = AGREED
    for differences in sets:
        if differences and differences is not result:
            result = _join(result, differences) if result else differences
    return result


@functools.lru_cache(1024)
def _join(one: Differences, other: Differences) -> Differences:
    return one if one == other else merged(one | other)


def merged(differences: Iterable[Difference]) -> Differences:
    """Merges differences of one kind, so that a value has few however long the program is."""
    kinds: dict[Any, Difference] = {}
    for new in differences:
        # What could not be followed is listed line by line.
        why = new.origin if new.certainty is not Certainty.SURE else None
        where = new.part and (new.part.dimension, new.grouping if new.part.ranges else None)
        key = new.grouping.axes, new.certainty, why, new.is_positional, where
        kinds[key] = _both(kinds[key], new) if key in kinds else new
    wholes = {
        (difference.grouping, difference.certainty)
        for difference in kinds.values()
        if difference.part is None
    }
    return frozenset(
        difference
        for difference in kinds.values()
        if difference.part is None
        or difference.moved_at
        or (difference.grouping, difference.certainty) not in wholes
    )


def _both(one: Difference, other: Difference) -> Difference:
    grouping = (
        one.grouping
        if one.grouping == other.grouping
        else groupings.both(one.grouping, other.grouping)
    )
    enough = [side.origin for side in (one, other) if side.grouping == grouping]
    routes = one.routes | other.routes
    return one._replace(
        grouping=grouping,
        origin=min(enough or (one.origin, other.origin)),
        part=one.part and other.part and parts.union(one.part, other.part),
        routes=routes if len(routes) < len(MANY) else MANY,
        moved_at=max(one.moved_at, other.moved_at),
    )


def weakened(
    differences: Iterable[Difference], certainty: Certainty, origin: Origin
) -> Differences:
    """Lowers the certainty of each difference to at most this, and blames `origin`."""
    return merged(
        difference._replace(certainty=certainty, origin=origin)
        if difference.certainty > certainty
        else difference
        for difference in differences
    )


def everywhere(differences: Differences) -> Differences:
    """Spreads the differences over all elements, as any op may that mixes elements."""
    if not any(difference.part for difference in differences):
        return differences
    return merged(difference._replace(part=None) for difference in differences)


def shuffled(differences: Differences) -> Differences:
    """Forgets which elements differ, after they were moved in a way that we do not follow."""
    if not any(difference.part for difference in differences):
        return differences
    return merged(
        difference._replace(part=difference.part and parts.SOMEWHERE) for difference in differences
    )


@functools.lru_cache(1024)
def pooled(differences: Differences, members: Members) -> Differences:
    """Returns what still differs once each member has the values of its whole group."""
    kept = []
    for difference in differences:
        if not difference.grouping.touches(members):
            kept.append(difference)
        elif grouping := groupings.pooled(difference.grouping, members):
            kept.append(difference._replace(grouping=grouping))
    return merged(kept)


def permuted(
    differences: Differences, members: Members, permutation: Permutation, origin: Origin
) -> Differences:
    """Returns the differences after a `ppermute`."""
    result = list(made([groupings.by_reception(members, permutation)], origin))
    hop = hash((members, permutation))
    for difference in differences:
        if not difference.grouping.touches(members):
            result.append(difference)
            continue
        routes = frozenset((*r, hop) if len(r) < MAX_HOPS else FAR for r in difference.routes)
        routes = MANY if difference.routes == MANY else routes
        moved = difference._replace(routes=routes, moved_at=origin.line)
        if (
            grouping := groupings.permuted(difference.grouping, members, permutation)
        ) == difference.grouping:
            result.append(moved)
            continue
        moved = moved._replace(part=difference.part and parts.SOMEWHERE)
        if FAR in difference.routes:
            # Widen, or a loop would take a round for each position that the values can reach.
            widest = filter(None, map(groupings.along, {*difference.grouping.axes, *members.axes}))
            widened = (moved._replace(grouping=grouping) for grouping in widest)
            result.extend(weakened(widened, Certainty.DOUBTFUL, origin))
        elif grouping:
            result.append(moved._replace(grouping=grouping))
    return merged(result)


class Disagreement(NamedTuple):
    """Why the members of some group may not hold the same value."""

    certainty: Certainty
    #: Two members that differ.
    ids: tuple[int, int]
    origin: Origin
    #: Values from many members have met, as in a sum that is written as a ring of permutations.
    may_be_ring: bool
    #: The values that we would have had to follow to be sure.
    not_followed: tuple[Origin, ...]


def disagreement(differences: Differences, members: Members) -> Disagreement | None:
    """Returns None if the members of each group are known to hold the same value."""
    found = {
        difference: ids
        for difference in differences
        if difference.grouping.touches(members)
        and (ids := groupings.two_that_differ(difference.grouping, members))
    }
    if not found:
        return None
    first = min(
        found, key=lambda difference: (-difference.certainty, found[difference], difference.origin)
    )
    believed = [difference for difference in found if difference.certainty >= Certainty.DOUBTFUL]
    largest = max(map(len, members.groups)) if members.groups else members.size
    routes = {route for difference in believed for route in difference.routes}
    may_be_ring = len(routes) >= min(largest, len(MANY))
    if first.certainty is Certainty.SURE and not may_be_ring:
        return Disagreement(Certainty.SURE, found[first], first.origin, False, ())
    unsure = {
        difference.origin for difference in found if difference.certainty is not Certainty.SURE
    }
    if may_be_ring:
        unsure.add(
            Origin(max(difference.moved_at for difference in believed), "a ring of permutations")
        )
    certainty = min(first.certainty, Certainty.DOUBTFUL)
    return Disagreement(certainty, found[first], first.origin, may_be_ring, tuple(sorted(unsure)))
