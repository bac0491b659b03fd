"""A result is the new version of an argument that was not donated, so a device holds both."""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.estimate import memory
from xlaops._inspect.rules.evidence import Evidence, some

RULE = "state_not_donated"


def find(evidence: Evidence) -> Iterator[Finding]:
    fresh = evidence.summary.fresh_results
    copied = [
        (memory.name_of(k, each), fresh[each.updated_by])
        for k, each in enumerate(evidence.summary.arguments)
        if each.bytes and each.donated_to is None and each.updated_by in fresh
    ]
    copied.sort(key=lambda each: -each[1].bytes)
    if evidence.is_much_memory(size := sum(result.bytes for _, result in copied)):
        problem = (
            f"the new version of {some([name for name, _ in copied])} is kept beside the old, "
            f"which takes {units.size(size)} on each device"
        )
        fix = (
            "donate it with jax.jit(..., donate_argnums=...), and give the result the "
            "argument's sharding"
        )
        yield Finding(RULE, "warning", problem, evidence.lines.source(copied[0][1].place[0]), fix)
