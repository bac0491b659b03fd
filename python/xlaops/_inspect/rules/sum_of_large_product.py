"""A product is sharded along the dimension that it contracts, so its far larger result is summed.

Attention with a sharded head dimension is an example: every device computes partial sums of all the
scores. Gathering the two operands would move less. Shard a dimension that the product keeps, such
as the batch or the heads. Gradients are left alone, since their sum is how data parallelism works.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules._evidence import MIN_SECONDS, Evidence, along

RULE = "sum_of_large_product"

MIN_SHARE = 0.1


def find(evidence: Evidence) -> Iterator[Finding]:
    def whole_factors(transfer: Transfer) -> int:
        return (transfer.factor_bytes or 0) * len(evidence.summary.groups[transfer.groups][0])

    def is_larger(transfer: Transfer) -> bool:
        is_gradient = transfer.place[1] == "backward"
        return not is_gradient and 0 < whole_factors(transfer) < transfer.moved_bytes

    for blamed in evidence.traffic_by_line(is_larger):
        if blamed.exposed_seconds >= max(MIN_SECONDS, MIN_SHARE * evidence.seconds):
            transfer, axes = blamed.transfers[0], along(blamed.largest.axes)
            problem = (
                f"this product{blamed.context} contracts a dimension that is sharded along {axes}, "
                f"so {units.size(transfer.moved_bytes)} of partial sums are added across devices, "
                f"from operands of only {units.size(whole_factors(transfer))}"
            )
            fix = (
                f"shard along {axes} a dimension that the product keeps, to save up to "
                f"{evidence.of_the_step(blamed.exposed_seconds)}"
            )
            yield Finding(RULE, "warning", problem, blamed.source, fix)
