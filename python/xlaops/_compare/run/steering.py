"""Changes the drawn arguments so that they reach what the last run did not.

An integer is moved across the value at which a comparison flips, which the run's records tell. That
gives lengths past the first shard, padding labels, and a step count that takes a branch. Floats are
scaled up and down, which reaches clips.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping

import jax.numpy as jnp
import numpy as np

from xlaops._compare.run.arguments import Arguments, Inputs
from xlaops._compare.run.coverage import Coverage
from xlaops._compare.run.programs import Array
from xlaops._compare.run.sites import Kind, Site

_FLOAT_SCALES = (16.0, 1 / 16)
#: The share of an array's elements that are moved, such as the labels that become padding.
_SHARE = 0.3
#: Where in a range of thresholds a scalar lies on each try. They spread over up to eight shards.
_PLACES = (0.95, 0.3, 0.7, 0.55, 0.2, 0.8, 0.45, 0.05)


class Steering:
    def __init__(self, inputs: Inputs, coverage: Coverage, first: Arguments) -> None:
        self._inputs, self._coverage, self._first = inputs, coverage, first
        self._tries: Counter[Hashable] = Counter()
        self._scales = iter(_FLOAT_SCALES)

    def after(self, last: Arguments, records: Mapping[Site, Array]) -> Arguments | None:
        """Returns the arguments to try next, or None if there is nothing more to try."""
        gaps = list(self._coverage.gaps())
        # A fault in a shard's offset does not show while the first shard alone takes a branch.
        branches = [site for site in records if site.kind is Kind.BRANCH and site.shards > 1]
        changes: dict[int, Array] = {}
        for site in (*(gap.site for gap in gaps), *branches):
            for test in (site, *site.tests):
                movable = test.slopes.keys() & self._inputs.drawn - changes.keys()
                for position in sorted(movable)[:1]:
                    moved = self._moved(last.sharded[position], position, test, records.get(test))
                    if moved is not None:
                        changes[position] = moved
        if changes:
            return last.replacing(changes)
        needs_floats = any(not test.slopes for gap in gaps for test in gap.site.tests or [gap.site])
        drawn = {position: self._first.sharded[position] for position in self._inputs.drawn}
        floats = {k: x for k, x in drawn.items() if x.dtype.kind in "fc"}
        if needs_floats and floats and (scale := next(self._scales, None)):
            return last.replacing({k: np.asarray(x * scale) for k, x in floats.items()})
        return None

    def _moved(self, old: Array, position: int, site: Site, record: Array | None) -> Array | None:
        if record is None or not np.isfinite(extremes := record[:, -2:].max(0)).all():
            return None
        # The difference of the operands is `slope * argument + offset`, for a range of offsets.
        slope, values = site.slopes[position], old.astype(np.float64) * site.slopes[position]
        offsets = extremes[0] - values.max(), -extremes[1] - values.min()
        low, high = sorted(-offset / slope for offset in offsets)
        for number, way in enumerate(site.ways):
            missed, key = self._coverage.shards_without(site, number), (site.key, number)
            has_one_threshold = high - low < 1
            allowed = missed == site.shards if has_one_threshold else len(_PLACES) * bool(missed)
            if self._tries[key] >= allowed:
                continue
            self._tries[key] += 1
            random = self._inputs.generator(position, self._tries.total())
            if not has_one_threshold:
                highest = min(high + 1, (self._inputs.usage[position].limit or math.inf) - 1)
                place = _PLACES[self._tries[key] - 1]
                return _fitted(_spread(random, old.shape, max(low, 0), highest, place), old)
            nearest = (round(low) + step for step in (0, 1, -1, *range(2, len(site.ways))))
            value = next((x for x in nearest if way.is_taken(slope * (x - low), 0)), None)
            if value is not None:
                # A step count of 0 or less is not what a remainder is there for.
                value = (value - 1) % site.period + 1 if site.period else value
                is_moved = random.random(old.shape) < _SHARE
                is_moved |= np.arange(old.size).reshape(old.shape) == random.integers(old.size)
                return _fitted(np.where(is_moved, value, old.astype(np.int64)), old)
        return None


def _spread(
    random: np.random.Generator, shape: tuple[int, ...], low: float, high: float, place: float
) -> Array:
    """Draws from above `low` up to `high`. An array gets both ends too. No length is left at 0."""
    places = random.random(size := math.prod(shape))
    places[random.permutation(size)[:3]] = (place, 1.0, 1e-9)[:size]
    return np.ceil(low + places * (high - low)).reshape(shape)


def _fitted(values: Array, old: Array) -> Array:
    if old.dtype != bool:
        values = np.clip(values, jnp.iinfo(old.dtype).min, jnp.iinfo(old.dtype).max)
    return np.asarray(values).astype(old.dtype)
