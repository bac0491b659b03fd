"""The one screen that `xlaops inspect` prints. The page and the JSON have what is cut from it."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from xlaops._cli import reporting
from xlaops._cli.screen import FIT_COLOURS, Screen
from xlaops._diagnostics import source_text, units
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Layer, Report
from xlaops._inspect.report.totals import Traffic

SHOWN_BUFFERS, SHOWN_AXES, SHOWN_LINES, SHOWN_LAYERS, SHOWN_UNSEEN = 3, 4, 4, 10, 4
#: A layer with less of the time and less of the memory is left to the page.
MIN_LAYER_SHARE = 0.03
MAX_NAME = 60


def show(report: Report, options: Namespace, gate_outcome: str | None) -> None:
    screen = Screen()
    verdict = totals.VERDICTS[report.fits], f"bold {FIT_COLOURS[report.fits]}"
    screen.line(verdict, f" {totals.headline(report)}")
    if report.step:
        called = source_text.label(report.step.source)
        earlier = "" if report.step.fits_before else "; a call before it runs short of memory"
        screen.detail(f"the step is {report.step.name}, called at {called}{earlier}")
    _memory(screen, report)
    _time(screen, report)
    _traffic(screen, report)
    _layers(screen, report)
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
    screen.detail(f"{parts or 'none'}; a real run may need {units.size(memory.margin)} more")
    if memory.excess:
        screen.detail(f"shed {units.size(memory.excess)} to fit with that margin")
    rows = [
        (
            _end_of(source_text.label(buffer.source)),
            _end_of(f"{copies} x {buffer.shape}" if copies > 1 else buffer.shape),
            units.size(buffer.bytes * copies),
        )
        for buffer, copies in totals.alike_buffers(report)[:SHOWN_BUFFERS]
    ]
    if rows:
        screen.table(("largest at the peak", "shape", ">bytes"), rows)


def _time(screen: Screen, report: Report) -> None:
    total, compute, traffic, hidden = (
        units.duration(seconds or 0.0)
        for seconds in (
            *(report.seconds, report.compute_seconds),
            *(report.traffic_seconds, report.hidden_seconds),
        )
    )
    parts = f"{compute} of compute ({units.flops(report.flops)}) + {traffic} of traffic"
    if report.hidden_seconds:
        parts += f" - {hidden} hidden"
    screen.line()
    screen.line(("Time", "bold"), f", an estimate: {total} a call = {parts}")
    if seconds := sum(span.seconds for span in totals.host_copies(report)):
        screen.detail(f"{units.duration(seconds)} of the traffic is to and from the host")


def _traffic(screen: Screen, report: Report) -> None:
    if not report.collectives:
        screen.detail("no collectives")
        return

    def cost(traffic: Traffic) -> Sequence[str]:
        return traffic.count, units.size(traffic.bytes), units.duration(traffic.seconds)

    def of_axes(traffic: Traffic) -> Sequence[str]:
        kinds = ", ".join(sorted({collective.kind for collective in traffic.collectives}))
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
        if rest := [collective for group in groups[shown:] for collective in group.collectives]:
            blanks = [""] * (len(headings) - 1)
            rows.append((f"{len(groups) - shown} more", *blanks, *cost(Traffic(rest))))
        screen.line()
        screen.table((*headings, ">runs", ">bytes", ">time"), rows)


def _layers(screen: Screen, report: Report) -> None:
    """Shows the layers with the largest shares of time or memory, each below its parent."""

    def share(layer: Layer) -> float:
        # The arguments take no time, and have their line under "Memory".
        memory = layer.bytes_at_peak / (report.memory.total or 1) if layer.seconds else 0.0
        return max(layer.seconds / (report.seconds or 1), memory)

    def rows(layers: Sequence[Layer], depth: int = 0) -> Iterator[tuple[int, Layer]]:
        for layer in layers:
            if share(layer) >= MIN_LAYER_SHARE:
                yield depth, layer
                # The parts of a layer with one line, or one that matters, would repeat its figures.
                if sum(share(child) >= MIN_LAYER_SHARE for child in layer.children) > 1 or any(
                    child.children for child in layer.children
                ):
                    yield from rows(layer.children, depth + 1)

    def cells(depth: int, layer: Layer) -> Sequence[str]:
        return (
            "  " * depth + _end_of(layer.name),
            _end_of(source_text.label(layer.source)) if layer.source and layer.children else "",
            totals.percent(layer.seconds / (report.seconds or 1)),
            *map(units.duration, (layer.compute_seconds, layer.traffic_seconds)),
            units.size(layer.bytes_at_peak),
        )

    # A parent's share is at least its child's, and the sort is stable, so no parent is dropped.
    every = list(rows(report.layers))
    largest = sorted(range(len(every)), key=lambda k: -share(every[k][1]))[:SHOWN_LAYERS]
    if largest:
        screen.line()
        headings = "by layer", "called at", ">of step", ">compute", ">traffic", ">at peak"
        screen.table(headings, [cells(*every[k]) for k in sorted(largest)])


def _unseen(screen: Screen, report: Report) -> None:
    if not report.unseen:
        return
    screen.line()
    screen.line(("Not seen", "bold"))
    for message, alike in totals.grouped(report.unseen, lambda gap: gap.message).items():
        places = [source_text.label(gap.source) for gap in alike if gap.source]
        more = f" and {len(places) - SHOWN_UNSEEN} more" if len(places) > SHOWN_UNSEEN else ""
        where = f"{', '.join(places[:SHOWN_UNSEEN])}{more}: " if places else ""
        screen.detail(f"{where}{message}", "dim")


def _end_of(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"...{name[3 - MAX_NAME :]}"
