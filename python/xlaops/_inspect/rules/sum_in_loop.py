"""Each step of a loop sums across devices, and the loop only adds those sums up.

Gradient accumulation does this. Add up each device's partial sums, and sum across devices once
after the loop. A reduce-scatter is left alone, since putting it off would keep the whole array on
each device.
"""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules._evidence import Evidence, along

RULE = "sum_in_loop"


def _could_wait(transfer: Transfer) -> bool:
    return transfer.runs_needed is not None and transfer.runs_needed != transfer.runs


def find(evidence: Evidence) -> Iterator[Finding]:
    for blamed in filter(evidence.is_much_traffic, evidence.traffic_by_line(_could_wait)):
        largest = blamed.largest
        often = f", {largest.count} times in all" if largest.count else ""
        problem = (
            f"{largest.shape} is summed along {along(largest.axes)}{blamed.context} in each step "
            f"of a loop{often}, which costs {blamed.price}. The loop only adds the sums up"
        )
        fix = (
            "add up each device's own partial sums and sum once after the loop. For a gradient in "
            "shard_map, first make the weights vary with lax.pcast(..., to='varying')"
        )
        yield Finding(RULE, "warning", problem, blamed.source, fix)
