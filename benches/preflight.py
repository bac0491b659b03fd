"""What `tpu.inspect` costs beside JAX's own compile, and beside the part of it that is XLA's.

Each measurement has a process of its own, in which nothing is traced yet. It times the way from
the step and its arguments to the answer. `python -m benches.preflight` prints them all.
"""

import functools
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from .racing import IS_SMALL, ratio, titled

TP, LENGTH, CPU_DEVICES = (2, 128, 4) if IS_SMALL else (8, 4096, 1024)


class Program(NamedTuple):
    model: str
    scan: bool
    topology: str
    devices: int


PROGRAMS = {
    "scanned": Program("405b", True, "v5p:16x16x32", 8192),
    "unrolled": Program("70b", False, "v5p:4x8x8", 256),
}
if IS_SMALL:
    PROGRAMS = {name: Program("small", p.scan, "v5p:2x2x1", 4) for name, p in PROGRAMS.items()}


def _seconds(task: str, step: Any, args: tuple[Any, ...]) -> float:
    from xlaops import tpu
    from xlaops._inspect.partitioner import lowered
    from xlaops._inspect.partitioner import process as partitioner_process

    start = time.perf_counter()
    if task == "inspect":
        tpu.inspect(step, *args)
    elif task == "compile":
        step.lower(*args).compile()
    else:
        partitioner_process.partition(
            *lowered.request(step.lower(*args))._replace(needs_walk=False)
        )
    return time.perf_counter() - start


def _measure(task: str, name: str) -> dict[str, float]:
    """Seconds, and the peak bytes of this process and of its child, added up."""
    import jax
    import numpy as np

    from xlaops import tpu

    from .models import llama

    program = PROGRAMS[name]
    if task == "compile":
        jax.config.update("jax_num_cpu_devices", CPU_DEVICES)
        mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (-1, TP)), ("fsdp", "tp"))
    else:
        mesh = tpu.mesh(program.topology, {"fsdp": program.devices // TP, "tp": TP})
    # No CPU can compile splash attention.
    batch = mesh.shape["fsdp"]
    step, args = llama.build(mesh, program.model, batch, LENGTH, program.scan, splash=False)
    seconds = _seconds(task, step, args)
    peaks = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": seconds, "bytes": sum(peak.ru_maxrss for peak in peaks) * unit}


@functools.cache
def measured(task: str, name: str) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, task, name]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    figures: dict[str, float] = json.loads(printed)
    return figures


class Inspect:
    timeout = 900

    @titled("Inspect: time against compiling for CPU")
    @ratio
    def track_scanned_against_compiling_for_cpu_devices(self) -> float:
        return measured("inspect", "scanned")["seconds"] / measured("compile", "scanned")["seconds"]

    @titled("Inspect: time against partitioning alone")
    @ratio
    def track_unrolled_against_lowering_and_partitioning(self) -> float:
        own, least = (measured(task, "unrolled")["seconds"] for task in ("inspect", "partition"))
        return own / least

    @titled("Inspect: peak memory", unit="bytes")
    def track_scanned_memory_with_the_child(self) -> float:
        return measured("inspect", "scanned")["bytes"]


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(_measure(*sys.argv[1:])))
        return
    for name, peer in ("scanned", "compile"), ("unrolled", "partition"):
        for task in "inspect", peer:
            seconds, size = measured(task, name).values()
            print(f"{name}, {task}: {seconds:.1f} s, {size / 2**20:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
