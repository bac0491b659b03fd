"""Devices add their parts in 16 bits or fewer, and the sum is then widened.

The wider type shows that precision was wanted, but the rounding has happened by then. It is what
the gradient of a float32 weight gets when the weight is cast to bfloat16 for a product.
"""

import re
from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules.evidence import Evidence, along, sent

RULE = "narrow_sum"

#: Fewer are a loss or a metric.
MIN_BYTES = 128
#: Of all that the program sends.
MIN_SHARE = 0.02


def _is_narrow(transfer: Transfer) -> bool:
    return transfer.is_widened and bool(re.match(r"bf16|f16|f8", transfer.shape))


def find(evidence: Evidence) -> Iterator[Finding]:
    least = max(MIN_BYTES, MIN_SHARE * sent(evidence.report.collectives))
    for line, sums in evidence.collectives_by_line(_is_narrow).items():
        if sums[0].bytes >= MIN_BYTES and sent(sums) >= least:
            problem = (
                f"{sums[0].shape} is summed over {len(sums[0].groups[0])} devices along "
                f"{along(sums[0].axes)} and only then widened, so {units.size(sent(sums))} of sums "
                "a call are rounded as they are added"
            )
            fix = (
                "if that matters, widen the parts first, as with "
                "preferred_element_type=jnp.float32, which doubles this traffic"
            )
            yield Finding(RULE, "warning", problem, line, fix)
