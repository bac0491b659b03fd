"""An array is gathered whole, and each device then keeps only its own shard.

A constraint says "replicated" between two that do not, or XLA finds no direct way from one sharding
to the next, or it cannot partition an op along that dimension. Give the array the sharding that its
users have, or run the op on each shard with `shard_map`.
"""

from collections.abc import Iterator

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules._evidence import Evidence, along

RULE = "gathered_then_cut"


def find(evidence: Evidence) -> Iterator[Finding]:
    for blamed in evidence.traffic_by_line(lambda transfer: transfer.is_cut_again):
        if evidence.is_much_traffic(blamed):
            problem = (
                f"{blamed.largest.shape} is gathered along {along(blamed.largest.axes)}"
                f"{blamed.context} and then sharded again, which costs {blamed.price}"
            )
            fix = (
                "give it the sharding that its users have, or run the op on each shard with "
                "shard_map"
            )
            yield Finding(RULE, "warning", problem, blamed.source, fix)
