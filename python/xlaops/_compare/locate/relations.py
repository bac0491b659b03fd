"""Works out how the devices' values combine into a value of the reference.

Along each mesh axis they are replicated, or sharded along a dimension, or partial results of a sum,
a maximum or a minimum. The whole may be scaled by a product of axis sizes, and may be reordered.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

import numpy as np

from xlaops._compare.locate.fingerprints import Fingerprint, Moments, moments, projection
from xlaops._jaxpr.device_arrays import Array, Devices

Reduction = Literal["sum", "maximum", "minimum"]
#: Given the moments of a combined value, returns the values of the reference that may have them.
LookUp = Callable[[Moments], Iterable[Fingerprint]]

_MAX_LAYOUTS = 24
_ONE = Fraction(1)
_REDUCE: dict[str, Callable[..., Array]] = {"sum": np.sum, "maximum": np.max, "minimum": np.min}


@dataclass(frozen=True, slots=True)
class Relation:
    match: Fingerprint | None
    #: The dimension that each axis shards, major axes first. None if the elements are reordered.
    sharded_dims: Mapping[Hashable, int] | None = field(default_factory=dict)
    #: The axes along which the devices hold partial results of `reduction`.
    partial_axes: tuple[Hashable, ...] = ()
    reduction: Reduction = "sum"
    #: The devices' combined value over the reference's.
    factor: Fraction = _ONE
    #: Whether the work is spread over the steps of a loop, as in a ring or a pipeline.
    is_staged: bool = False


def subsets_of_varying_axes(array: Array, devices: Devices) -> list[tuple[int, ...]]:
    """Returns those that are not empty, the smallest first."""
    varying = [k for k in range(devices.rank) if array.shape[k] > 1]
    return [s for n in range(len(varying)) for s in itertools.combinations(varying, n + 1)]


class RelationFinder:
    def __init__(self, sizes: Mapping[Hashable, int], tolerance: float) -> None:
        """`sizes` has the manual axes. `tolerance` is relative, and applies to the moments."""
        self.sizes, self.tolerance = sizes, tolerance
        factors = {_ONE}
        for size in sizes.values():
            factors = {f * Fraction(size) ** power for f in factors for power in (-1, 0, 1)}
        # A sum that is taken twice, and the square of a wrong gradient, give squared factors.
        self._factors = sorted(factors | {factor**2 for factor in factors})
        self._floats = np.array(self._factors, float)

    def find(
        self,
        array: Array,
        sums: Moments,
        devices: Devices,
        likely: Sequence[Fingerprint],
        look_up: LookUp,
        extreme: Reduction | None,
    ) -> Relation | None:
        """Tries the `likely` matches first. `extreme` says if it may be a maximum or a minimum."""
        reordered = None
        for axes, reduction in self._reductions(array, sums, devices, likely, extreme):
            whole = _REDUCE[reduction](array, axis=axes, keepdims=True) if axes else array
            combined = moments(whole) if axes else sums
            names = tuple(devices.names[k] for k in axes)
            for k, match in enumerate(itertools.chain(likely, look_up(combined))):
                factor = self.factor(combined, match.moments)
                # Among many scalars, some are bound to be a multiple of another.
                is_credible = k < len(likely) or combined.is_distinctive
                if factor and (is_credible or factor in (1, devices.count(axes))):
                    dims, error = self._best_layout(whole, combined, devices, match, factor)
                    if error <= 8 * self.tolerance:
                        return Relation(match, dims, names, reduction, factor)
                    # Another order is far off. A value that is slightly off has other elements.
                    if error > min(0.01, 1e4 * self.tolerance):
                        reordered = reordered or Relation(match, None, names, reduction, factor)
        return reordered

    def _reductions(
        self,
        array: Array,
        sums: Moments,
        devices: Devices,
        likely: Sequence[Fingerprint],
        extreme: Reduction | None,
    ) -> list[tuple[tuple[int, ...], Reduction]]:
        """Lists the ways to reduce over devices, first those that give a likely match's size."""
        subsets = subsets_of_varying_axes(array, devices)
        ways: list[tuple[tuple[int, ...], Reduction]] = [((), "sum")]
        ways += [(axes, extreme) for axes in subsets] if extreme else []
        # Summing over devices leaves the total as it is, so the total rules most matches out.
        if not likely or any(self._has_total(sums, match.moments) for match in likely):
            ways += [(axes, "sum") for axes in subsets]
        sizes = {match.moments.size for match in likely}
        return sorted(ways, key=lambda way: sums.size // devices.count(way[0]) not in sizes)

    def _has_total(self, sharded: Moments, reference: Moments) -> bool:
        gaps = np.abs(sharded.total - self._floats * reference.total)
        return bool(gaps.min() <= 4 * self.tolerance * (sharded.squares**0.5 + abs(sharded.total)))

    def factor(self, sharded: Moments, reference: Moments) -> Fraction | None:
        """Returns the scale of `sharded` if it has the reference's elements, maybe repeated."""
        if not sharded.squares or not reference.squares:
            return None if sharded.squares or reference.squares else _ONE
        for repeats in dict.fromkeys((1, sharded.size / reference.size)):
            if abs(sharded.breadth / (repeats * reference.breadth) - 1) > 2 * self.tolerance:
                continue
            ratio = sharded.absolute / (repeats * reference.absolute)
            nearest = int(np.abs(self._floats / ratio - 1).argmin())
            factor = self._floats[nearest]
            gap = abs(sharded.total - factor * repeats * reference.total)
            scale = (max(repeats, 1) * sharded.squares) ** 0.5 + abs(sharded.total)
            if abs(factor / ratio - 1) <= self.tolerance and gap <= self.tolerance * scale:
                return self._factors[nearest]
        return None

    def _best_layout(
        self, array: Array, sums: Moments, devices: Devices, match: Fingerprint, factor: Fraction
    ) -> tuple[dict[Hashable, int], float]:
        """Finds the sharded dimensions that best reproduce the match, and their relative error."""
        if sums.is_constant and match.moments.is_constant:
            return {}, 0.0
        local = array.shape[devices.rank :]
        varying = [k for k in range(devices.rank) if array.shape[k] > 1]
        layouts: Iterable[list[list[int]]] = []
        if not varying and sums.size == match.moments.size:
            layouts = [[]]
        elif len(local) == len(match.shape):
            layouts = _layouts(devices, varying, local, match.shape)
        norm = float(factor) * match.moments.squares**0.5
        best: tuple[dict[Hashable, int], float] = {}, math.inf
        for layout in itertools.islice(layouts, _MAX_LAYOUTS):
            whole = array
            for dimension, axes in enumerate(layout):
                whole = devices.gather(whole, axes, dimension)
            error = abs(projection(whole) - float(factor) * match.projection) / norm
            if error < best[1]:
                best = {devices.names[k]: d for d, axes in enumerate(layout) for k in axes}, error
            if error <= 8 * self.tolerance:
                break
        return best


def _layouts(
    devices: Devices, varying: list[int], local: Sequence[int], whole: Sequence[int]
) -> Iterator[list[list[int]]]:
    """Yields each assignment of ordered axes to dimensions by which the shards fill the whole.

    Every varying axis must be used. Any other may be, since a broadcast value has equal shards.
    """

    def choices(dimension: int, free: list[int]) -> Iterator[list[list[int]]]:
        if dimension == len(local):
            if not set(free) & set(varying):
                yield []
            return
        for count in range(len(free) + 1):
            for axes in itertools.permutations(free, count):
                if local[dimension] * devices.count(axes) == whole[dimension]:
                    rest = [k for k in free if k not in axes]
                    yield from ([list(axes), *later] for later in choices(dimension + 1, rest))
            if local[dimension] * 2**count >= whole[dimension]:
                return

    if math.prod(local):
        yield from choices(0, [*varying, *(k for k in range(devices.rank) if k not in varying)])
