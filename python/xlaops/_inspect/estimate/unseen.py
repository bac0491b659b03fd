"""What a report's figures leave out."""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Findings
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.lines import Lines
from xlaops._inspect.report import totals
from xlaops._inspect.report.report import Unseen

#: By the kind of a `Gap`. Those of the first table are said once, and the others at each line.
_OF_PROGRAM = {
    "host": "whether the host's memory holds what is offloaded to it",
    "host compute": "the time of what is computed on the host",
}
_OF_LINE = {
    "loop": "the length of a loop, which counts as one step",
    "branch": "which branch runs: the slowest one is timed, and all their collectives are listed",
    "callback": "the time that a print or a callback spends on the host",
    "random": (
        "whether the job has --xla_tpu_spmd_rng_bit_generator_unsafe=true in LIBTPU_INIT_ARGS: "
        "without it, each device draws all of {name} and not just its shard"
    ),
    "op": "the arithmetic and the scratch memory of {name}",
}
_RAGGED = "how full a ragged exchange is: the smaller of its two buffers counts as full"
_COMPILER = (
    "the TPU compiler's own choices: it merges collectives, splits them or moves them out "
    "of loops, recomputes when memory is short, and is assumed to cast to bfloat16 "
    "before it gathers"
)


def of(timing: Timing, lines: Lines, faults: Findings | None) -> tuple[Unseen, ...]:
    """`faults` is what `check` gave, or None if it could not look."""
    summary = timing.summary
    found = [
        Unseen(_OF_LINE[gap.kind].format(name=gap.name), lines.source(gap.place[0]))
        for gap in summary.gaps
        if gap.kind in _OF_LINE
    ]
    found += [
        Unseen(_RAGGED, lines.source(transfer.place[0]))
        for transfer in summary.transfers
        if transfer.kind == "ragged-all-to-all"
    ]
    if faults is None:
        found.append(Unseen("the faults that check finds: it needs the function, not its Lowered"))
    for source in getattr(faults, "not_followed", ()):
        found.append(Unseen("whether devices agree on a value that check could not follow", source))
    found += _of_kernels(timing, lines)
    found += [Unseen(_OF_PROGRAM[gap.kind]) for gap in summary.gaps if gap.kind in _OF_PROGRAM]
    return tuple(dict.fromkeys([*found, Unseen(_COMPILER)]))


def _of_kernels(timing: Timing, lines: Lines) -> Iterator[Unseen]:
    steps = (step for region in timing.summary.regions for step in region.steps)
    for step in (step for step in steps if step.kind == "kernel"):
        kernel, counts = timing.summary.kernels[step.call], timing.kernels[step.call]
        source = lines.source(step.place[0])
        if kernel.communicates:
            yield Unseen("what a Pallas kernel sends to other devices", source)
        if counts.depends_on_data:
            counted = "all that it could need count"
            if (share := timing.filled_share(step)) < 1:
                counted = (
                    f"even routing is assumed, which fills {totals.percent(share)} of its rows"
                )
            yield Unseen(f"which blocks of a Pallas kernel the data skips: {counted}", source)
        if counts.has_open_loop:
            counted = "its cost_estimate counts" if kernel.stated_flops else "it counts as one step"
            yield Unseen(f"the length of a loop in a Pallas kernel: {counted}", source)
    if timing.kernels:
        yield Unseen("the VMEM that Pallas kernels need beyond their blocks and scratch")
