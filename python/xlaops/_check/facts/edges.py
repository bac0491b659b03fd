"""What the edge of a `shard_map` makes of the facts about a value."""

import math
from typing import Any

import numpy as np

from xlaops._check import facts
from xlaops._check.collectives import Axes, Members
from xlaops._check.dimensions import Shape
from xlaops._check.facts import Blocks, Facts, Tiling, differences, draws, repeats
from xlaops._check.facts.tables import Table
from xlaops._check.steps import Origin
from xlaops._jaxpr.jaxprs import partitions


def tiling_of(spec: Any, rank: int, bound: Axes) -> Tiling:
    long = {axis[0]: axis for axis in bound if axis[1] > 1}
    named = enumerate(partitions(spec), -rank)
    cut = ((d, tuple(long[name] for name in names if name in long)) for d, names in named)
    return tuple((d, axes) for d, axes in cut if axes)


def axes_of(tiling: Tiling) -> Axes:
    return tuple(axis for _, axes in tiling for axis in axes)


def one_block(whole: Facts, shape: Shape, tiling: Tiling, origin: Origin) -> Facts:
    """On the way in. `shape` is that of the whole."""
    if not tiling:
        return whole._replace(blocks=None) if whole.blocks else whole
    if whole.blocks and whole.blocks.tiling == tiling:
        # Autodiff carries an agreed predicate to the backward pass like this, as a block each.
        inner = whole.blocks.inner
        found = differences.join(inner.differences, whole.differences)
        return inner if found == inner.differences else Facts(found, cuts=inner.cuts)
    changing = [
        (axis, d)
        for d, axes in tiling
        if not repeats.has_equal_blocks(whole.repeats, shape, d, Members(axes).size)
        for axis in axes
    ]
    cuts = whole.cuts.union(changing)
    if whole.table:
        return facts.known(_cut(whole.table, tiling), origin)._replace(cuts=cuts)
    own = differences.along(tuple(axis for axis, _ in changing), origin)
    return Facts(
        differences.join(differences.shuffled(whole.differences), own),
        repeats=frozenset(each for each in whole.repeats if each[1] == 1),
        cuts=cuts,
        draws=draws.taken(whole.draws, own),
    )


def _cut(table: Table, tiling: Tiling) -> Table:
    rows = table.rows
    for d, axes in tiling:
        count, place = math.prod(size for _, size in axes), rows.ndim + d
        blocks = rows.reshape(*rows.shape[:place], count, -1, *rows.shape[place + 1 :])
        blocks = np.moveaxis(blocks, place, 1)
        rows = blocks.reshape(-1, *blocks.shape[2:])
    return Table(rows, table.axes + axes_of(tiling))


def all_blocks(block: Facts, tiling: Tiling, bound: Axes) -> Facts:
    """On the way out of a `shard_map` that binds the axes `bound`."""
    unnamed = Members(tuple(axis for axis in bound if axis not in axes_of(tiling)))
    # The program says that these agree. If they need not, that is a finding of its own.
    kept = differences.pooled(block.differences, unnamed)
    is_intact = kept == block.differences
    table = block.table if is_intact else None
    outer_cuts = frozenset(cut for cut in block.cuts if cut[0] not in bound)
    if not tiling:
        return Facts(kept, table, cuts=outer_cuts)
    found = differences.shuffled(differences.pooled(kept, Members(bound)))
    inner = Facts(kept, table, blocks=block.blocks if is_intact else None, cuts=block.cuts)
    return Facts(found, blocks=Blocks(tiling, inner), cuts=outer_cuts)
