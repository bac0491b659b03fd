"""Every way to size the axes of a mesh on some slices."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from xlaops._inspect.report import totals
from xlaops._native import refusal
from xlaops._program.topologies import MAX_AXES, Topology

#: They take about a second each. Five axes of 8,192 devices give 2,380.
MAX_MESHES = 5000


def every(topology: Topology, fixed: dict[str, int | None], *, op: str) -> list[dict[str, int]]:
    """An axis that has a size in `fixed` keeps it."""
    if len(fixed) > MAX_AXES:
        raise refusal(op, "axes", f"a mesh may have at most {MAX_AXES} axes")
    free = [name for name, size in fixed.items() if size is None]
    taken = math.prod(filter(None, fixed.values()))
    left, rest = divmod(topology.device_count, taken)
    splits = list(itertools.islice(_products(0 if rest else left, len(free)), MAX_MESHES + 1))
    if len(splits) > MAX_MESHES:
        message = f"{len(free)} axes of {left} devices give more than {MAX_MESHES} meshes"
        raise refusal(op, "axes", f"{message}; give some axes a size")
    sized: list[Any] = [fixed | dict(zip(free, split, strict=True)) for split in splits]
    if found := [each for each in sized if next(iter(each.values())) % topology.slices == 0]:
        return found
    spelt = ",".join(name if size is None else f"{name}={size}" for name, size in fixed.items())
    where = totals.slice_name(str(topology), topology.slices)
    spans = ", with the first axis spanning the slices" * (topology.slices > 1)
    message = f"no sizes of {spelt} cover the {topology.device_count} devices of {where}{spans}"
    raise refusal(op, "device_count", message)


def _products(count: int, factors: int) -> Iterator[tuple[int, ...]]:
    """Each way to write `count` as a product of so many factors, in falling order."""
    if not factors:
        yield from [()] * (count == 1)
        return
    small = [each for each in range(1, math.isqrt(count) + 1) if count % each == 0]
    for first in sorted({*small, *(count // each for each in small)}, reverse=True):
        for others in _products(count // first, factors - 1):
            yield first, *others
