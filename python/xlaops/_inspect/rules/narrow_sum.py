"""Devices add their partial sums in 16 bits or fewer, and the sum is then widened.

The wider type shows that precision was wanted, but the rounding has happened by then. The gradient
of a float32 weight gets this when the weight is cast to bfloat16 for a product. If it matters,
widen the partial sums first, which doubles their traffic.
"""

import re
from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.report import totals
from xlaops._inspect.rules._evidence import Evidence, along

RULE = "narrow_sum"

#: A smaller sum is a loss or a metric.
MIN_BYTES = 128
MIN_SHARE_OF_TRAFFIC = 0.02


def _is_narrow(transfer: Transfer) -> bool:
    return transfer.is_widened and bool(re.match(r"bf16|f16|f8", transfer.shape))


def find(evidence: Evidence) -> Iterator[Finding]:
    least = MIN_SHARE_OF_TRAFFIC * totals.Traffic(evidence.report.collectives).bytes
    for blamed in evidence.traffic_by_line(_is_narrow):
        largest, size = blamed.largest, blamed.traffic.bytes
        if largest.bytes >= MIN_BYTES and size >= least:
            problem = (
                f"{largest.shape} is summed over {len(largest.groups[0])} devices along "
                f"{along(largest.axes)} and only then widened, so {units.size(size)} of sums "
                "a call are rounded as they are added"
            )
            fix = (
                "if that matters, widen the partial sums first, as with "
                "preferred_element_type=jnp.float32, which doubles this traffic"
            )
            yield Finding(RULE, "warning", problem, blamed.source, fix)
