"""What got worse since a saved report: a new collective, more traffic or more memory."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.report import saved, totals
from xlaops._inspect.report.report import Report
from xlaops._inspect.report.saved import Saved, SavedBuffer, SavedCollective

Row = TypeVar("Row", SavedCollective, SavedBuffer)
Key = Callable[[Any], Hashable]

#: How a row is known again, from the surest way to the least sure. A line may have been edited, or
#: its array may have another size. If both have changed, nothing says that it is the same.
COLLECTIVE_KEYS: Sequence[Key] = (
    lambda row: (row.kind, row.axes, row.shape, row.code, row.phase, row.count),
    lambda row: (row.kind, row.axes, row.shape, row.code),
    lambda row: (row.kind, row.axes, row.shape, row.phase, row.count),
    lambda row: (row.kind, row.axes, row.code, row.phase),
    lambda row: (row.kind, row.axes, row.shape),
    lambda row: (row.kind, row.axes, row.code),
)
BUFFER_KEYS: Sequence[Key] = (
    lambda row: (row.shape, row.code),
    lambda row: row.shape,
    lambda row: row.code,
)


@dataclass(frozen=True)
class Match(Generic[Row]):
    """A row of the new report, and for each of its copies that was there before, the old row."""

    now: Row
    before: list[Row]

    @property
    def new_copies(self) -> int:
        return self.now.copies - len(self.before)


def regressions(report: Report, before: Saved, tolerance: float) -> list[Finding]:
    """`tolerance` is the share by which the traffic of some axes, or the memory, may grow."""
    rows = saved.collective_rows(report)
    matches = _matched(rows, before.collectives, COLLECTIVE_KEYS)
    new = list(_new(matches, before.collectives))
    found = [Finding("new_collective", "error", message, rows[row].source) for row, message in new]
    for row, message in _more_traffic(matches, before.collectives, tolerance):
        # A new collective that is the main cause has been named already.
        if row not in dict(new):
            found.append(Finding("more_traffic", "error", message, rows[row].source))
    return [*found, *_more_memory(report, before, tolerance)]


def changes(report: Report, before: Saved) -> str:
    """`traffic +3.1%, memory unchanged`."""
    traffic = totals.Traffic(report.collectives).bytes, _traffic(before.collectives)
    memory = report.memory.total, before.memory.total
    return f"traffic {_change(*traffic)}, memory {_change(*memory)}"


def _matched(now: Iterable[Row], before: Sequence[Row], keys: Sequence[Key]) -> list[Match[Row]]:
    matches, left = [Match(row, []) for row in now], Counter[Row]()
    for row in before:
        left[row] += row.copies
    for key in keys:
        candidates = totals.grouped(+left, key)
        for match in matches:
            for old in candidates.get(key(match.now), ()):
                taken = min(match.new_copies, left[old])
                match.before.extend([old] * taken)
                left[old] -= taken
    return matches


def _new(
    matches: Sequence[Match[SavedCollective]], before: Sequence[SavedCollective]
) -> Iterator[tuple[SavedCollective, str]]:
    # A loop that was unrolled has more collectives, but runs no more of them.
    more_runs = Counter[Hashable]()
    for sign, rows in (1, [match.now for match in matches]), (-1, before):
        for row in rows:
            more_runs[row.kind, row.axes, row.shape] += sign * row.runs
    for match in matches:
        row = match.now
        if match.new_copies and more_runs[row.kind, row.axes, row.shape] > 0:
            what = f"{row.kind} of {row.shape} over {totals.axes_name(row.axes)}"
            often = _how_often(row.count and row.count * match.new_copies)
            yield row, f"a new {what}, in the {row.phase} pass: {units.size(row.bytes)}, {often}"


def _more_traffic(
    matches: Sequence[Match[SavedCollective]], before: Sequence[SavedCollective], tolerance: float
) -> Iterator[tuple[SavedCollective, str]]:
    """Axes are held to it one by one, so that a slow network's traffic is not lost in a fast's."""

    def bytes_before(match: Match[SavedCollective]) -> int:
        return sum(old.bytes * totals.runs(old.count) for old in match.before)

    old_rows = totals.grouped(before, lambda row: row.axes)
    for axes, group in totals.grouped(matches, lambda match: match.now.axes).items():
        now, was = _traffic(match.now for match in group), _traffic(old_rows.get(axes, ()))
        if now > was * (1 + tolerance):
            most = max(group, key=lambda match: _traffic([match.now]) - bytes_before(match))
            growth = _growth(_traffic([most.now]), bytes_before(most))
            message = (
                f"traffic over {totals.axes_name(axes)} grew {_past(now, was, tolerance)}. "
                f"The {most.now.kind} of {most.now.shape} here grew most, {growth}"
            )
            yield most.now, message
    for match in matches:
        row, counts = match.now, [old.count for old in match.before if old.count is not None]
        if row.count is None and counts:
            what = f"the {row.kind} of {row.shape} over {totals.axes_name(row.axes)}"
            yield row, f"{what} ran {_how_often(counts[0])}, and now runs {_how_often(None)}"


def _more_memory(report: Report, before: Saved, tolerance: float) -> Iterator[Finding]:
    now, was = report.memory.total, before.memory.total
    if now > was * (1 + tolerance):
        message = f"the estimate of memory grew {_past(now, was, tolerance)}"
    elif now > was and before.fits and not report.fits:
        message = f"the estimate of memory grew {_growth(now, was)}, and may no longer fit"
    else:
        return

    def added(match: Match[SavedBuffer]) -> int:
        return match.now.bytes * match.now.copies - sum(old.bytes for old in match.before)

    rows, source = saved.buffer_rows(report), None
    if most := max(_matched(rows, before.buffers, BUFFER_KEYS), key=added, default=None):
        buffer = rows[most.now]
        source = buffer.source if isinstance(buffer.source, Location) else None
        where = " made here" if source else f" of {buffer.source}" if buffer.source else ""
        message += f". At the peak, the {buffer.shape}{where} adds most, {units.size(added(most))}"
    yield Finding("more_memory", "error", message, source or _line_at_peak(report))


def _line_at_peak(report: Report) -> Location | None:
    placed = [moment for moment in report.timeline if moment.source]
    return max(placed, key=lambda moment: moment.bytes).source if placed else None


def _traffic(rows: Iterable[SavedCollective]) -> int:
    return sum(row.bytes * row.runs for row in rows)


def _how_often(count: int | None) -> str:
    if count is None:
        return "in a loop of unknown length"
    return "once a call" if count == 1 else f"{count} times a call"


def _growth(now: int, was: int) -> str:
    return f"from {units.size(was)} to {units.size(now)}"


def _past(now: int, was: int, tolerance: float) -> str:
    return f"{_growth(now, was)} ({_change(now, was)}, with {tolerance * 100:g}% allowed)"


def _change(now: int, was: int) -> str:
    if now == was:
        return "unchanged"
    return f"{now / was - 1:+.1%}" if was else f"+{units.size(now)}"
