"""Reads the collectives out of a compiled program's text."""

import math
import re
from collections.abc import Iterator

import numpy as np

from xlaops._inspect.report.report import Collective

KINDS = (
    *("ragged-all-to-all", "all-to-all", "all-gather", "all-reduce", "reduce-scatter"),
    *("collective-permute", "collective-broadcast"),
)
INSTRUCTION = re.compile(rf"^\s*(?:ROOT )?\S+ = (.*?) ({'|'.join(KINDS)})(-start)?\((.*)$", re.M)
ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
LAYOUT = re.compile(r"\{[^}]*\}")
#: The start of an asynchronous op gives its operands, its results, and perhaps some handles.
STARTED = re.compile(r"\((?:\([^()]*\)|\S+), (\([^()]*\)|\S+\])")
LISTED = re.compile(r"(?:replica_groups|source_target_pairs)=\{((?:\{[\d,]*\},?)*)\}")
IOTA = re.compile(r"replica_groups=\[(\d+),\d+\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?")
MESH = re.compile(
    r"replica_groups=mesh\[([^\]]*)\]"
    r"(?:, ?device_ids=\(\[([\d,]+)\](?:T\(([\d,]+)\))?\)|, ?device_ids=\(([\d,]+)\))? ?\{([^}]*)\}"
)


def collectives(hlo: str, num_replicas: int) -> Iterator[Collective]:
    """Yields each collective's kind, groups and result. `tpu.compile` has only this text."""
    for instruction in INSTRUCTION.finditer(hlo):
        result, kind, is_start, rest = instruction.groups()
        if is_start and kind != "all-reduce" and (parts := STARTED.match(LAYOUT.sub("", result))):
            result = parts[1]
        arrays = ARRAY.findall(result)
        size = sum(math.prod(_integers(sizes)) * int(bits or 8) for _, bits, sizes in arrays)
        shape = ", ".join(f"{dtype}[{sizes}]" for dtype, _, sizes in arrays)
        yield Collective(kind, _groups(rest, num_replicas), shape, -(-size // 8))


def _integers(text: str | None) -> list[int]:
    return list(map(int, re.findall(r"\d+", text or "")))


def _iota(sizes: str, order: str | None) -> "np.ndarray[tuple[int, ...], np.dtype[np.int64]]":
    shape = _integers(sizes)
    return (
        np.arange(math.prod(shape)).reshape(shape).transpose(_integers(order) or range(len(shape)))
    )


def _groups(attributes: str, num_replicas: int) -> tuple[tuple[int, ...], ...]:
    """XLA writes groups as a reshaped iota, as axes of a mesh, or as lists. None means all."""
    if found := IOTA.search(attributes):
        rows = _iota(found[2], found[3]).reshape(int(found[1]), -1).tolist()
    elif found := MESH.search(attributes):
        axes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", found[1])}
        ids = _iota(found[2], found[3]) if found[2] else np.array(_integers(found[4]))
        mesh = (ids if ids.size else np.arange(num_replicas)).reshape(list(axes.values()))
        within = [list(axes).index(name) for name in re.findall(r"'([^']*)'", found[5])]
        grouped = np.moveaxis(mesh, within, range(-len(within), 0))
        rows = grouped.reshape(-1, math.prod(mesh.shape[d] for d in within)).tolist()
    else:
        found = LISTED.search(attributes)
        rows = list(map(_integers, re.findall(r"\{[\d,]*\}", found[1] if found else "")))
    return tuple(map(tuple, rows or [list(range(num_replicas))]))
