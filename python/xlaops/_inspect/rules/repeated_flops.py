"""All the devices along a mesh axis compute the same product.

Neither operand is sharded along that axis, so adding devices there makes it no faster. A mapping of
logical axes that misses a name does this, such as key heads or the vocabulary under tensor
parallelism. Shard a dimension of the weight or of the activations along the axis.

There is one finding for each set of axes, at the line that repeats the most, once the repeats take
a twentieth of the step. They do not count towards `utilization`.
"""

from collections import defaultdict
from collections.abc import Iterator

from xlaops._diagnostics import source_text, units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.estimate.schedule import Slot
from xlaops._inspect.report import totals
from xlaops._inspect.rules._evidence import MIN_SECONDS, Evidence, along, some

RULE = "repeated_flops"

MIN_SHARE = 0.05


def find(evidence: Evidence) -> Iterator[Finding]:
    summary, lines = evidence.summary, evidence.lines

    def repeated(slot: Slot) -> float:
        return 1 - 1 / summary.copies(slot.step)

    def seconds(slots: list[Slot]) -> float:
        return sum(slot.seconds * repeated(slot) for slot in slots)

    def line_and_caller(slot: Slot) -> tuple[str | None, str | None]:
        return lines.source(slot.step.place[0]), lines.helper_call(slot.step.place[0])

    by_axes = defaultdict(list)
    for slot in evidence.slots:
        if slot.task.flops and slot.step.replicas is not None:
            by_axes[evidence.timing.routes[slot.step.replicas].axes].append(slot)
    for axes, slots in by_axes.items():
        if seconds(slots) < max(MIN_SECONDS, MIN_SHARE * evidence.seconds):
            continue
        by_line = totals.grouped(slots, line_and_caller)
        worst, *others = sorted(by_line, key=lambda key: -seconds(by_line[key]))
        step = by_line[worst][0].step
        flops = sum(slot.runs * slot.task.flops * repeated(slot) for slot in slots)
        names = [source_text.label(caller or line) for line, caller in others]
        also = f", as at {some(list(dict.fromkeys(names)))}" if others else ""
        problem = (
            f"{summary.copies(step):.3g} devices along {along(axes)} compute the same product here"
            f"{evidence.called_from(step.place[0])}{also}, so {flops / evidence.report.flops:.0%} "
            f"of each device's flops ({units.flops(int(flops))}) are repeated"
        )
        fix = (
            f"shard a dimension of the weight or of the activations along {along(axes)}, to save "
            f"up to an estimated {evidence.of_the_step(seconds(slots))}"
        )
        yield Finding(RULE, "warning", problem, lines.source(step.place[0]), fix)
