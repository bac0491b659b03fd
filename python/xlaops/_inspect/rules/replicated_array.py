"""A result or a temporary is replicated, and its copies take a quarter of the chip or more.

Nothing tells XLA how to shard it: it is made from zeros or random bits, as an optimizer's state is,
or a constraint leaves an axis out. Give a result `out_shardings`, and a temporary a
`lax.with_sharding_constraint`.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules import _peak
from xlaops._inspect.rules._evidence import MUCH_OF_A_CHIP, Evidence, along

RULE = "replicated_array"


def find(evidence: Evidence) -> Iterator[Finding]:
    # In a program that does not fit, the error says this already.
    if evidence.report.fits is False:
        return
    for held in _peak.by_line(evidence):
        # Gathered weights and new versions of the state have rules of their own.
        is_own = not held.largest.gathered_layers and not held.replaces
        if is_own and held.spare_bytes >= MUCH_OF_A_CHIP * evidence.limit:
            count, axes = held.replicas
            problem = (
                f"{count} devices along {along(axes)} hold the same copy of {held.described}, "
                f"which takes {units.size(held.bytes)} on each"
            )
            yield Finding(RULE, "warning", problem, held.source, _peak.how_to_shard(evidence, held))
