"""Runs the search over a program's settings, and ranks the results."""

from collections.abc import Sequence
from dataclasses import replace

from xlaops._diagnostics import progress
from xlaops._inspect.plan import workers
from xlaops._inspect.plan.outcomes import Rejection, rejection_of
from xlaops._inspect.plan.settings import Setting, described
from xlaops._inspect.report.report import Report
from xlaops._native import num_threads, refusal
from xlaops._program.topologies import is_count

SHOWN_REASONS = 5


class Ranking(tuple[Report, ...]):
    """The report of each setting that builds: those that fit first, and among them the best."""

    #: Why each setting fails that crashes, does not fit, has an error or was skipped.
    rejected: tuple[Rejection, ...] = ()


class Plan:
    """The results of a search, whether it ran to its end or not."""

    def __init__(self, ledger: workers.Ledger) -> None:
        known = {**ledger.search.skipped(), **ledger.outcomes}
        outcomes = [
            (s, replace(known[s], options=s.options)) for s in ledger.settings if s in known
        ]
        reports = [(setting, found) for setting, found in outcomes if isinstance(found, Report)]
        #: Each setting that builds with its report, the best first.
        self.ranked = sorted(reports, key=lambda pair: _rank(pair[1]))
        verdicts = [rejection_of(*pair) for pair in self.ranked]
        #: Those of them that may be launched.
        self.usable = [pair for pair, bad in zip(self.ranked, verdicts, strict=True) if not bad]
        unbuilt = [found for _, found in outcomes if isinstance(found, Rejection)]
        self.rejected = (*filter(None, verdicts), *sorted(unbuilt, key=lambda r: r.skipped))
        self.settings = ledger.settings
        #: How many settings Ctrl-C left without an outcome.
        self.untried = len(ledger.settings) - len(outcomes)

        first = self.settings[0].mesh
        self._varying = [k for k in first if any(s.mesh[k] != first[k] for s in self.settings)]

    def name(self, setting: Setting | Rejection) -> str:
        """Leaves out the axes that never change, since real trainers name a dozen."""
        mesh = {axis: setting.mesh[axis] for axis in self._varying}
        return described(mesh, setting.options) or described(setting.mesh, {})

    @property
    def ranking(self) -> Ranking:
        ranking = Ranking(report for _, report in self.ranked)
        ranking.rejected = self.rejected
        return ranking


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been found until then."""

    def __init__(self, so_far: Plan) -> None:
        super().__init__()
        self.so_far = so_far


def plan(
    attempts: workers.Attempts, settings: Sequence[Setting], *, jobs: int | None, skips: bool
) -> Plan:
    """Raises the program's first error if no setting builds."""
    if jobs is not None and not is_count(jobs):
        message = f"jobs must be a positive integer, got {repr(jobs)[:60]}"
        raise refusal("tpu.plan", "jobs", message)
    with progress.shown("settings", len(settings)) as bar:
        ledger = workers.Ledger(settings, bar, skips=skips)
        try:
            workers.work_through(ledger, attempts, min(jobs or num_threads(), len(settings)) - 1)
        except KeyboardInterrupt:
            raise Interrupted(Plan(ledger)) from None
    found = Plan(ledger)
    if not found.ranked and attempts.first_error:
        attempts.first_error.add_note(_nothing_builds(found.rejected))
        raise attempts.first_error
    return found


def _rank(report: Report) -> tuple[float, ...]:
    has_error = any(finding.severity == "error" for finding in report.findings)
    # Options may change how much work a step does, and then its time says little.
    waste = -(report.utilization or 0.0) if report.options else 0.0
    return report.fits is False, has_error, not report.fits, waste, report.seconds or 0.0


def _nothing_builds(unbuilt: Sequence[Rejection]) -> str:
    first, *others = (rejection for rejection in unbuilt if not rejection.skipped)
    differing = {other.reason: other for other in others if other.reason != first.reason}
    heading = (
        f"xlaops: no setting builds, of {1 + len(others)} tried. "
        f"That was {described(first.mesh, first.options)}"
    )
    return "\n  ".join([heading, *map(str, list(differing.values())[:SHOWN_REASONS])])
