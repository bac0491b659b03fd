"""What a value is, beside how it differs: a shard, a random draw, a gradient or a partial sum.

Each lattice here is a set, and its join is the union. Dimensions count from the end.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from xlaops._check.collectives import SizedAxis
from xlaops._check.facts import differences
from xlaops._check.facts.differences import Differences
from xlaops._check.facts.origin import Origin

#: Pairs of a mesh axis and the dimension that it shards. They tell a shard of the data from a
#: partial sum, which also differs among devices.
ShardedDims = frozenset[tuple[SizedAxis, int]]
#: Stands in for a dimension once we have lost track of which one is sharded, if any still is.
LOST = 0


class Draw(NamedTuple):
    """Random numbers that have not yet been applied to data."""

    origin: Origin
    #: The dimensions along which elements were drawn one by one, and not broadcast.
    dimensions: frozenset[int]
    #: How the key differs among devices, or the slice that each has taken.
    differences: Differences


class Gradient(NamedTuple):
    """Marks a value of the backward pass, with what autodiff has done to it along one axis."""

    axis: SizedAxis
    #: Whether it comes from a loss that was itself summed along the axis.
    is_of_total: bool
    #: Where autodiff summed it along the axis, if it has.
    summed_at: Origin | None = None


class PartialSum(NamedTuple):
    """The result of a product over a dimension that is sharded along `axis`."""

    axis: SizedAxis
    origin: Origin
    #: Where each device sliced its own shard out of it, as it would out of the whole sum.
    sliced_at: Origin | None = None


Draws = frozenset[Draw]
Gradients = frozenset[Gradient]
PartialSums = frozenset[PartialSum]
Mark = TypeVar("Mark")


def union(sets: Iterable[frozenset[Mark]]) -> frozenset[Mark]:
    return frozenset[Mark]().union(*sets)


def dims_within(sharded: Iterable[tuple[SizedAxis, int]], rank: int) -> ShardedDims:
    """Adjusts to an array that has lost leading dimensions. The first one left stands for them."""
    return frozenset((axis, max(d, -rank)) for axis, d in sharded if rank)


def draws_within(draws: Draws, rank: int) -> Draws:
    """Adjusts to an array that has lost leading dimensions."""
    left = (draw._replace(dimensions=draw.dimensions & {*range(-rank, 0)}) for draw in draws)
    return frozenset(draw for draw in left if draw.dimensions)


def sliced_draws(draws: Iterable[Draw], start: Differences) -> Draws:
    """Returns the draws in a slice whose start differs among devices in this way."""
    return frozenset(d._replace(differences=differences.join(d.differences, start)) for d in draws)
