"""A report as one HTML file, which needs no network and runs no script."""

import itertools
import linecache
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import jinja2

from xlaops._diagnostics import source_text, units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.report import time_line, totals
from xlaops._inspect.report.report import Phase, Report

#: A longer file is shown only round the lines that cost something.
WHOLE_FILE_LINES, CONTEXT_LINES = 150, 3
SHOWN_BUFFERS, SHOWN_COLLECTIVES = 10, 200
#: A layer, or a line of a longer file, with less of the time and of the memory is left out.
MIN_SHARE = 0.001
#: A layer with this share of the time is open from the start.
OPEN_SHARE = 0.15
#: Against a limit so many times the peak, the chart would be flat.
FAR_LIMIT = 4


@dataclass
class Line:
    """A line of the user's code, and what it costs in all passes."""

    path: str
    number: int
    flops: int = 0
    compute_seconds: float = 0.0
    traffic_bytes: int = 0
    traffic_seconds: float = 0.0
    bytes_at_peak: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).rstrip()

    @property
    def seconds(self) -> float:
        return self.compute_seconds + self.traffic_seconds


@dataclass(frozen=True)
class Listing:
    """The part of a file that is shown, in stretches of consecutive lines."""

    name: str
    stretches: list[list[Line]]
    is_readable: bool


@dataclass(frozen=True)
class Bar:
    """The seconds of compute, or of the traffic along some axes, in each pass."""

    name: str
    parts: dict[Phase, float]

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def environment() -> jinja2.Environment:
    """Returns the templates, with the filters that every page uses."""
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(
        size=units.size,
        duration=units.duration,
        flops=units.flops,
        counted=units.counted,
        label=source_text.label,
        axes=totals.axes_name,
        percent=totals.percent,
        percent_of=lambda part, whole: f"{100 * part / (whole or 1):.2f}%",
    )
    return made


def render(report: Report, title: str, gate_outcome: str | None = None) -> str:
    noted = _noted_lines(report)
    by_file = totals.grouped(noted.values(), lambda line: line.path)
    paths = sorted(by_file, key=lambda path: -sum(line.seconds for line in by_file[path]))

    def anchor(path: str, number: int) -> str:
        return f"file{paths.index(path)}-{number}"

    def link(source: str | None) -> str | None:
        if isinstance(source, Location) and (source.path, source.line) in noted:
            return f"#{anchor(source.path, source.line)}"
        return None

    templates = environment()
    templates.filters["link"] = link
    peak, limit = report.memory.total, report.memory.limit or 0
    return templates.get_template("page.html").render(
        report=report,
        title=title,
        gate_outcome=gate_outcome,
        totals=totals,
        anchor=anchor,
        lanes=time_line.lanes(report.schedule),
        end=time_line.end(report.schedule),
        ticks=time_line.ticks(time_line.end(report.schedule)),
        is_shown=lambda layer: _matters(report, layer.seconds, layer.bytes_at_peak),
        open_seconds=OPEN_SHARE * (report.seconds or 0.0),
        chart_top=1.12 * (peak if limit > FAR_LIMIT * peak else max(peak, limit)),
        bars=list(_bars(report)),
        listings=[_listing(path, by_file[path]) for path in paths],
        longest_line=max((line.seconds for line in noted.values()), default=0),
        shown_buffers=SHOWN_BUFFERS,
        shown_collectives=SHOWN_COLLECTIVES,
    )


def _noted_lines(report: Report) -> dict[tuple[str, int], Line]:
    noted: dict[tuple[str, int], Line] = {}

    def line(source: str | None) -> Line:
        if not isinstance(source, Location):
            return Line("", 0)
        return noted.setdefault((source.path, source.line), Line(source.path, source.line))

    for cost in report.costs:
        at = line(cost.source)
        at.flops += cost.flops
        at.traffic_bytes += cost.traffic_bytes
        at.compute_seconds += cost.compute_seconds
        at.traffic_seconds += cost.traffic_seconds
    for buffer in report.buffers:
        line(buffer.source).bytes_at_peak += buffer.bytes
    noted = {
        (path, number): at
        for (path, number), at in noted.items()
        if _is_short(path) or _matters(report, at.seconds, at.bytes_at_peak)
    }
    for finding in report.findings:
        line(finding.source).findings.append(finding)
    for unseen in report.unseen:
        line(unseen.source)
    return noted


def _matters(report: Report, seconds: float, size: int) -> bool:
    return seconds > MIN_SHARE * (report.seconds or 0.0) or size > MIN_SHARE * report.memory.total


def _is_short(path: str) -> bool:
    return len(linecache.getlines(path)) <= WHOLE_FILE_LINES


def _listing(path: str, noted: Sequence[Line]) -> Listing:
    length, known = len(linecache.getlines(path)), {line.number: line for line in noted}
    reach = length if _is_short(path) else CONTEXT_LINES
    near = {n for k in known for n in range(max(k - reach, 1), min(k + reach, length) + 1)}
    runs = itertools.groupby(enumerate(sorted({*near, *known})), lambda pair: pair[1] - pair[0])
    stretches = [[known.get(n) or Line(path, n) for _, n in run] for _, run in runs]
    return Listing(source_text.short_path(path), stretches, is_readable=length > 0)


def _bars(report: Report) -> Iterator[Bar]:
    compute = dict.fromkeys(totals.PHASES, 0.0)
    for cost in report.costs:
        compute[cost.phase] += cost.compute_seconds
    yield Bar("compute", compute)
    if by_phase := totals.grouped(totals.host_copies(report), lambda span: span.phase):
        seconds = {phase: sum(span.seconds for span in spans) for phase, spans in by_phase.items()}
        yield Bar("to and from the host", seconds)
    for traffic in totals.traffic_by_axes(report):
        yield Bar(
            traffic.axes_name, {phase: traffic.during(phase).seconds for phase in totals.PHASES}
        )
