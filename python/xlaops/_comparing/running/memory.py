"""Refuses a comparison that this machine cannot hold, before anything is allocated for it."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xlaops._comparing import keys
from xlaops._comparing.running.programs import OP, Built, Program
from xlaops._jax.widening import WIDE, is_narrow
from xlaops._native import refusal

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def of_machine() -> int:
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in texts if text.isdigit())])


def _bytes(types: Iterable[Any]) -> int:
    forms = map(keys.form, types)
    return sum(math.prod(shape) * (WIDE if is_narrow(d) else d).itemsize for shape, d in forms)


def require_room_for_arguments(built: Built) -> None:
    """They are held as drawn, as nudged, and on the devices."""
    _require(3 * _bytes(built.types), "its arguments alone")


def require_room_for_runs(ours: Program, theirs: Program) -> None:
    """The two run in turn, beside the arguments twice and the results and their gaps."""
    held = 2 * _bytes(theirs.closed.in_avals) + 3 * _bytes(theirs.closed.out_avals)
    _require(held, "its arguments and results alone")
    _require(held + max(map(_bytes_to_run, (ours, theirs))), "both runs")


def _bytes_to_run(program: Program) -> int:
    each = program.compiled.memory_analysis()
    sizes = each.argument_size_in_bytes, each.output_size_in_bytes, each.temp_size_in_bytes
    return int(program.mesh.size * sum(sizes))


def _require(needed: int, what: str) -> None:
    if needed > (room := of_machine()):
        raise refusal(
            OP,
            "memory",
            f"the program needs {needed:,} bytes ({needed / 2**30:,.1f} GiB) for {what}, in"
            f" float32, and this machine has {room / 2**30:,.1f} GiB. Give build smaller sizes: a"
            " fault of sharding shows as well in two narrow layers",
        )
