"""Each step of a loop sums across devices, and the loop only adds those sums up.

A reduce-scatter is left alone, since putting it off would keep the whole array on each device.
"""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules.evidence import Evidence, along, price

RULE = "sum_in_loop"


def _could_wait(transfer: Transfer) -> bool:
    return transfer.runs_needed is not None and transfer.runs_needed != transfer.runs


def find(evidence: Evidence) -> Iterator[Finding]:
    for line, sums in evidence.collectives_by_line(_could_wait).items():
        if evidence.is_much_traffic(sums):
            often = f", {sums[0].count} times in all" if sums[0].count else ""
            problem = (
                f"{sums[0].shape} is summed along {along(sums[0].axes)} in each step of a "
                f"loop{often}, which costs {price(sums)}. The loop only adds the sums up"
            )
            fix = (
                "add up each device's own part and sum once after it. For a gradient in shard_map, "
                "first make the weights vary with lax.pcast(..., to='varying')"
            )
            yield Finding(RULE, "warning", problem, line, fix)
