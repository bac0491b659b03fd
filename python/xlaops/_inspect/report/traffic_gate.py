"""Judges the bytes that a device sends against a saved report's, and finds the line to blame."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.report import saved, totals
from xlaops._inspect.report.matching import Key, Match, growth, matched, past
from xlaops._inspect.report.report import Report
from xlaops._inspect.report.saved import Saved, SavedCollective

#: How a row is recognized, from the surest way to the least sure. A line may have been edited, or
#: its array may have another size. If both have changed, nothing says that it is the same.
KEYS: Sequence[Key] = (
    lambda row: (row.kind, row.axes, row.shape, row.code, row.phase, row.count),
    lambda row: (row.kind, row.axes, row.shape, row.code),
    lambda row: (row.kind, row.axes, row.shape, row.phase, row.count),
    lambda row: (row.kind, row.axes, row.code, row.phase),
    lambda row: (row.kind, row.axes, row.shape),
    lambda row: (row.kind, row.axes, row.code),
)


class Traffic:
    """A report's collectives beside the saved ones. No estimate goes into their bytes."""

    def __init__(self, report: Report, before: Saved) -> None:
        self._report, self._before = report, before
        self._collectives = saved.collective_rows(report, before.version)
        self._matches = matched(self._collectives, before.collectives, KEYS)

    @property
    def now_and_before(self) -> tuple[int, int]:
        return self._sent(self._collectives), self._sent(self._before.collectives)

    @property
    def is_same(self) -> bool:
        """Tells whether the program has just the same collectives, wherever they are written."""

        def runs(rows: Iterable[SavedCollective]) -> Counter[Hashable]:
            counts = Counter[Hashable]()
            for row in rows:
                counts[row.kind, row.axes, row.shape, row.phase] += row.runs
            return counts

        return runs(self._collectives) == runs(self._before.collectives)

    def regressions(self, tolerance: float) -> Iterator[Finding]:
        """What crosses between slices is also judged alone, since that network is far slower."""
        crossing = [match for match in self._matches if self._crosses(match.now, self._report.mesh)]
        crossed = [row for row in self._before.collectives if self._crosses(row, self._before.axes)]
        for what, matches, old_rows in (
            ("traffic", self._matches, self._before.collectives),
            ("traffic between slices", crossing, crossed),
        ):
            now, was = self._sent(match.now for match in matches), self._sent(old_rows)
            if now > was * (1 + tolerance):
                yield self._blamed(f"{what} grew {past(now, was, tolerance, units.size)}", matches)
                break
        for match in self._matches:
            row, counts = match.now, [old.count for old in match.before if old.count is not None]
            if row.count is None and counts:
                was_run = f"the {_named(row)} ran {_how_often(counts[0])}"
                message = f"{was_run}, and now runs {_how_often(None)}"
                yield Finding("more_traffic", "error", message, self._collectives[row].source)

    def _blamed(self, heading: str, matches: Sequence[Match[SavedCollective]]) -> Finding:
        def before(match: Match[SavedCollective]) -> int:
            return self._sent(replace(old, copies=1) for old in match.before)

        most = max(matches, key=lambda match: self._sent([match.now]) - before(match))
        row, sent = most.now, self._sent([most.now])
        source = self._collectives[row].source
        if most.before:
            change = growth(sent, before(most), units.size)
            message = f"{heading}. The {_named(row)} here grew most, {change}"
            return Finding("more_traffic", "error", message, source)
        message = (
            f"{heading}. A new {_named(row)}, in the {row.phase} pass, adds most: it runs "
            f"{_how_often(row.count and row.runs)}, and sends {units.size(sent)}"
        )
        return Finding("new_collective", "error", message, source)

    def _sent(self, rows: Iterable[SavedCollective]) -> int:
        return sum(row.runs * self._sent_once(row) for row in rows)

    def _sent_once(self, row: SavedCollective) -> int:
        """Counts what one device sends in a ring, from the size of the result."""
        devices = row.group_size or math.prod(self._report.mesh.get(axis, 1) for axis in row.axes)
        others = row.bytes * (devices - 1)
        return {
            "all-gather": others // devices,
            "all-to-all": others // devices,
            "reduce-scatter": others,
            "all-reduce": 2 * others // devices,
        }.get(row.kind, row.bytes)

    def _crosses(self, row: SavedCollective, axes: Iterable[str]) -> bool:
        # The first format did not record it, but there the first axis always spanned the slices.
        if row.between_slices is None:
            return self._report.slices > 1 and next(iter(axes), None) in row.axes
        return row.between_slices


def _named(row: SavedCollective) -> str:
    return f"{row.kind} of {row.shape} over {totals.axes_name(row.axes)}"


def _how_often(count: int | None) -> str:
    if count is None:
        return "in a loop of unknown length"
    return "once a call" if count == 1 else f"{count} times a call"
