"""Chooses which setting to inspect next, and which the results so far rule out.

A setting is skipped only on the evidence of another on the same mesh:

- one that does not fit, if each option in which they differ has always added memory;
- one that is well behind the best, if each such option has always lowered the utilization;
- crashes, if nothing builds on the mesh and one error has come with every value of every option.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from xlaops._diagnostics import units
from xlaops._inspect.plan.outcomes import Outcome, Rejection, rejection_of
from xlaops._inspect.plan.settings import Setting, described
from xlaops._inspect.plan.trends import Trend
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report

#: A trend may come from other meshes, so it rules out nothing this near the best.
NEAR_THE_BEST = 0.95


class Search:
    """What is known after some outcomes. A new one is made after each."""

    def __init__(
        self, settings: Sequence[Setting], outcomes: Mapping[Setting, Outcome], *, skips: bool
    ) -> None:
        self._outcomes, self._skips = outcomes, skips
        self._meshes = totals.grouped(settings, lambda s: tuple(s.mesh.values())).values()
        self._reports = {s: found for s, found in outcomes.items() if isinstance(found, Report)}
        self._values = _values(next(iter(self._meshes)))
        self._memory = Trend(self._reports, _least_memory, self._values, extrapolates=True)
        # Utilization often peaks in the middle of a range, so only what was seen counts.
        self._slowness = Trend(
            self._reports, lambda report: -_utilization(report), self._values, extrapolates=False
        )
        sure = (r for s, r in self._reports.items() if r.fits and not rejection_of(s, r))
        self._best = max(map(_utilization, sure), default=0.0)

    def skipped(self) -> dict[Setting, Rejection]:
        return {s: why for group in self._meshes for s, why in self._ruled_out(group)}

    def next(self, running: Collection[Setting]) -> Setting | None:
        """Prefers a mesh on which nothing is running, since that result may rule others out."""
        for group in sorted(self._meshes, key=lambda group: any(s in running for s in group)):
            left = [s for s in group if s not in self._outcomes and s not in running]
            ruled_out = dict(self._ruled_out(group)) if left else {}
            if left := [setting for setting in left if setting not in ruled_out]:
                return self._most_telling(group, left) if self._skips else left[0]
        return None

    def _most_telling(self, group: Sequence[Setting], left: Sequence[Setting]) -> Setting:
        built = [setting for setting in group if setting in self._reports]
        crashed = [s for s in group if s in self._outcomes and s not in self._reports]
        if crashed and not built:
            tried = _choices_in(crashed)
            return max(left, key=lambda setting: len(_choices_in([setting]) - tried))

        def worth(setting: Setting) -> tuple[int, ...]:
            slower = sum(self._slowness.rises(setting, other) for other in left)
            larger = sum(self._memory.rises(setting, other) for other in left)
            if not built:
                # If even the fastest setting of a mesh is behind, one run rules out the whole mesh.
                return (slower,)
            is_new = any(self._slowness.would_learn(known, setting) for known in built)
            return is_new, min(slower, larger), slower + larger

        return max(left, key=worth)

    def _ruled_out(self, group: Sequence[Setting]) -> Iterator[tuple[Setting, Rejection]]:
        known = {setting: self._outcomes[setting] for setting in group if setting in self._outcomes}
        if not self._skips or not known:
            return
        crash = self._crash_of_mesh(known)
        for setting in group:
            if setting not in known and (reason := crash or self._reason(setting, known)):
                text, source = reason
                yield (
                    setting,
                    Rejection(
                        setting.mesh, f"skipped, since {text}", source, setting.options, True
                    ),
                )

    def _reason(
        self, setting: Setting, known: Mapping[Setting, Outcome]
    ) -> tuple[str, None] | None:
        for other, report in known.items():
            if not isinstance(report, Report):
                continue
            if _least_memory(report) > (report.memory.limit or 0) and self._memory.rises(
                other, setting
            ):
                need = units.size(report.memory.total)
                return (
                    f"it takes no less memory than {described({}, other.options)}, at {need}",
                    None,
                )
            if _utilization(report) < NEAR_THE_BEST * self._best and self._slowness.rises(
                other, setting
            ):
                share = totals.percent(_utilization(report))
                return f"it is no faster than {described({}, other.options)}, at {share}", None
        return None

    def _crash_of_mesh(self, known: Mapping[Setting, Outcome]) -> tuple[str, str | None] | None:
        crashes = {s: found for s, found in known.items() if isinstance(found, Rejection)}
        alike = totals.grouped(crashes, lambda s: (crashes[s].reason, crashes[s].source))
        for (reason, source), settings in alike.items() if len(crashes) == len(known) else ():
            if len(_choices_in(settings)) == sum(map(len, self._values)):
                return f"the mesh fails with every value of every option: {reason}", source
        return None


def _values(settings: Sequence[Setting]) -> list[list[Any]]:
    """Recovers each option's list of values from the settings of one mesh."""
    return [
        list({setting.choices[k]: setting.options[name] for setting in settings}.values())
        for k, name in enumerate(settings[0].options)
    ]


def _choices_in(settings: Sequence[Setting]) -> set[tuple[int, int]]:
    return {choice for setting in settings for choice in enumerate(setting.choices)}


def _least_memory(report: Report) -> int:
    return report.memory.total - report.memory.margin_below


def _utilization(report: Report) -> float:
    return report.utilization or 0.0
