"""The speeds of each generation of TPU, and the shares of them that programs achieve."""

from typing import NamedTuple

from xlaops._program.topologies import Topology

MIB = 1 << 20


class Speeds(NamedTuple):
    flops: float
    doubled: tuple[str, ...]
    memory_bytes: float
    link_bytes: float
    between_slices_bytes: float
    host_bytes: float
    matrix_width: int
    vector_elements: float
    vmem_bytes: int
    matrix_share: float


_INTEGERS = ("s8", "u8", "s4", "u4")
SPEEDS = {
    "v4": Speeds(
        2.75e14, (), 1.2e12, 4.5e10, 6.25e9, 1.5e10, 128, 2 * 2 * 1024 * 1.05e9, 16 * MIB, 0.96
    ),
    "v5e": Speeds(
        1.97e14, _INTEGERS, 8.1e11, 4.5e10, 3.125e9, 1.5e10, 128, 4 * 1024 * 1.5e9, 128 * MIB, 0.96
    ),
    "v5p": Speeds(
        4.59e14, _INTEGERS, 2.8e12, 9e10, 6.25e9, 1.5e10, 128, 2 * 4 * 1024 * 1.75e9, 64 * MIB, 0.96
    ),
    "v6e": Speeds(
        9.2e14, _INTEGERS, 1.6e12, 9e10, 1.25e10, 3.2e10, 256, 4 * 1024 * 1.75e9, 128 * MIB, 0.96
    ),
    "tpu7x": Speeds(
        2.307e15 / 2,
        ("f8",),
        7.38e12 / 2,
        9e10,
        1.25e10 / 2,
        3.2e10,
        256,
        4 * 1024 * 2.2e9,
        64 * MIB,
        0.83,
    ),
}

HOP_SECONDS = 1e-6
OP_SECONDS = 1e-6
GRID_POINT_SECONDS = 0.35e-6
MEMORY_SHARE = 0.85
WITHIN_CHIP_LINKS = 6


class Fitted(NamedTuple):
    matrix: float = 1.0
    memory: float = 1.0
    unhidden_memory: float = 0.3
    kernel_matrix: float = 1.0
    kernel_elementwise: float = 0.2
    kernel_reduced: float = 3
    link_share: float = 0.82
    between_slices_share: float = 0.5
    between_slices_seconds: float = 1e-3
    gather_cost: float = 0.2
    sum_cost: float = 0.5
    slices_cost: float = 1.0
    pipelined: tuple = ("to-host", "to-device")


FITTED = Fitted()


def wraps(topology: Topology) -> tuple[bool, ...]:
    """For each side, whether a link joins its ends."""
    if topology.chip.rank == 2:
        return tuple(side == 16 for side in topology.sides)
    return (all(side % 4 == 0 for side in topology.sides),) * len(topology.sides)
