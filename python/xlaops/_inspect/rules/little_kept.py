"""An array is gathered whole, and only a small part of it is used.

A slice, a lookup, a top-k, an argmax or a sum follows the gather. Run that on each shard inside
`shard_map`, and gather or sum its small results: the best 64 of each shard hold the best 64 of all.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules._evidence import Evidence, along

RULE = "little_kept"

MAX_KEPT_SHARE = 1 / 8
#: A smaller gather takes the time of its hops, however little it moves.
MIN_BYTES = 1 << 20


def _keeps_little(transfer: Transfer) -> bool:
    is_little = transfer.kept_share is not None and transfer.kept_share <= MAX_KEPT_SHARE
    return is_little and transfer.bytes >= MIN_BYTES


def find(evidence: Evidence) -> Iterator[Finding]:
    for blamed in filter(evidence.is_much_traffic, evidence.traffic_by_line(_keeps_little)):
        largest, share = blamed.largest, blamed.transfers[0].kept_share or 0.0
        problem = (
            f"{largest.shape} is gathered along {along(largest.axes)}{blamed.context}, which costs "
            f"{blamed.price}, and only {100 * share:.2g}% of it is kept"
        )
        fix = (
            "select or reduce on each shard inside shard_map, and send only what is left, to save "
            f"up to {units.duration(blamed.traffic.seconds * (1 - share))}"
        )
        yield Finding(RULE, "warning", problem, blamed.source, fix)
