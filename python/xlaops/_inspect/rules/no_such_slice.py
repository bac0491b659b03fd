"""No slice with these sides can be rented, so the estimates are for hardware that does not exist.

A v5e or a v6e slice is 1x1, 2x2, 2x4 and so on up to a pod of 16x16. The other generations come as
2x2x1, 2x2x2, 2x2x4 and 2x4x4, and then with each side a multiple of 4, up to a pod. For more chips
than a pod has, use several slices with `--slices`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules._evidence import Evidence
from xlaops._program import topologies

RULE = "no_such_slice"


def find(evidence: Evidence) -> Iterator[Finding]:
    topology = evidence.program.topology
    if not topology.exists:
        chips = math.prod(topology.sides)
        near = [str(replace(topology, sides=s)) for s in topologies.nearest(topology.chip, chips)]
        fix = f"use {' or '.join(near)}"
        if chips > topology.chip.pod:
            fix += ", which is a whole pod, with --slices for several"
        problem = f"{topology} is no slice that can be rented"
        yield Finding(RULE, "warning", problem, evidence.definition, fix)
