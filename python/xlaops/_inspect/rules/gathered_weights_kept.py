"""The gathered weights of many layers are alive at the peak, which undoes their sharding.

The forward pass keeps what it gathered for the backward pass, or a loop's whole stack of weights is
gathered before the loop.
"""

from collections import defaultdict
from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.partitioner.summary import Array
from xlaops._inspect.rules.evidence import Evidence

RULE = "gathered_weights_kept"

#: A layer's own, and the next one's that is fetched early, are as they should be.
MIN_LAYERS = 3


def _layers(alike: list[Array]) -> int:
    return sum(each.gathered_layers for each in alike)


def find(evidence: Evidence) -> Iterator[Finding]:
    by_weight: defaultdict[tuple[Location | None, str], list[Array]] = defaultdict(list)
    for each in evidence.summary.temporaries:
        # Single ones that are gathered again for the backward pass are those of one checkpoint.
        if each.gathered_layers > (each.place[1] != "forward"):
            by_weight[evidence.lines.source(each.place[0]), each.shape].append(each)
    kept = {key: alike for key, alike in by_weight.items() if _layers(alike) >= MIN_LAYERS}
    sizes = {key: sum(each.bytes for each in alike) for key, alike in kept.items()}
    if evidence.is_much_memory(size := sum(sizes.values())):
        largest = max(sizes, key=sizes.__getitem__)
        problem = (
            f"{sum(map(_layers, kept.values()))} gathered weights are alive at once, and take "
            f"{units.size(size)} on each device"
        )
        fix = (
            "gather each layer's inside the layer, and wrap it in jax.checkpoint so that the "
            "backward pass gathers them again"
        )
        yield Finding(RULE, "warning", problem, largest[0], fix)
