"""A report's headline and sums, which the screen, the page, the gate and `plan` share.

The command imports this before the user's file has set the environment, so it loads no JAX.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from xlaops._diagnostics import units

if TYPE_CHECKING:
    from xlaops._inspect.report.report import Buffer, Collective, Phase, Report, Span

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

PHASES: tuple[Phase, ...] = ("forward", "recomputed", "backward")
VERDICTS = {True: "Fits", None: "Too near the limit to tell", False: "Does not fit"}


@dataclass(frozen=True)
class Traffic:
    """Some collectives, taken together. One in a loop of unknown length counts once."""

    collectives: Sequence[Collective]

    @property
    def first(self) -> Collective:
        return self.collectives[0]

    @property
    def bytes(self) -> int:
        return sum(collective.bytes * collective.runs for collective in self.collectives)

    @property
    def seconds(self) -> float:
        return sum((collective.seconds or 0.0) * collective.runs for collective in self.collectives)

    @property
    def axes_name(self) -> str:
        """For collectives that have their axes in common."""
        is_between = any(collective.seconds_between_slices for collective in self.collectives)
        name = axes_name(self.first.axes)
        return f"{name} (between slices)" if is_between else name

    @property
    def count(self) -> str:
        is_open = any(collective.count is None for collective in self.collectives)
        runs = sum(collective.runs for collective in self.collectives)
        return f"{runs}+" if is_open else str(runs)

    @property
    def phases(self) -> list[Phase]:
        return [phase for phase in PHASES if self.during(phase).collectives]

    def during(self, phase: Phase) -> Traffic:
        return Traffic([collective for collective in self.collectives if collective.phase == phase])


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def traffic_by(report: Report, key: Callable[[Collective], Hashable]) -> list[Traffic]:
    """Groups the collectives by a key, the slowest group first."""
    groups = map(Traffic, grouped(report.collectives, key).values())
    return sorted(groups, key=lambda traffic: (traffic.seconds, traffic.bytes), reverse=True)


def traffic_by_axes(report: Report) -> list[Traffic]:
    return traffic_by(report, lambda collective: collective.axes)


def traffic_by_line(report: Report) -> list[Traffic]:
    return traffic_by(
        report, lambda collective: (collective.source, collective.kind, collective.axes)
    )


def host_copies(report: Report) -> list[Span]:
    """Returns the copies to and from the host's memory, which are traffic but no collectives."""
    return [span for span in report.schedule if span.lane == "host"]


def alike_buffers(report: Report) -> list[tuple[Buffer, int]]:
    """Each buffer at the peak and how many there are of it, the most bytes first."""
    alike = [(buffer, len(all_)) for buffer, all_ in grouped(report.buffers, lambda b: b).items()]
    return sorted(alike, key=lambda pair: pair[0].bytes * pair[1], reverse=True)


def axes_name(axes: Sequence[str]) -> str:
    return "+".join(map(str, axes)) or "(none)"


def slice_name(topology: str, slices: int) -> str:
    return f"{slices} slices of {topology}" if slices > 1 else topology


def setting(topology: str, slices: int, mesh: dict[str, int]) -> str:
    return f"{slice_name(topology, slices)}, {units.mesh(mesh)}"


def headline(report: Report) -> str:
    """Returns what follows the verdict: where the program runs, and how well it uses the chips."""
    long_axes = units.mesh({name: size for name, size in report.mesh.items() if size > 1})
    where = ", ".join(filter(None, [slice_name(report.topology, report.slices), long_axes]))
    if not report.flops:
        return f"on {where}"
    return f"on {where}, at an estimated {percent(report.utilization or 0.0)} utilization"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def memory_need(report: Report) -> str:
    """`41.2 GiB of 95.7 GiB`."""
    return f"{units.size(report.memory.total)} of {units.size(report.memory.limit or 0)}"


def memory_parts(report: Report) -> list[tuple[str, int]]:
    """They add up to the total, since a result that reuses an argument is left out."""
    memory = report.memory
    fresh = memory.total - memory.arguments - memory.temporaries - memory.kept
    parts = ("arguments", memory.arguments), ("temporaries", memory.temporaries), ("results", fresh)
    kept = "kept beside the step", memory.kept
    return [(name, count) for name, count in (*parts, kept) if count > 0]
