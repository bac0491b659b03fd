"""The gathered weights of many layers are alive at the peak, which undoes their sharding.

The forward pass keeps what it gathered for the backward pass, or a loop's whole stack of weights is
gathered before the loop. Gather each layer's weights inside the layer, under `jax.checkpoint`.
"""

from collections import defaultdict
from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.partitioner.summary import Array
from xlaops._inspect.rules._evidence import Evidence

RULE = "gathered_weights_kept"

#: A layer needs its own weights, and the next layer's are fetched early.
MIN_LAYERS = 3


def _layers(alike: list[Array]) -> int:
    return sum(array.gathered_layers for array in alike)


def find(evidence: Evidence) -> Iterator[Finding]:
    by_weight: defaultdict[tuple[Location | None, str], list[Array]] = defaultdict(list)
    for array in evidence.summary.temporaries:
        # A single layer's weights in the backward pass are those that one checkpoint gathers.
        if array.gathered_layers > (array.place[1] != "forward"):
            by_weight[evidence.lines.source(array.place[0]), array.shape].append(array)
    kept = {key: alike for key, alike in by_weight.items() if _layers(alike) >= MIN_LAYERS}
    sizes = {key: sum(array.bytes for array in alike) for key, alike in kept.items()}
    if evidence.is_much_memory(size := sum(sizes.values())):
        largest = max(sizes, key=sizes.__getitem__)
        problem = (
            f"{sum(map(_layers, kept.values()))} gathered weights are alive at once, and take "
            f"{units.size(size)} on each device"
        )
        fix = (
            "gather each layer's weights inside the layer, and wrap it in jax.checkpoint so that "
            "the backward pass gathers them again"
        )
        yield Finding(RULE, "warning", problem, largest[0], fix)
