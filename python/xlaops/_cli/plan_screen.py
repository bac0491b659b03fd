"""What `xlaops plan` prints."""

from collections.abc import Sequence

from xlaops._cli.screen import FIT_COLOURS, Screen
from xlaops._diagnostics import source_text, units
from xlaops._inspect.plan.outcomes import Rejection
from xlaops._inspect.plan.planning import Plan
from xlaops._inspect.plan.settings import described
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report

_HEADINGS = ">utilization", ">time", ">compute", ">exposed traffic", ">memory", ">warnings"


def show(plan: Plan, where: str, winner: str | None) -> None:
    screen = Screen()
    skipped = [rejection for rejection in plan.rejected if rejection.skipped]
    tried = f", of {len(plan.settings) - len(skipped) - plan.untried} tried"
    if skipped:
        tried += f" and {len(skipped)} skipped"
    if plan.untried:
        tried += f"; interrupted with {plan.untried} to go"
    if plan.usable:
        setting, best = plan.usable[0]
        name = described(setting.mesh, setting.options)
        screen.line("Best on ", where, ": ", (name, f"bold {FIT_COLOURS[best.fits]}"), tried)
        screen.line()
        rows = ([plan.name(setting), *_figures(report)] for setting, report in plan.usable)
        screen.table(("setting" if best.options else "mesh", *_HEADINGS), rows)
        screen.line()
        screen.line((_footnote([report for _, report in plan.usable]), "dim"))
    else:
        screen.line((f"No setting will do on {where}", "bold red"), tried)
    _list(screen, "Rejected", plan, [found for found in plan.rejected if not found.skipped])
    _list(screen, "Skipped (--all tries them)", plan, skipped)
    if winner:
        screen.line()
        screen.line(("The best", "bold"))
        # The screen would wrap it, and then it could not be pasted.
        print(f"  {source_text.printable(winner)}")


def _list(screen: Screen, heading: str, plan: Plan, rejections: Sequence[Rejection]) -> None:
    """Settings of one mesh that fail for one reason share a line."""
    if rejections:
        screen.line()
        screen.line((heading, "bold"))
    alike = totals.grouped(rejections, lambda found: (*found.mesh.values(), found.explanation))
    for first, *others in alike.values():
        more = f" and {len(others)} more" if others else ""
        screen.detail(
            f"{plan.name(first)}{more}: {first.explanation.removeprefix('skipped, since ')}"
        )


def _figures(report: Report) -> list[str]:
    exposed = (report.traffic_seconds or 0.0) - (report.hidden_seconds or 0.0)
    times = (
        units.duration(max(time or 0.0, 0.0))
        for time in (report.seconds, report.compute_seconds, exposed)
    )
    memory = units.size(report.memory.total)
    memory = memory if report.fits else f"? {memory}"
    return [totals.percent(report.utilization or 0.0), *times, memory, str(len(report.findings))]


def _footnote(usable: Sequence[Report]) -> str:
    best = usable[0]
    notes = [f"Estimates for one call on one device of {units.size(best.memory.limit or 0)}."]
    if any(report.fits is None for report in usable):
        notes.append("? is too near that limit to tell.")
    if places := sorted({source_text.label(gap.source) for gap in best.unseen if gap.source}):
        notes.append(f"`xlaops inspect` says what they leave out at {', '.join(places[:3])}.")
    return " ".join(notes)
