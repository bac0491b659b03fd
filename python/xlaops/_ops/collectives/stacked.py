"""The exchanges that the copy engine can carry out, and the rules for where it wins.

The figures behind the rules are in docs/shared-device.md.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from jax import Array, lax

from xlaops._jax.fusion import Origin
from xlaops._ops import ffi
from xlaops._ops.collectives.engine import MIN_BYTES, Exchange, Origins, bytes_of
from xlaops._ops.collectives.patterns import AllGather, AllToAll, Pattern
from xlaops._ops.collectives.ragged_kernels import Slices, write_stacked
from xlaops._ops.types import Rows, Sizes

#: glibc maps a block of this size afresh each time, so every page of it faults.
FRESH_BYTES = 32 << 20
#: XLA's loop moves a run of fewer bytes than this element by element.
SHORT_RUN = 16
#: That loop has no tiles, which shows for groups and arrays of these sizes.
LARGE_GROUP, TILED_BYTES = 8, 1 << 20
#: Beside a result this many times its size, it costs little to write out an operand.
MANY_COPIES = 4


def on_stacked(pattern: Pattern, x: Array) -> Array:
    if isinstance(pattern, AllToAll | AllGather) and pattern.size > 1:
        return Dense(pattern)(x)
    return pattern.on_stacked(x)


@functools.cache
def gets_huge_pages_by_asking() -> bool:
    """The engine asks for them, and XLA does not."""
    try:
        return "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return False


def _repeated(groups: Rows, count: int) -> Rows:
    replicas = len(groups) * len(groups[0])
    return tuple(tuple(k * replicas + i for i in group) for k in range(count) for group in groups)


@dataclass(frozen=True)
class Dense(Exchange):
    pattern: AllToAll | AllGather

    def result_shape(self, *shapes: Sizes) -> Sizes:
        return (shapes[0][0], *self.pattern.result_shape(shapes[0][1:]))

    def by_xla(self, *arrays: Array) -> Array:
        return self.pattern.on_stacked(*arrays)

    def by_engine(self, origins: Origins, *arrays: Array) -> Array:
        (x,), (*split, concat) = arrays, self.pattern.dimensions
        target, dimensions = "xlaops_all_gather", {"concat_dimension": concat}
        if split:
            target, dimensions["split_dimension"] = "xlaops_all_to_all", split[0]
        shape = self.result_shape(x.shape)
        return ffi.call(target, shape, x, groups=self.pattern.groups, **dimensions)

    def engine_wins(self, types: Sequence[Any], origins: Origins, is_kept: bool) -> bool:
        shape, dtype, pattern = types[0].shape, types[0].dtype, self.pattern
        result_shape, is_stored = self.result_shape(shape), origins[0] is Origin.STORED
        size = bytes_of(result_shape, dtype)
        if isinstance(pattern, AllGather):
            # Only page faults make XLA's broadcast slow.
            is_faster = size >= FRESH_BYTES and gets_huge_pages_by_asking()
            return is_faster and is_kept and (is_stored or pattern.size >= MANY_COPIES)
        last = 1 + max(pattern.dimensions)
        run = min(bytes_of(sizes[last:], dtype) for sizes in (shape, result_shape))
        if len(set(pattern.dimensions)) == 1:
            run //= pattern.size
        needs_tiles = run < SHORT_RUN and pattern.size >= LARGE_GROUP
        return is_kept and is_stored and size >= (TILED_BYTES if needs_tiles else FRESH_BYTES)

    def transposed(self) -> Exchange | None:
        back = self.pattern.transposed()
        return Dense(back) if isinstance(back, AllToAll) else None

    def repeated(self, count: int) -> Self:
        groups = _repeated(self.pattern.groups, count)
        return replace(self, pattern=replace(self.pattern, groups=groups))


@dataclass(frozen=True)
class Ragged(Exchange):
    """Of an operand, an output and the four vectors of `Slices`."""

    groups: Rows
    linear_operands = 2

    def result_shape(self, *shapes: Sizes) -> Sizes:
        return shapes[1]

    def by_xla(self, *arrays: Array) -> Array:
        return write_stacked(arrays[0], arrays[1], Slices(*arrays[2:]), self.groups)

    def by_engine(self, origins: Origins, *arrays: Array) -> Array:
        operand, output, *vectors = arrays
        background = output
        if origins[1] is Origin.UNIFORM:
            # XLA then makes only these rows, and the handler repeats them.
            rows = math.ceil(MIN_BYTES / bytes_of(output.shape[2:], output.dtype))
            background = lax.collapse(output, 0, 2)[None, :rows]
        target = "xlaops_ragged_all_to_all"
        return ffi.call(target, output.shape, operand, background, *vectors, groups=self.groups)

    def engine_wins(self, types: Sequence[Any], origins: Origins, is_kept: bool) -> bool:
        # XLA works out where each row comes from, which for a short row is most of the work.
        if bytes_of(types[0].shape[2:], types[0].dtype) <= SHORT_RUN:
            return types[0].size <= 4 * types[1].size or origins[0] is Origin.STORED
        return is_kept and origins[0] is Origin.STORED and origins[1] is not Origin.FUSED

    def repeated(self, count: int) -> Self:
        return replace(self, groups=_repeated(self.groups, count))
