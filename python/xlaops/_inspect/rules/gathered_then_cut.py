"""An array is gathered whole, and each device then keeps only a piece of it, or of what it gives.

A constraint says "replicated" between two that do not, or XLA finds no direct way from one sharding
to the next, or it cannot split an op along that dimension.
"""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules.evidence import Evidence, along, price

RULE = "gathered_then_cut"


def find(evidence: Evidence) -> Iterator[Finding]:
    for line, gathers in evidence.collectives_by_line(lambda each: each.is_cut_again).items():
        if evidence.is_much_traffic(gathers):
            problem = (
                f"{gathers[0].shape} is gathered along {along(gathers[0].axes)} and then cut "
                f"again, which costs {price(gathers)}"
            )
            fix = (
                "give it the sharding that its users have, or run the op on each piece with "
                "shard_map"
            )
            yield Finding(RULE, "warning", problem, line, fix)
