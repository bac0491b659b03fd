"""Judges what a change costs against a saved report: time, bytes on the wire and memory.

Time and memory are estimates, and a better estimator must not fail anybody's gate. So they are
compared as they are only if the same estimator made both. Otherwise the gate compares what the
program itself decides: the flops of its products, its arguments and results, and its buffers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.report import saved
from xlaops._inspect.report.matching import Key, Match, change, growth, matched, past
from xlaops._inspect.report.report import Buffer, Report
from xlaops._inspect.report.saved import Saved, SavedBuffer
from xlaops._inspect.report.traffic_gate import Traffic

BUFFER_KEYS: Sequence[Key] = (
    lambda row: (row.shape, row.code),
    lambda row: row.shape,
    lambda row: row.code,
)


def regressions(report: Report, before: Saved, tolerance: float) -> list[Finding]:
    """`tolerance` is the share by which each figure may grow."""
    traffic = Traffic(report, before)
    return [
        *traffic.regressions(tolerance),
        *_more_memory(report, before, traffic, tolerance),
        *_more_time(report, before, tolerance),
    ]


def changes(report: Report, before: Saved) -> str:
    """Returns sentences such as `time +3.1%, traffic unchanged, memory -0.4%.`"""
    traffic = Traffic(report, before)
    sent = f"traffic {change(*traffic.now_and_before, units.size)}"
    total = _comparable_memory(report, before, traffic)
    memory = f"memory {change(total, before.memory.total, units.size)}"
    if _has_same_estimator(before):
        time = change(saved.nanoseconds(report.seconds), before.nanoseconds or 0, _duration)
        return f"time {time}, {sent}, {memory}."
    advice = "Another version of xlaops saved it, so time is not compared; save it again for that."
    if before.product_flops is None:
        return f"{sent}, {memory}. {advice}"
    flops = change(report.product_flops, before.product_flops, units.flops)
    return f"flops of products {flops}, {sent}, {memory}. {advice}"


def _has_same_estimator(before: Saved) -> bool:
    return before.estimator == saved.estimator()


def _more_time(report: Report, before: Saved, tolerance: float) -> Iterator[Finding]:
    if _has_same_estimator(before):
        now, was = saved.nanoseconds(report.seconds), before.nanoseconds or 0
        message = f"the estimate of time grew {past(now, was, tolerance, _duration)}"
    elif before.product_flops is not None:
        now, was = report.product_flops, before.product_flops
        growing = past(now, was, tolerance, units.flops)
        message = f"the flops of products, with each pass of a higher precision, grew {growing}"
    else:
        return
    if now <= was * (1 + tolerance):
        return
    old = Counter({line.code: line.nanoseconds for line in before.lines or ()})
    rows, source = saved.line_rows(report), None
    if most := max(rows, key=lambda line: line.nanoseconds - old[line.code], default=None):
        source = rows[most]
        message += f". This line grew most, and takes {_duration(most.nanoseconds)}"
    yield Finding("more_time", "error", message, source)


def _more_memory(
    report: Report, before: Saved, traffic: Traffic, tolerance: float
) -> Iterator[Finding]:
    now, was = _comparable_memory(report, before, traffic), before.memory.total
    if now > was * (1 + tolerance):
        message = f"the estimate of memory grew {past(now, was, tolerance, units.size)}"
    elif now > was and before.fits and not report.fits and _has_same_estimator(before):
        message = (
            f"the estimate of memory grew {growth(now, was, units.size)}, and may no longer fit"
        )
    else:
        return

    def added(match: Match[SavedBuffer]) -> int:
        return match.now.bytes * match.now.copies - sum(old.bytes for old in match.before)

    rows, source = saved.buffer_rows(_comparable_buffers(report, before)), None
    if most := max(matched(rows, before.buffers, BUFFER_KEYS), key=added, default=None):
        buffer = rows[most.now]
        source = buffer.source if isinstance(buffer.source, Location) else None
        where = " made here" if source else f" of {buffer.source}" if buffer.source else ""
        message += f". At the peak, the {buffer.shape}{where} adds most, {units.size(added(most))}"
    yield Finding("more_memory", "error", message, source or _line_at_peak(report))


def _comparable_memory(report: Report, before: Saved, traffic: Traffic) -> int:
    """Returns the report's total, as the estimator of the saved report would have put it."""
    if _has_same_estimator(before):
        return report.memory.total
    buffers, prefetched = _comparable_buffers(report, before), before.memory.prefetched or 0
    fixed = sum(buffer.bytes for buffer in buffers if buffer.kind != "temporary")
    temporaries = [buffer for buffer in buffers if buffer.kind == "temporary"]
    rows = {(row.shape, row.code) for row in before.buffers}
    # An estimator may add a second buffer for a collective's result, or for state that is updated.
    shapes = {row.shape for row in before.collectives}
    shapes |= {buffer.shape for buffer in buffers if buffer.kind == "argument"}
    unknown = sum(
        row.bytes * row.copies
        for row in saved.buffer_rows(temporaries)
        if (row.shape, row.code) not in rows and row.shape not in shapes
    )
    counted = sum(buffer.bytes for buffer in temporaries)
    if traffic.is_same and before.product_flops in (None, report.product_flops):
        # The program does the same work. So if more of the known arrays are alive at once, it is
        # the estimator that has changed.
        counted = min(counted, before.memory.temporaries - prefetched + unknown)
    return fixed + counted + prefetched


def _comparable_buffers(report: Report, before: Saved) -> Sequence[Buffer]:
    """Leaves out what is prefetched, which is the estimator's guess, and what was never counted."""
    if _has_same_estimator(before):
        return report.buffers
    left_out = ("prefetched", "kept") if before.version == 1 else ("prefetched",)
    return [buffer for buffer in report.buffers if buffer.kind not in left_out]


def _line_at_peak(report: Report) -> Location | None:
    placed = [moment for moment in report.timeline if moment.source]
    return max(placed, key=lambda moment: moment.bytes).source if placed else None


def _duration(nanoseconds: int) -> str:
    return units.duration(nanoseconds / 1e9)
