"""`tpu.plan` on all cores, beside inspecting its meshes one by one.

Each way has a process of its own, so that it finds nothing traced already.
`python -m benches.planning` prints them all.
"""

import contextlib
import functools
import itertools
import math
import subprocess
import sys
import time
from pathlib import Path

from .racing import IS_SMALL, ratio, titled

TOPOLOGY, CHIPS, MODEL = ("v5e:1x1", 1, "small") if IS_SMALL else ("v5p:8x8x8", 512, "70b")
AXES = ("data", "fsdp", "tp")
ONE_BY_ONE, ONE_JOB, ALL_CORES = WAYS = ("one by one", "plan, one job", "plan")


def _measure(way: str) -> tuple[float, int]:
    """Seconds, and how many meshes build."""
    from xlaops import tpu

    from .models import llama

    build = functools.partial(
        llama.build, model=MODEL, batch=CHIPS, length=4096, splash=not IS_SMALL
    )
    start, reports = time.perf_counter(), []
    if way == ONE_BY_ONE:
        powers = [2**k for k in range(CHIPS.bit_length())]
        for sizes in itertools.product(powers, repeat=len(AXES)):
            # JAX refuses a mesh that does not divide the heads.
            with contextlib.suppress(ValueError):
                if math.prod(sizes) == CHIPS:
                    step, args = build(tpu.mesh(TOPOLOGY, dict(zip(AXES, sizes, strict=True))))
                    reports.append(tpu.inspect(step, *args))
    else:
        reports += tpu.plan(build, TOPOLOGY, AXES, jobs=1 if way == ONE_JOB else None)
    return time.perf_counter() - start, len(reports)


def measured(way: str) -> tuple[float, int]:
    command, root = [sys.executable, "-m", __spec__.name, way], Path(__file__).parents[1]
    seconds, built = subprocess.check_output(command, cwd=root).split()
    return float(seconds), int(built)


class Plan:
    timeout = 900

    @titled("Plan: time against inspecting one by one")
    @ratio
    def track_against_inspecting_one_by_one(self) -> float:
        (planned, ranked), (inspected, built) = measured(ALL_CORES), measured(ONE_BY_ONE)
        assert ranked == built > 0
        return planned / inspected


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*_measure(sys.argv[1]))
    else:
        for way in WAYS:
            print("{}: {:.1f} s, {} meshes build".format(way, *measured(way)))
