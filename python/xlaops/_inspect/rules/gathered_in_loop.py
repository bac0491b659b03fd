"""A loop gathers or reshards the same array at every step, though it does not change it.

It is often a weight that every chunk, microbatch or decoded token uses. Gather it once before the
loop, with `lax.with_sharding_constraint` or `lax.all_gather`. The rule is quiet where the gathered
arrays would then not fit on the chip.

A `scan` that steps along a sharded dimension also gathers its whole input at every step. The
finding is then at the reshape or the constraint that put the sharding there. Shard another
dimension: split a batch with `x.reshape(-1, steps, ...).swapaxes(0, 1)`.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.partitioner.summary import Transfer
from xlaops._inspect.report import totals
from xlaops._inspect.rules._evidence import Blamed, Evidence, along

RULE = "gathered_in_loop"


def find(evidence: Evidence) -> Iterator[Finding]:
    memory = evidence.report.memory
    spare = evidence.limit - memory.total - memory.margin
    loops = list(evidence.traffic_by_line(_is_repeated))
    # Holding one layer's weights and not the next one's would be odd advice.
    all_fit = sum(map(_more_memory, loops)) <= spare
    for blamed in filter(evidence.is_much_traffic, loops):
        if (more := _more_memory(blamed)) and not all_fit:
            continue
        largest = blamed.largest
        verb = "gathered" if largest.kind == "all-gather" else "resharded"
        problem = (
            f"{largest.shape} is {verb} along {along(largest.axes)} at every step of a loop that "
            f"does not change it{blamed.context}, which costs {blamed.price}"
        )
        saving = f"to save {units.duration(_saved_seconds(blamed))} of traffic"
        if blamed.is_in_unknown_loop:
            saving = "to save that at every step but the first"
        first = blamed.transfers[0]
        if evidence.blamed_primitive(first) == "reshape" or first.kept_share is not None:
            fix = (
                f"each step uses only a part of it, so shard it along a dimension that the loop "
                f"does not step through, {saving}"
            )
        else:
            price = f" for {units.size(more)} more memory" if more else ""
            fix = f"do it once before the loop, with lax.with_sharding_constraint, {saving}{price}"
        yield Finding(RULE, "warning", problem, blamed.source, fix)


def _is_repeated(transfer: Transfer) -> bool:
    return transfer.hoisted is not None and "reduce" not in transfer.kind


def _more_memory(blamed: Blamed) -> int:
    return sum(t.hoisted.bytes - t.bytes for t in blamed.transfers if t.hoisted)


def _saved_seconds(blamed: Blamed) -> float:
    pairs = zip(blamed.transfers, blamed.traffic.collectives, strict=True)
    return sum(
        totals.Traffic([collective]).seconds * (1 - 1 / transfer.hoisted.repeats)
        for transfer, collective in pairs
        if transfer.hoisted and transfer.hoisted.repeats
    )
