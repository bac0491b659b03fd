"""One line's reshards or gathers take much of the step.

XLA reshards an array wherever two ops want it sharded differently, and gathers one along a
dimension that an op needs whole. The finding is at the constraint or the reshape that caused it.
Keep one sharding across these ops. Only the time that no compute hides counts, from a tenth of the
step.

Some gathers are how FSDP and tensor parallelism work: that of a weight, that of a product's
operand, and one that the program asks for. They are taken for a choice until they are 40% of the
step. An explicit `all_to_all` or `ppermute` is never reported.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.rules._evidence import MIN_SECONDS, Blamed, Evidence, along

RULE = "costly_reshard"

MIN_SHARE, MIN_SHARE_IF_CHOSEN = 0.1, 0.4


def find(evidence: Evidence) -> Iterator[Finding]:
    def is_chosen_gather(transfer: Transfer) -> bool:
        is_chosen = transfer.is_weight or transfer.feeds_product or evidence.is_explicit(transfer)
        return transfer.kind == "all-gather" and is_chosen

    def is_reshard(transfer: Transfer) -> bool:
        is_added = not evidence.is_explicit(transfer) and "reduce" not in transfer.kind
        return is_added and not is_chosen_gather(transfer)

    for is_wanted, share in (is_reshard, MIN_SHARE), (is_chosen_gather, MIN_SHARE_IF_CHOSEN):
        for blamed in evidence.traffic_by_line(is_wanted):
            if blamed.exposed_seconds >= max(MIN_SECONDS, share * evidence.seconds):
                largest = blamed.largest
                verb = "gathered" if largest.kind == "all-gather" else "resharded"
                problem = (
                    f"{largest.shape} is {verb} along {along(largest.axes)}{blamed.context}. This "
                    f"line moves {units.size(blamed.traffic.bytes)}, and compute waits an "
                    f"estimated {evidence.of_the_step(blamed.exposed_seconds)} for it"
                )
                fix = f"{_fix(evidence, blamed)}, to save up to that time"
                yield Finding(RULE, "warning", problem, blamed.source, fix)


def _fix(evidence: Evidence, blamed: Blamed) -> str:
    first, axes = blamed.transfers[0], along(blamed.largest.axes)
    if evidence.blamed_primitive(first) == "reshape":
        return f"keep the dimension that is sharded along {axes} outermost in what it reshapes"
    if first.kind != "all-gather":
        return (
            f"keep the same dimension sharded along {axes} before and after this line, or reshard "
            "where the array is smaller"
        )
    if first.feeds_product:
        return f"give each device more work for each gather, or use fewer devices along {axes}"
    return (
        f"shard along {axes} a dimension that its users do not need whole, or run them on each "
        "shard with shard_map"
    )
