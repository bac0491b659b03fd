"""Ratios between contenders in one run, which hold steadier than times on a noisy machine."""

import os
import statistics
import time
import timeit
from collections.abc import Callable
from typing import TypeVar

Run = Callable[[], object]
Benchmark = TypeVar("Benchmark")

#: CI sets this to run each benchmark once on little data, for errors only.
IS_SMALL = bool(os.environ.get("XLAOPS_BENCH_SMALL"))
RATIO_UNIT = "ours / peer's"


def scaled(size: int) -> int:
    return max(size // 32, 1) if IS_SMALL else size


def speed_against(peers: list[Run], ours: Run, calls: int = 1, rounds: int = 9) -> float:
    """The best peer's median time over ours, in interleaved rounds. Above 1, ours is faster."""

    def seconds(run: Run) -> float:
        # The threads of the last contender may still be spinning.
        time.sleep(0.01)
        return timeit.timeit(run, number=calls)

    table = [[seconds(run) for run in (ours, *peers)] for _ in range(2 if IS_SMALL else rounds + 1)]
    own, *others = (statistics.median(column[1:]) for column in zip(*table, strict=True))
    return float(min(others) / own)


def ratio(benchmark: Benchmark) -> Benchmark:
    """For a benchmark that gives our time over a peer's. Only these can fail a comparison."""
    benchmark.unit = RATIO_UNIT  # type: ignore[attr-defined]
    return benchmark
