"""What a report's figures leave out."""

from typing import Any

from xlaops._inspect.estimate import chips
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Summary
from xlaops._inspect.report.report import Unseen
from xlaops._program.topologies import Topology

#: By the kind of a `Gap`. Those of the first table are said once, and the others at each line.
_OF_PROGRAM = {
    "kernel": "what Pallas kernels keep in VMEM, and whether it fits there",
    "host": "the host's memory, and the time to move arrays there and back",
}
_OF_LINE = {
    "kernel cost": "the flops of a Pallas kernel that has no cost_estimate",
    "kernel traffic": "what a Pallas kernel sends to other devices",
    "loop": "the length of a loop, which counts as one step",
    "branch": "which branch runs: the slowest one's compute counts, and every one's collectives",
    "callback": "the time that a print or a callback spends on the host",
    "op": "the arithmetic and the scratch memory of {name}",
}
_COMPILER = (
    "the TPU compiler's own choices: it overlaps traffic with compute, merges collectives or moves "
    "them out of loops, and recomputes when memory is short"
)


def of(summary: Summary, lines: Lines, topology: Topology, faults: Any) -> tuple[Unseen, ...]:
    """`faults` is what `check` gave, or None if it could not look."""
    found = [
        Unseen(_OF_LINE[gap.kind].format(name=gap.name), lines.source(gap.place[0]))
        for gap in summary.gaps
        if gap.kind in _OF_LINE
    ]
    found += [
        Unseen("how full a ragged exchange is: it counts as full", lines.source(each.place[0]))
        for each in summary.transfers
        if each.kind == "ragged-all-to-all"
    ]
    if faults is None:
        found.append(Unseen("the faults that check finds: it needs the function, not its Lowered"))
    for source in getattr(faults, "not_followed", ()):
        found.append(Unseen("whether devices agree on a value that check could not follow", source))
    if topology.chip.name not in chips.SPEEDS:
        found.append(Unseen(f"time, since xlaops has no published speeds of {topology.chip.name}"))
    found += [Unseen(_OF_PROGRAM[gap.kind]) for gap in summary.gaps if gap.kind in _OF_PROGRAM]
    return tuple(dict.fromkeys([*found, Unseen(_COMPILER)]))
