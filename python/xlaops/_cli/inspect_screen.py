"""The one screen that `xlaops inspect` prints. The page and the JSON have what is cut from it."""

from argparse import Namespace
from collections.abc import Sequence

from xlaops._cli import reporting
from xlaops._cli.screen import FIT_COLOURS, Screen
from xlaops._diagnostics import source_text, units
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Report
from xlaops._inspect.report.totals import Traffic

SHOWN_BUFFERS, SHOWN_AXES, SHOWN_LINES, SHOWN_UNSEEN = 3, 4, 6, 4
MAX_NAME = 60


def show(report: Report, options: Namespace, gate_outcome: str | None) -> None:
    screen = Screen()
    verdict = totals.VERDICTS[report.fits], f"bold {FIT_COLOURS[report.fits]}"
    screen.line(verdict, f" on {totals.setting(report.topology, report.slices, report.mesh)}")
    if report.step:
        called = source_text.label(report.step.source)
        earlier = "" if report.step.fits_before else "; a call before it runs short of memory"
        screen.detail(f"the step is {report.step.name}, called at {called}{earlier}")
    _memory(screen, report)
    _time(screen, report)
    _traffic(screen, report)
    _unseen(screen, report)
    screen.line()
    reporting.print_findings(report.findings, options)
    screen.line(reporting.tally(report.findings, report.accepted))
    if gate_outcome:
        screen.line((gate_outcome, "bold"))


def _memory(screen: Screen, report: Report) -> None:
    memory = report.memory
    gauge = screen.gauge(memory.total / (memory.limit or 1), FIT_COLOURS[report.fits])
    screen.line()
    screen.line(
        ("Memory", "bold"), f", an estimate: {totals.memory_need(report)} a device  ", *gauge
    )
    parts = ", ".join(f"{name} {units.size(count)}" for name, count in totals.memory_parts(report))
    screen.detail(f"{parts or 'none'}; give or take {units.size(memory.margin)}")
    rows = [
        (
            _end_of(source_text.label(buffer.source)),
            _end_of(f"{copies} x " * (copies > 1) + buffer.shape),
            units.size(buffer.bytes * copies),
        )
        for buffer, copies in totals.alike_buffers(report)[:SHOWN_BUFFERS]
    ]
    if rows:
        screen.table(("largest at the peak", "shape", ">bytes"), rows)


def _time(screen: Screen, report: Report) -> None:
    screen.line()
    work = units.flops(report.flops)
    if report.seconds is None:
        screen.line(("Time", "bold"), f": no estimate for this chip; {work} a device")
        return
    total, compute, traffic = (
        units.duration(each or 0.0)
        for each in (report.seconds, report.compute_seconds, report.traffic_seconds)
    )
    parts = f"{compute} of compute ({work}) + {traffic} of traffic"
    screen.line(("Time", "bold"), f", an estimate: {total} a call = {parts}")


def _traffic(screen: Screen, report: Report) -> None:
    if not report.collectives:
        screen.detail("no collectives")
        return
    is_timed = report.seconds is not None
    costs = (">runs", ">bytes", *[">time"] * is_timed)

    def cost(traffic: Traffic) -> Sequence[str]:
        time = units.duration(traffic.seconds)
        return traffic.count, units.size(traffic.bytes), *[time] * is_timed

    def of_axes(traffic: Traffic) -> Sequence[str]:
        kinds = ", ".join(sorted({each.kind for each in traffic.collectives}))
        return traffic.axes_name, kinds, *cost(traffic)

    def of_line(traffic: Traffic) -> Sequence[str]:
        first = traffic.first
        where = _end_of(source_text.label(first.source))
        return where, first.kind, totals.axes_name(first.axes), *cost(traffic)

    for headings, groups, shown, row in (
        (("by axis", "collectives"), totals.traffic_by_axes(report), SHOWN_AXES, of_axes),
        (("by line", "collective", "axes"), totals.traffic_by_line(report), SHOWN_LINES, of_line),
    ):
        rows = list(map(row, groups[:shown]))
        if rest := [each for group in groups[shown:] for each in group.collectives]:
            blanks = [""] * (len(headings) - 1)
            rows.append((f"{len(groups) - shown} more", *blanks, *cost(Traffic(rest))))
        screen.line()
        screen.table((*headings, *costs), rows)


def _unseen(screen: Screen, report: Report) -> None:
    if not report.unseen:
        return
    screen.line()
    screen.line(("Not seen", "bold"))
    for message, alike in totals.grouped(report.unseen, lambda each: each.message).items():
        places = [source_text.label(each.source) for each in alike if each.source]
        more = f" and {len(places) - SHOWN_UNSEEN} more" * (len(places) > SHOWN_UNSEEN)
        where = f"{', '.join(places[:SHOWN_UNSEEN])}{more}: " if places else ""
        screen.detail(f"{where}{message}", "dim")


def _end_of(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"...{name[3 - MAX_NAME :]}"
