"""Changes the drawn arguments so that they reach what the last run did not.

An integer is moved across the value at which a comparison flips, which the run's records tell. That
gives lengths past the first shard, padding labels, and a step count that takes a branch. Floats are
scaled up and down, which reaches clips.
"""

import math
from collections.abc import Hashable, Iterator, Mapping

import jax.numpy as jnp
import numpy as np

from xlaops._compare.run.arguments import Arguments, Inputs, uneven_share
from xlaops._compare.run.coverage import Coverage, Gap
from xlaops._compare.run.programs import Array
from xlaops._compare.run.sites import Site

_FLOAT_SCALES = (16.0, 1 / 16)
#: The share of an array's elements that are moved, such as the labels that become padding.
_SHARE = 0.3


class Steering:
    def __init__(self, inputs: Inputs, coverage: Coverage, first: Arguments) -> None:
        self._inputs, self._coverage, self._first = inputs, coverage, first
        self._tried: set[Hashable] = set()
        self._scales = iter(_FLOAT_SCALES)

    def after(self, last: Arguments, records: Mapping[Site, Array]) -> Arguments | None:
        """Returns the arguments to try next, or None if there is nothing more to try."""
        gaps, changes = list(self._coverage.gaps()), dict[int, Array]()
        for gap in gaps:
            for test, way, record in self._flips(gap, records):
                for position in sorted(test.slopes.keys() & self._inputs.drawn)[:1]:
                    key = test.key, way, gap.shards[-1]
                    if position not in changes and key not in self._tried:
                        self._tried.add(key)
                        changes[position] = self._moved(
                            last.sharded[position], position, test, way, record, gap
                        )
        if changes:
            return last.replacing(changes)
        needs_floats = any(not test.slopes for gap in gaps for test in gap.site.tests or [gap.site])
        drawn = {position: self._first.sharded[position] for position in self._inputs.drawn}
        floats = {k: x for k, x in drawn.items() if x.dtype.kind in "fc"}
        if needs_floats and floats and (scale := next(self._scales, None)):
            return last.replacing({k: np.asarray(x * scale) for k, x in floats.items()})
        return None

    def _flips(self, gap: Gap, records: Mapping[Site, Array]) -> Iterator[tuple[Site, int, Array]]:
        """Yields the tests behind the gap, each with a way to send it and with its record."""
        for test in gap.site, *gap.site.tests:
            if (rows := records.get(test)) is None:
                continue
            is_one_shard = not gap.is_everywhere and test.shards == gap.site.shards
            record = rows[gap.shards[-1]] if is_one_shard else rows.max(0)
            ways = [gap.way] if test is gap.site else range(len(test.ways))
            if np.isfinite(record[-2:]).all():
                yield from ((test, way, record) for way in ways if is_one_shard or record[way] <= 0)

    def _moved(
        self, old: Array, position: int, test: Site, way: int, record: Array, gap: Gap
    ) -> Array:
        random = self._inputs.generator(position, len(self._tried))
        # The operands differ by `slope * argument + offset`, for a range of offsets.
        slope = test.slopes[position]
        scaled = slope * old.astype(np.float64)
        offsets = record[-2] - scaled.max(), -record[-1] - scaled.min()
        low, high = sorted(-offset / slope for offset in offsets)
        new: Array
        if has_one_threshold := high - low < 1:
            nearest = (round(low) + step for step in (0, 1, -1, *range(2, len(test.ways))))
            value = next((x for x in nearest if test.ways[way].is_taken(slope * (x - low), 0)), 0)
            # A step count of 0 or less is not what a remainder is there for.
            new = np.array((value - 1) % test.period + 1 if test.period else value)
        else:
            # Positions are compared with it. One element gets the middle, and others the ends.
            places = random.random(old.size)
            places[random.permutation(old.size)[:3]] = (0.5, 1.0, 1e-9)[: old.size]
            start = max(low, 0) if gap.is_everywhere or old.size == 1 else 0
            new = np.ceil(start + places * (high + 1 - start)).reshape(old.shape)
        # Only a value that the program itself looks for, such as -100, may be no valid index.
        if not (has_one_threshold and gap.is_everywhere):
            new = np.clip(new, 0, (self._inputs.usage[position].limit or math.inf) - 1)
        if has_one_threshold:
            is_moved = uneven_share(random, old.shape, _SHARE).reshape(-1)
            is_moved[-1] |= not is_moved.any()
            new = np.where(is_moved.reshape(old.shape), new, old.astype(np.int64))
        if old.dtype != bool:
            new = np.clip(new, jnp.iinfo(old.dtype).min, jnp.iinfo(old.dtype).max)
        return np.asarray(new).astype(old.dtype)
