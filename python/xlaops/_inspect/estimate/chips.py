"""The published figures of each generation of TPU.

Speeds are from "How to Scale Your Model" (jax-ml/scaling-book).
"""

from typing import NamedTuple

from xlaops._program.topologies import Topology

HOP_SECONDS = 1e-6
#: For one chip, which shares its host's network with three others.
BYTES_PER_SECOND_BETWEEN_SLICES = 2.5e10 / 4


class Speeds(NamedTuple):
    """Each per second."""

    #: In bfloat16.
    flops: float
    memory_bytes: float
    #: Of one link, one way.
    link_bytes: float


SPEEDS = {
    "v4": Speeds(2.75e14, 1.2e12, 4.5e10),
    "v5e": Speeds(1.97e14, 8.1e11, 4.5e10),
    "v5p": Speeds(4.59e14, 2.8e12, 9e10),
    "v6e": Speeds(9.2e14, 1.6e12, 9e10),
}


def wraps(topology: Topology) -> tuple[bool, ...]:
    """For each side, whether a link joins its ends."""
    if topology.chip.rank == 2:
        return tuple(side == 16 for side in topology.sides)
    return (all(side % 4 == 0 for side in topology.sides),) * len(topology.sides)
