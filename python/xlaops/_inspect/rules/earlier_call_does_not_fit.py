"""A script runs out of memory before its step, as it initialises, loads or casts its arrays.

The usual cause is an array that is made whole and sharded afterwards, or a copy that is made while
the original is still alive. It is an error if the call needs more than a device has, and a warning
if it is too near the limit to tell.

Make arrays inside `jax.jit` with `out_shardings`, donate what a call replaces, and delete what is
no longer needed.
"""

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location

RULE = "earlier_call_does_not_fit"


def finding(
    name: str, line: Location, *, needed: int, beside: int, limit: int, is_certain: bool
) -> Finding:
    """`needed` is for one device. It includes the bytes of the arrays `beside` the call."""
    verdict = "does not fit" if is_certain else "may not fit"
    problem = (
        f"before the step, {name} {verdict}: it needs {units.size(needed)} on a device that has "
        f"{units.size(limit)}"
    )
    fix = "make the arrays sharded from the start, inside jax.jit with out_shardings"
    if 2 * beside > needed:
        problem += f", and {units.size(beside)} of that is held by earlier arrays"
        fix = "delete or donate the arrays that are no longer needed, or shard them further"
    return Finding(RULE, "error" if is_certain else "warning", problem, line, fix)
