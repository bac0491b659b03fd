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
RATIO_UNIT = "times the peer's"


def scaled(size: int) -> int:
    return max(size // 32, 1) if IS_SMALL else size


def speed_against(peers: list[Run], subject: Run, calls: int = 1, rounds: int = 9) -> float:
    """Returns the best peer's median time over the subject's, in interleaved rounds."""

    def seconds(run: Run) -> float:
        # The threads of the last contender may still be spinning.
        time.sleep(0.01)
        return timeit.timeit(run, number=calls)

    runs = subject, *peers
    table = [[seconds(run) for run in runs] for _ in range(2 if IS_SMALL else rounds + 1)]
    own, *others = (statistics.median(column[1:]) for column in zip(*table, strict=True))
    return float(min(others) / own)


def ratio(benchmark: Benchmark) -> Benchmark:
    """Marks a benchmark that gives our cost over a peer's. Only these can fail a comparison."""
    vars(benchmark).update(unit=RATIO_UNIT)
    return benchmark


def titled(title: str, unit: str | None = None) -> Callable[[Benchmark], Benchmark]:
    """Gives a benchmark its title on the dashboard, and a unit if asv cannot know it."""

    def decorate(benchmark: Benchmark) -> Benchmark:
        vars(benchmark).update({"pretty_name": title} | ({"unit": unit} if unit else {}))
        return benchmark

    return decorate
