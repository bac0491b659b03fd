"""A result is the new version of an argument that was not donated, so a device holds both.

Donate it with `jax.jit(..., donate_argnums=...)`. The result must have the argument's shape, type
and sharding to take its place.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.estimate import memory
from xlaops._inspect.rules._evidence import Evidence, some

RULE = "state_not_donated"


def find(evidence: Evidence) -> Iterator[Finding]:
    fresh = evidence.summary.fresh_results
    copied = [
        (fresh[argument.updated_by].bytes, memory.name_of(k, argument), argument)
        for k, argument in enumerate(evidence.summary.arguments)
        if argument.bytes and argument.donated_to is None and argument.updated_by in fresh
    ]
    copied.sort(key=lambda row: -row[0])
    if evidence.is_much_memory(size := sum(size for size, _, _ in copied)):
        problem = (
            f"the new version of {some([name for _, name, _ in copied])} is kept beside the old, "
            f"which takes {units.size(size)} on each device"
        )
        fix = (
            "donate it with jax.jit(..., donate_argnums=...), and give the result the "
            "argument's sharding"
        )
        yield Finding(RULE, "warning", problem, evidence.line_of(copied[0][2]), fix)
