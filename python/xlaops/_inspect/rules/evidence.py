"""What the rules look at, and what they agree is too small to mention."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xlaops._diagnostics import units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate import costs
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.lowered import Parameter
from xlaops._inspect.partitioner.summary import Summary, Transfer
from xlaops._inspect.report.report import Collective, Report

MIN_BYTES = 128 << 10
#: Of the step's time, or of its traffic where there is no time.
MIN_SHARE_OF_STEP = 0.01
MIN_SHARE_OF_MEMORY = 0.1


class Evidence(NamedTuple):
    report: Report
    summary: Summary
    lines: Lines
    #: One for each of `summary.arguments`.
    parameters: Sequence[Parameter]

    def collectives_by_line(
        self, is_wanted: Callable[[Transfer], bool]
    ) -> dict[Location | None, list[Collective]]:
        """Each line's, largest first."""
        found = defaultdict(list)
        for each, transfer in zip(self.report.collectives, self.summary.transfers, strict=True):
            if is_wanted(transfer):
                found[each.source].append(each)
        return {line: sorted(own, key=lambda c: -sent([c])) for line, own in found.items()}

    def is_much_traffic(self, traffic: Sequence[Collective]) -> bool:
        if sent(traffic) < MIN_BYTES:
            return False
        # However long the rest takes, a loop of unknown length may take longer.
        if any(each.count is None for each in traffic):
            return True
        if self.report.seconds is None:
            return sent(traffic) >= MIN_SHARE_OF_STEP * sent(self.report.collectives)
        return costs.seconds(traffic) >= MIN_SHARE_OF_STEP * self.report.seconds

    def is_much_memory(self, size: int) -> bool:
        return size >= max(MIN_BYTES, MIN_SHARE_OF_MEMORY * self.report.memory.total)


def sent(traffic: Sequence[Collective]) -> int:
    return sum(each.bytes * costs.runs(each) for each in traffic)


def price(traffic: Sequence[Collective]) -> str:
    """As in `4.0 MiB and an estimated 90 us a call`."""
    is_timed = traffic[0].seconds is not None
    time = f" and an estimated {units.duration(costs.seconds(traffic))}" if is_timed else ""
    is_endless = any(each.count is None for each in traffic)
    return f"{units.size(sent(traffic))}{time} {'a step' if is_endless else 'a call'}"


def along(axes: Sequence[str]) -> str:
    return " and ".join(map(repr, axes))


def some(names: Sequence[str]) -> str:
    """The first two of a list, and how many more it has."""
    more = f" and {len(names) - 2} more" if len(names) > 2 else ""
    return (", " if more else " and ").join(names[:2]) + more
