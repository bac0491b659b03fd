"""Sorts a program's time and traffic by collective, line, kernel and moment, for its report."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Literal

from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate.network import BETWEEN_SLICES
from xlaops._inspect.estimate.schedule import Slot
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Step, Transfer
from xlaops._inspect.report.report import Collective, Cost, Kernel, Phase, Span
from xlaops._inspect.report.totals import grouped

MAX_SPANS = 2048


def collectives(timing: Timing, lines: Lines) -> list[Collective]:
    """Returns one for each of the summary's `transfers`."""

    def described(transfer: Transfer) -> Collective:
        route, (frame, phase) = timing.routes[transfer.groups], transfer.place
        time = route.time(transfer.kind, transfer.moved_bytes)
        return Collective(
            kind=transfer.kind,
            groups=route.rows,
            shape=transfer.shape,
            bytes=transfer.bytes,
            axes=route.axes,
            count=transfer.runs,
            count_per_step=transfer.known_runs if transfer.runs is None else 1,
            source=lines.source(frame),
            stack=lines.callers(frame),
            phase=phase,
            seconds=sum(time),
            seconds_between_slices=time.between_slices,
        )

    return list(map(described, timing.summary.transfers))


def by_line(slots: Sequence[Slot], lines: Lines, traffic: Sequence[Collective]) -> tuple[Cost, ...]:
    """Returns the cost of each line in each pass, dearest first."""
    scheduled = grouped(slots, lambda slot: _line(slot, lines))
    sent = grouped(traffic, lambda collective: (collective.source, collective.phase))

    def cost(line: tuple[Location | None, Phase]) -> Cost:
        own = scheduled.get(line, [])
        return Cost(
            *line,
            flops=sum(slot.task.flops * slot.runs for slot in own),
            traffic_bytes=sum(
                collective.bytes * collective.runs for collective in sent.get(line, [])
            ),
            compute_seconds=sum((slot.seconds for slot in own if not slot.is_transfer), 0.0),
            traffic_seconds=sum((slot.seconds for slot in own if slot.is_transfer), 0.0),
            hidden_seconds=sum((slot.hidden for slot in own), 0.0),
        )

    return tuple(sorted(map(cost, scheduled | sent), key=_dearness, reverse=True))


def utilization(slots: Sequence[Slot], timing: Timing, seconds: float) -> float:
    first_runs = (slot for slot in slots if slot.step.place[1] != "recomputed")
    useful = sum(
        slot.task.flops * slot.runs / timing.summary.copies(slot.step) for slot in first_runs
    )
    return useful / (timing.speeds.flops * seconds) if useful else 0.0


def product_flops(slots: Sequence[Slot]) -> int:
    products = ((slot.step.product, slot.runs) for slot in slots)
    return sum(product.flops * product.passes * runs for product, runs in products if product)


def kernels(slots: Sequence[Slot], timing: Timing, lines: Lines) -> tuple[Kernel, ...]:
    calls = (slot for slot in slots if slot.step.kind == "kernel")
    alike = grouped(calls, lambda slot: (slot.step.call, _line(slot, lines)))
    found = [
        Kernel(
            timing.kernels[call].name,
            *line,
            count=sum(slot.runs for slot in own),
            flops=own[0].task.flops,
            seconds=own[0].task.seconds,
            vmem_bytes=timing.kernels[call].vmem_bytes,
            vmem_limit=timing.summary.kernels[call].vmem_limit,
            vmem_capacity=timing.speeds.vmem_bytes,
        )
        for (call, line), own in alike.items()
    ]
    return tuple(sorted(found, key=lambda kernel: -kernel.seconds * kernel.count))


def spans(
    slots: Sequence[Slot], timing: Timing, lines: Lines, layers: Mapping[int, tuple[str, ...]]
) -> tuple[Span, ...]:
    """`layers` has the names of the layers round each origin."""

    def span(slot: Slot) -> Span:
        step, (source, phase) = slot.step, _line(slot, lines)
        return Span(
            start=slot.start,
            seconds=slot.seconds,
            hidden_seconds=slot.hidden,
            lane=_lane(slot),
            name=_name(step, timing),
            count=slot.runs,
            source=source,
            phase=phase,
            layer=layers.get(step.place[0], ()),
        )

    longest = heapq.nlargest(MAX_SPANS, slots, key=lambda slot: slot.seconds)
    return tuple(
        span(slot) for slot in sorted(longest, key=lambda slot: slot.start) if slot.seconds
    )


def _lane(slot: Slot) -> Literal["compute", "links", "between slices", "host"]:
    if BETWEEN_SLICES in slot.task.lanes:
        return "between slices"
    if slot.step.kind == "collective":
        return "links"
    return "host" if slot.is_transfer else "compute"


def _name(step: Step, timing: Timing) -> str:
    if step.kind == "kernel":
        return timing.kernels[step.call].name
    if step.kind == "collective":
        transfer = timing.summary.transfers[step.call]
        return f"{transfer.kind} {transfer.shape}"
    return step.name.replace("custom-call", step.kind) if "to-" in step.kind else step.name


def _line(slot: Slot, lines: Lines) -> tuple[Location | None, Phase]:
    frame, phase = slot.step.place
    return lines.source(frame), phase


def _dearness(cost: Cost) -> tuple[float, int, int]:
    return cost.compute_seconds + cost.traffic_seconds, cost.traffic_bytes, cost.flops
