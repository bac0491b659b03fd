"""Every constant of the estimates, each with its source or the runs that it was fitted on.

"The book" is "How to Scale Your Model" (jax-ml/scaling-book). The runs are those of
`benches/published/runs.csv`, named by how their ids start. `make score` fits them again.
"""

from typing import NamedTuple

from xlaops._program.topologies import Topology

MIB = 1 << 20


class Speeds(NamedTuple):
    """The published figures of one device, which on tpu7x is half a chip. Rates are per second."""

    #: In bfloat16. From Google Cloud's page on each generation, as are the next two.
    flops: float
    #: The dtypes that it multiplies twice as fast, by how their names start.
    doubled: tuple[str, ...]
    memory_bytes: float
    #: Of one link, one way. From the book, as are the next two. It gives no PCIe speed for v4 or
    #: tpu7x, so each has that of the generation next to it.
    link_bytes: float
    between_slices_bytes: float
    host_bytes: float
    #: The side of the matrix unit. From JAX's `tpu_info.py`, as is the next.
    matrix_width: int
    #: Of one core.
    vmem_bytes: int
    #: Cores, times the ALUs of a lane, times 1,024 lanes, times the clock. The book gives those of
    #: v5p. The others are assumed, and the fitted costs in kernels are relative to them.
    vector_elements: float


_INTEGERS = ("s8", "u8", "s4", "u4")
# fmt: off
SPEEDS = {
    "v4":    Speeds(2.75e14,   (),        1.2e12,  4.5e10, 6.25e9,  1.5e10, 128, 16 * MIB,  4.3e12),
    "v5e":   Speeds(1.97e14,   _INTEGERS, 8.1e11,  4.5e10, 3.125e9, 1.5e10, 128, 128 * MIB, 6.1e12),
    "v5p":   Speeds(4.59e14,   _INTEGERS, 2.8e12,  9e10,   6.25e9,  1.5e10, 128, 64 * MIB,  1.4e13),
    "v6e":   Speeds(9.2e14,    _INTEGERS, 1.6e12,  9e10,   1.25e10, 3.2e10, 256, 128 * MIB, 7.2e12),
    "tpu7x": Speeds(1.1535e15, ("f8",),   3.69e12, 9e10,   6.25e9,  3.2e10, 256, 64 * MIB,  9.0e12),
}
# fmt: on

#: The book measured 8 us for a small all-gather over three hops.
HOP_SECONDS = 2.5e-6
#: Assumed: what the pipeline of a Pallas kernel spends on each point of its grid.
GRID_POINT_SECONDS = 0.35e-6
#: Copies of 32 MiB or more reach 0.82 to 0.87 of the peak on v6e and tpu7x (the microbenchmarks
#: of AI-Hypercomputer/tpu-recipes).
MEMORY_SHARE = 0.85
#: Of an op's arithmetic and its reads and writes, this share of the shorter is not hidden behind
#: the longer. From the same microbenchmarks: products of side 2,048 to 32,768 on tpu7x.
UNHIDDEN_WITHIN_OP = 0.3
#: The link between the two devices of a tpu7x chip is as fast as so many others (Google Cloud).
WITHIN_CHIP_LINKS = 6


class FittedTimes(NamedTuple):
    """Fitted together on all runs with a step time. Each comment names those that decide it."""

    #: The share of its peak that the matrix unit reaches, on the runs of each generation.
    v4_matrix_share: float = 0.79
    v5e_matrix_share: float = 0.89
    v5p_matrix_share: float = 0.91
    v6e_matrix_share: float = 0.88
    tpu7x_matrix_share: float = 0.85
    #: In a kernel, the share of elementwise work that is not hidden behind products, and how many
    #: elementwise ops a reduction costs (`rc`, `wk`, `iw`, `hy`).
    kernel_unhidden: float = 0.16
    kernel_reduction: float = 2.5
    #: The share of a link's speed that a collective reaches (`t23` with tensor parallelism, `hy`).
    link_share: float = 0.9
    #: The share of a transfer that keeps the cores busy: of one that only moves data, and of one
    #: that adds (`rc`, `wk`, `hy`).
    move_unhidden: float = 0.28
    sum_unhidden: float = 0.52
    #: The same share on tpu7x, whose SparseCores run the collectives (`iw`, `hy-v7`).
    offloaded_unhidden: float = 0.06
    #: Short of memory, XLA gives up overlap. It loses this share when none of the margin is left
    #: (the runs that are too near the limit to tell).
    lost_when_full: float = 0.66
    #: The share of the speed between slices that is reached (the runs on several slices).
    between_slices_share: float = 0.5
    #: Slices wait for the slowest: this share of a step, for each doubling of them (the same).
    wait_for_slices: float = 0.035


class FittedMemory(NamedTuple):
    #: How many of the largest gathered weights are alive at once (the memory of `wk` and `hy`).
    prefetched_weights: int = 7
    #: The margin above the estimate, as shares of all of it and of the temporaries that no loop
    #: stacks. Chosen as wide as leaves seven in ten working runs a plain "Fits". The first is
    #: also wide enough for Llama 2 70B on v5p-128 at a batch of 4, which users report as refused.
    above_total: float = 0.05
    above_temporaries: float = 0.25
    #: The margin below it, beside what is prefetched. The least for which `rc-gpt3`, which ran, is
    #: not refused.
    below_temporaries: float = 0.02


FITTED_TIMES = FittedTimes()
FITTED_MEMORY = FittedMemory()


def wraps(topology: Topology) -> tuple[bool, ...]:
    """Returns for each side whether a link joins its ends, as the book gives it."""
    if topology.chip.rank == 2:
        return tuple(side == 16 for side in topology.sides)
    return (all(side % 4 == 0 for side in topology.sides),) * len(topology.sides)
