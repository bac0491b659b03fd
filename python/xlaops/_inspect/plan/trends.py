"""Learns from the settings inspected so far which way each option moves a figure.

Nothing is assumed from an option's name: more tokens take more memory, and more microbatches less.
The evidence is each pair of reports whose settings differ in just that option.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xlaops._inspect.plan.settings import Setting
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report

#: Two positions in an option's list of values.
Pair = tuple[int, int]


class Trend:
    """For each option, the changes of value that have never lowered a figure."""

    def __init__(
        self,
        reports: Mapping[Setting, Report],
        figure: Callable[[Report], float],
        values: Sequence[Sequence[Any]],
        *,
        extrapolates: bool,
    ) -> None:
        """If it `extrapolates`, what holds between some numbers is taken to hold for all."""
        self._rises: list[set[Pair]] = []
        self._compared: list[set[Pair]] = []
        for option, listed in enumerate(values):
            rises, falls = _observed(reports, figure, option)
            if extrapolates and falls and (order := _ascending(listed)):
                upwards = set(itertools.combinations(order, 2))
                for steps in upwards, _reversed(upwards):
                    if steps.isdisjoint(falls):
                        rises |= steps
            self._compared.append((chained := _chained(rises)) | _reversed(chained))
            self._rises.append(chained - falls)

    def rises(self, before: Setting, after: Setting) -> bool:
        """Tells whether the figure is known to be no lower for `after`, on the same mesh."""
        changes = zip(before.choices, after.choices, self._rises, strict=True)
        return all(old == new or (old, new) in rises for old, new, rises in changes)

    def would_learn(self, known: Setting, other: Setting) -> bool:
        """Tells whether the two settings would compare two values for the first time."""
        changes = zip(known.choices, other.choices, self._compared, strict=True)
        return [(old, new) in compared for old, new, compared in changes if old != new] == [False]


def _observed(
    reports: Mapping[Setting, Report], figure: Callable[[Report], float], option: int
) -> tuple[set[Pair], set[Pair]]:
    """Returns the changes that have at some time not lowered the figure, and those that have."""

    def all_else(setting: Setting) -> object:
        return *setting.mesh.values(), *setting.choices[:option], *setting.choices[option + 1 :]

    rises, falls = set[Pair](), set[Pair]()
    for alike in totals.grouped(reports, all_else).values():
        for old, new in itertools.permutations(alike, 2):
            seen = falls if figure(reports[new]) < figure(reports[old]) else rises
            seen.add((old.choices[option], new.choices[option]))
    return rises, falls


def _ascending(values: Sequence[Any]) -> list[int] | None:
    """Sorts the positions of the values, if all are numbers. A script's come as text."""
    try:
        return sorted(range(len(values)), key=lambda position: float(values[position]))
    except (TypeError, ValueError, OverflowError):
        return None


def _reversed(pairs: set[Pair]) -> set[Pair]:
    return {(new, old) for old, new in pairs}


def _chained(pairs: set[Pair]) -> set[Pair]:
    """Returns the transitive closure."""
    pairs = set(pairs)
    for middle in {new for _, new in pairs}:
        starts = [old for old, new in pairs if new == middle]
        pairs |= set(itertools.product(starts, [new for old, new in pairs if old == middle]))
    return pairs
