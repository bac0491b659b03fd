"""What the rules look at, and what they agree is too small to mention."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlaops._diagnostics import source_text, units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate.schedule import Slot
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.lines import Lines
from xlaops._inspect.lowering import Program
from xlaops._inspect.partitioner.summary import Argument, Summary, Transfer
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Collective, Report
from xlaops._program.tracing import TracedStep

MIN_BYTES = 128 << 10
#: Less than this is lost in the time that it takes to launch a program.
MIN_SECONDS = 1e-4
MIN_SHARE_OF_STEP = 0.01
MIN_SHARE_OF_MEMORY = 0.1
#: Above this share of a chip, memory is worth saving even at the price of more traffic.
MUCH_OF_A_CHIP = 0.25
#: The primitives for which XLA adds no collective of its own, since they are one.
_COLLECTIVE = re.compile(r"all_gather\w*|(ragged_)?all_to_all|p(permute|broadcast|send|recv)")


class Replicas(NamedTuple):
    """The devices that hold the same array, or compute the same product."""

    copies: int
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Blamed:
    """Some collectives that one line causes, the largest first."""

    source: Location | None
    #: As in ` (called from train.py:7)`, where `source` alone would not tell which use is meant.
    context: str
    transfers: Sequence[Transfer]
    traffic: totals.Traffic
    #: The part of their time that no compute hides.
    exposed_seconds: float

    @property
    def largest(self) -> Collective:
        return self.traffic.first

    @property
    def is_in_unknown_loop(self) -> bool:
        return any(collective.count is None for collective in self.traffic.collectives)

    @property
    def price(self) -> str:
        """As in `4.0 MiB and an estimated 90 us a call`."""
        size, time = units.size(self.traffic.bytes), units.duration(self.traffic.seconds)
        return f"{size} and an estimated {time} {'a step' if self.is_in_unknown_loop else 'a call'}"


@dataclass(frozen=True)
class Evidence:
    report: Report
    summary: Summary
    lines: Lines
    timing: Timing
    slots: Sequence[Slot]
    program: Program

    @property
    def step(self) -> TracedStep | None:
        """None for a program that came lowered."""
        return self.program.step

    @property
    def definition(self) -> Location | None:
        """The line for a finding that has none of its own."""
        return self.step.definition if self.step else None

    @property
    def seconds(self) -> float:
        return self.report.seconds or 0.0

    @property
    def limit(self) -> int:
        return self.report.memory.limit or 0

    def traffic_by_line(self, is_wanted: Callable[[Transfer], bool]) -> Iterator[Blamed]:
        """Groups the wanted collectives by the constraint or reshape behind them, or their line."""
        transfers, lines = self.summary.transfers, self.lines
        exposed = defaultdict[int | None, float](float)
        for slot in self.slots:
            if slot.step.kind == "collective":
                exposed[slot.step.call] += slot.seconds - slot.hidden
        wanted = [k for k, transfer in enumerate(transfers) if is_wanted(transfer)]
        wanted.sort(key=lambda k: -totals.Traffic([self.report.collectives[k]]).bytes)

        def cause(k: int) -> int:
            return (transfers[k].cause or transfers[k].place)[0]

        for source, own in totals.grouped(wanted, lambda k: lines.source(cause(k))).items():
            traffic = totals.Traffic([self.report.collectives[k] for k in own])
            context = self.called_from(cause(own[0]))
            if traffic.first.source not in (source, None):
                context += f" (XLA does it at {source_text.label(traffic.first.source)})"
            seconds = sum(exposed[k] for k in own)
            yield Blamed(source, context, [transfers[k] for k in own], traffic, seconds)

    def called_from(self, origin: int) -> str:
        caller = self.lines.helper_call(origin)
        return f" (called from {source_text.label(caller)})" if caller else ""

    def is_explicit(self, transfer: Transfer) -> bool:
        """Tells whether the program asks for this reshard by a collective of its own."""
        return bool(_COLLECTIVE.fullmatch(self.lines.primitive(transfer.place[0])))

    def blamed_primitive(self, transfer: Transfer) -> str:
        return self.lines.primitive((transfer.cause or transfer.place)[0])

    def line_of(self, argument: Argument) -> Location | None:
        """Returns the line that updates an argument, or else the first that reads it."""
        if argument.updated_by is None:
            return self.lines.of_buffer(argument.place[0])
        return self.lines.of_result(argument.updated_by)

    def replicas(self, groups: int | None) -> Replicas:
        """Counts within one slice, since each slice is meant to have a copy of the state."""
        if groups is None:
            return Replicas(1, ())
        route = self.timing.routes[groups].in_one_slice
        return Replicas(max(map(len, route.rows)), route.axes)

    def is_much_traffic(self, blamed: Blamed) -> bool:
        # However long the rest takes, a loop of unknown length may take longer.
        is_slow = blamed.traffic.seconds >= MIN_SHARE_OF_STEP * self.seconds
        return blamed.traffic.bytes >= MIN_BYTES and (is_slow or blamed.is_in_unknown_loop)

    def is_much_memory(self, size: int) -> bool:
        return size >= max(MIN_BYTES, MIN_SHARE_OF_MEMORY * self.report.memory.total)

    def of_the_step(self, seconds: float) -> str:
        """As in `1.2 ms (14% of the step)`."""
        return f"{units.duration(seconds)} ({seconds / self.seconds:.0%} of the step)"


def along(axes: Sequence[str]) -> str:
    return " and ".join(map(repr, axes))


def some(names: Sequence[str]) -> str:
    """Lists the first two names, and counts the others."""
    if len(names) > 2:
        return f"{names[0]}, {names[1]} and {len(names) - 2} more"
    return " and ".join(names)
