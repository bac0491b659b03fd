"""Refuses a comparison that this machine cannot hold, before anything is allocated for it."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from xlaops._compare import keys
from xlaops._compare.run import widening
from xlaops._compare.run.execution import Executable
from xlaops._compare.run.programs import OP
from xlaops._fake_devices import unallocated
from xlaops._native import refusal
from xlaops._program import building
from xlaops._program.tracing import is_array

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def of_machine() -> int:
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in texts if text.isdigit())])


def _bytes(types: Iterable[Any]) -> int:
    forms = map(keys.form, types)
    return sum(math.prod(shape) * widening.wide(d).itemsize for shape, d in forms)


def require_room_for_arguments(build: building.Build, mesh: Mesh) -> None:
    """Calls `build` without allocating what it makes."""
    before = unallocated.bytes_alive()

    def measure(fn: Any, *args: Any) -> int:
        arrays = (x for x in jax.tree.leaves(args) if is_array(x) and _has_known_shape(x))
        return max(_bytes(arrays), unallocated.bytes_alive() - before)

    # They are held as given, in float64, and on the devices.
    _require(3 * building.use(build, mesh, measure, op=OP), "its arguments alone")


def _has_known_shape(array: Any) -> bool:
    return array.shape is not None and None not in array.shape


def require_room_for_runs(sharded: Executable, reference: Executable) -> None:
    """The two run in turn, beside the arguments and the reference's results."""
    closed = reference.program.closed
    held = 2 * _bytes(closed.in_avals) + 2 * _bytes(closed.out_avals)
    _require(held, "its arguments and results alone")
    _require(held + max(map(_bytes_to_run, (sharded, reference))), "both runs")


def _bytes_to_run(executable: Executable) -> int:
    used: Any = executable.compiled.memory_analysis()
    sizes = used.argument_size_in_bytes, used.output_size_in_bytes, used.temp_size_in_bytes
    return int(executable.program.mesh.size * sum(sizes))


def _require(needed: int, what: str) -> None:
    if needed > (room := of_machine()):
        raise refusal(
            OP,
            "memory",
            f"the program needs {needed:,} bytes ({needed / 2**30:,.1f} GiB) for {what}, in"
            f" float64, and this machine has {room / 2**30:,.1f} GiB. Give build smaller sizes: a"
            " fault of sharding shows as well in two narrow layers",
        )
