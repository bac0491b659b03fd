"""Carries the facts about a value into and out of a `shard_map`."""

import math
from typing import Any

import numpy as np

from xlaops._check.collectives import Axes, Members
from xlaops._check.dimensions import Shape
from xlaops._check.facts import differences, lattice, marks, repeats
from xlaops._check.facts.lattice import Blocks, Facts, Tiling
from xlaops._check.facts.origin import Origin
from xlaops._check.facts.tables import Table
from xlaops._jaxpr.jaxprs import partitions


def tiling_of(spec: Any, rank: int, bound: Axes) -> Tiling:
    long = {axis[0]: axis for axis in bound if axis[1] > 1}
    named = enumerate(partitions(spec), -rank)
    cut = ((d, tuple(long[name] for name in names if name in long)) for d, names in named)
    return tuple((d, axes) for d, axes in cut if axes)


def axes_of(tiling: Tiling) -> Axes:
    return tuple(axis for _, axes in tiling for axis in axes)


def one_block(whole: Facts, shape: Shape, tiling: Tiling, origin: Origin) -> Facts:
    """Returns the facts about each device's shard of an operand that has this `shape`."""
    if not tiling:
        return whole._replace(blocks=None) if whole.blocks else whole
    if whole.blocks and whole.blocks.tiling == tiling:
        # Autodiff carries a replicated predicate to the backward pass like this, in shards.
        inner = whole.blocks.inner
        found = differences.join(inner.differences, whole.differences)
        return (
            inner if found == inner.differences else Facts(found, sharded_dims=inner.sharded_dims)
        )
    changing = [
        (axis, d)
        for d, axes in tiling
        if not repeats.has_equal_blocks(whole.repeats, shape, d, Members(axes).size)
        for axis in axes
    ]
    sharded = whole.sharded_dims.union(changing)
    if whole.table:
        return lattice.known(_sharded_table(whole.table, tiling), origin)._replace(
            sharded_dims=sharded
        )
    own = differences.along(tuple(axis for axis, _ in changing), origin)
    return Facts(
        differences.join(differences.shuffled(whole.differences), own),
        repeats=frozenset(repeat for repeat in whole.repeats if repeat[1] == 1),
        sharded_dims=sharded,
        draws=marks.sliced_draws(whole.draws, own),
    )


def _sharded_table(table: Table, tiling: Tiling) -> Table:
    rows = table.rows
    for d, axes in tiling:
        count, place = math.prod(size for _, size in axes), rows.ndim + d
        blocks = rows.reshape(*rows.shape[:place], count, -1, *rows.shape[place + 1 :])
        blocks = np.moveaxis(blocks, place, 1)
        rows = blocks.reshape(-1, *blocks.shape[2:])
    return Table(rows, table.axes + axes_of(tiling))


def all_blocks(block: Facts, tiling: Tiling, bound: Axes) -> Facts:
    """Returns the facts about a result of a `shard_map` over the axes `bound`."""
    unnamed = Members(tuple(axis for axis in bound if axis not in axes_of(tiling)))
    # The program says that these are replicated. If they are not, a rule reports that.
    kept = differences.pooled(block.differences, unnamed)
    is_intact = kept == block.differences
    table = block.table if is_intact else None
    outer_dims = frozenset(cut for cut in block.sharded_dims if cut[0] not in bound)
    if not tiling:
        return Facts(kept, table, sharded_dims=outer_dims)
    found = differences.shuffled(differences.pooled(kept, Members(bound)))
    inner = Facts(
        kept, table, blocks=block.blocks if is_intact else None, sharded_dims=block.sharded_dims
    )
    return Facts(found, blocks=Blocks(tiling, inner), sharded_dims=outer_dims)
