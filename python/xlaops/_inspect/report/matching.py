"""Pairs the rows of a report with those of a saved one, and words how a figure has changed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from xlaops._inspect.report import totals
from xlaops._inspect.report.saved import SavedBuffer, SavedCollective

Row = TypeVar("Row", SavedCollective, SavedBuffer)
Key = Callable[[Any], Hashable]
Unit = Callable[[int], str]


@dataclass(frozen=True)
class Match(Generic[Row]):
    """A row of the new report, and for each of its copies that was there before, the old row."""

    now: Row
    before: list[Row]


def matched(now: Iterable[Row], before: Sequence[Row], keys: Sequence[Key]) -> list[Match[Row]]:
    """Tries each of the `keys` in turn on the rows that are still without a partner."""
    matches, left = [Match(row, []) for row in now], Counter[Row]()
    for row in before:
        left[row] += row.copies
    for key in keys:
        candidates = totals.grouped(+left, key)
        for match in matches:
            for old in candidates.get(key(match.now), ()):
                taken = min(match.now.copies - len(match.before), left[old])
                match.before.extend([old] * taken)
                left[old] -= taken
    return matches


def growth(now: int, was: int, unit: Unit) -> str:
    return f"from {unit(was)} to {unit(now)}"


def past(now: int, was: int, tolerance: float, unit: Unit) -> str:
    return f"{growth(now, was, unit)} ({change(now, was, unit)}, with {tolerance * 100:g}% allowed)"


def change(now: int, was: int, unit: Unit) -> str:
    if now == was:
        return "unchanged"
    return f"{now / was - 1:+.1%}" if was else f"+{unit(now)}"
