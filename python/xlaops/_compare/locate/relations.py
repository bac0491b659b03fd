"""How the devices' values give one of the reference's.

Along each axis they are equal, or cut along a dimension, or parts of a sum, a maximum or a minimum.
The whole may be off by a product of axis sizes, and may be in another order.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from xlaops._compare.locate.sketches import Moments, moments, projection
from xlaops._jaxpr.device_arrays import Array, Devices

_MAX_ARRANGEMENTS = 24
_REORDERED = 0.01
_ONE = Fraction(1)


class Sketch(NamedTuple):
    """What is kept of a value of the reference."""

    #: The line, the maker and the position among its results.
    key: Hashable
    shape: tuple[int, ...]
    moments: Moments
    projection: float
    largest: float | None


@dataclass(frozen=True, slots=True)
class Relation:
    match: Sketch | None
    #: The dimension that each axis cuts. None if the elements are not in the reference's order.
    cuts: Mapping[Hashable, int] | None = field(default_factory=dict)
    #: The axes along which the devices hold only parts, and of what.
    parts: tuple[Hashable, ...] = ()
    of: str = "sum"
    #: The devices' whole over the reference's.
    factor: Fraction = _ONE
    #: The work is shared out over the steps of a loop, as in a ring or a pipeline.
    is_staged: bool = False


#: Given a candidate's moments, the values of the reference that might have them.
LookUp = Callable[[Moments], Iterable[Sketch]]


class Relater:
    def __init__(self, sizes: Mapping[Hashable, int], tolerance: float) -> None:
        self.sizes, self.tolerance = sizes, tolerance
        factors = {_ONE}
        for size in sizes.values():
            factors = {each * Fraction(size) ** power for each in factors for power in (-1, 0, 1)}
        # A sum that is repeated, and the square of a wrong gradient, give squares.
        self._factors = sorted(factors | {each**2 for each in factors})
        self._floats = np.array(self._factors, float)

    def relate(
        self,
        array: Array,
        on: Devices,
        paired: Sequence[Sketch],
        look_up: LookUp,
        extreme: str | None,
    ) -> tuple[Relation | None, Moments]:
        """Also gives the moments of all devices' values together.

        `paired` are the likely matches. `extreme` is "maximum" or "minimum", if it may be one.
        """
        own, loose = moments(array), None
        for parts, of in self._ways(array, on, own, paired, extreme):
            whole = _REDUCTIONS[of](array, axis=parts, keepdims=True) if parts else array
            seen, names = moments(whole) if parts else own, tuple(on.names[k] for k in parts)
            for k, match in enumerate(itertools.chain(paired, look_up(seen))):
                factor = self.factor(seen, match.moments)
                # Among many scalars, some are bound to be a multiple of another.
                is_telling = k < len(paired) or seen.is_distinctive
                if factor and (is_telling or factor in (1, on.count(parts))):
                    cuts, gap = self._nearest_cuts(whole, on, seen, match, factor)
                    if gap <= 8 * self.tolerance:
                        return Relation(match, cuts, names, of, factor), own
                    # Another order is far off. What is only a little off has other elements.
                    if gap > _REORDERED:
                        loose = loose or Relation(match, None, names, of, factor)
        return loose, own

    def _ways(
        self, array: Array, on: Devices, own: Moments, paired: Sequence[Sketch], extreme: str | None
    ) -> list[tuple[tuple[int, ...], str]]:
        """The axes that might hold parts, the likeliest first."""
        varying = [k for k in range(on.rank) if array.shape[k] > 1]
        subsets = [s for n in range(len(varying)) for s in itertools.combinations(varying, n + 1)]
        ways = [(each, extreme) for each in subsets] if extreme else []
        # However they are cut or summed, the total is the same. That spares most of the sums.
        if not paired or any(self._has_total(own, each.moments) for each in paired):
            ways += [(each, "sum") for each in subsets]
        sizes = {each.moments.size for each in paired}
        return sorted([((), "sum"), *ways], key=lambda w: own.size // on.count(w[0]) not in sizes)

    def _has_total(self, own: Moments, theirs: Moments) -> bool:
        gaps = np.abs(own.total - self._floats * theirs.total)
        return bool(gaps.min() <= 4 * self.tolerance * (own.squares**0.5 + abs(own.total)))

    def factor(self, ours: Moments, theirs: Moments) -> Fraction | None:
        """By which the same elements are scaled, if they are the same. They may be repeated."""
        if not ours.squares or not theirs.squares:
            return None if ours.squares or theirs.squares else _ONE
        for repeats in {1: None, ours.size / theirs.size: None}:
            if abs(ours.breadth / (repeats * theirs.breadth) - 1) > 2 * self.tolerance:
                continue
            ratio = ours.absolute / (repeats * theirs.absolute)
            nearest = int(np.abs(self._floats / ratio - 1).argmin())
            factor = self._floats[nearest]
            gap = abs(ours.total - factor * repeats * theirs.total)
            room = self.tolerance * ((max(repeats, 1) * ours.squares) ** 0.5 + abs(ours.total))
            if abs(factor / ratio - 1) <= self.tolerance and gap <= room:
                return self._factors[nearest]
        return None

    def _nearest_cuts(
        self, array: Array, on: Devices, seen: Moments, match: Sketch, factor: Fraction
    ) -> tuple[dict[Hashable, int], float]:
        """The way to join the parts that comes nearest to the match, and its relative error."""
        if seen.is_constant and match.moments.is_constant:
            return {}, 0.0
        local = array.shape[on.rank :]
        varying = [k for k in range(on.rank) if array.shape[k] > 1]
        if not varying and seen.size == match.moments.size:
            arrangements: Iterable[list[list[int]]] = [[]]
        elif len(local) == len(match.shape):
            arrangements = _arrangements(on, varying, local, match.shape)
        else:
            arrangements = []
        norm = float(factor) * match.moments.squares**0.5
        best: tuple[dict[Hashable, int], float] = {}, math.inf
        for arrangement in itertools.islice(arrangements, _MAX_ARRANGEMENTS):
            whole = array
            for dimension, axes in enumerate(arrangement):
                whole = on.gather(whole, axes, dimension)
            gap = abs(projection(whole) - float(factor) * match.projection) / norm
            if gap < best[1]:
                best = {on.names[k]: d for d, axes in enumerate(arrangement) for k in axes}, gap
            if gap <= 8 * self.tolerance:
                break
        return best


_REDUCTIONS: dict[str, Callable[..., Array]] = {"sum": np.sum, "maximum": np.max, "minimum": np.min}


def _arrangements(
    on: Devices, varying: list[int], local: Sequence[int], whole: Sequence[int]
) -> Iterator[list[list[int]]]:
    """Each way to give the dimensions axes, in order, so that the parts fill the whole.

    Every varying axis must be used. One that does not vary may be, as for a broadcast value.
    """

    def choices(dimension: int, free: list[int]) -> Iterator[list[list[int]]]:
        if dimension == len(local):
            if not set(free) & set(varying):
                yield []
            return
        for count in range(len(free) + 1):
            for axes in itertools.permutations(free, count):
                if local[dimension] * on.count(axes) == whole[dimension]:
                    rest = [k for k in free if k not in axes]
                    yield from ([list(axes), *each] for each in choices(dimension + 1, rest))
            if local[dimension] * 2**count >= whole[dimension]:
                return

    if math.prod(local):
        yield from choices(0, [*varying, *(k for k in range(on.rank) if k not in varying)])
