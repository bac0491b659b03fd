"""What a collective, or the edge of a `shard_map`, makes of its operands."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaops._analysis import causes
from xlaops._analysis.collectives import Axes, Collective, Kind, Members, Sizes
from xlaops._analysis.tables import Table
from xlaops._analysis.values import Layout, Value, is_uniform, known
from xlaops._jax.jaxprs import partitions

SAME_FOR_ALL = (Kind.SUM, Kind.MAX, Kind.GATHER, Kind.BROADCAST)


def after(collective: Collective, operands: Sequence[Value], shapes: Sequence[Any]) -> Value:
    members = collective.members
    if collective.kind is Kind.PERMUTE:
        return Value(causes.permuted(operands[0].causes, members, collective.pairs))
    result = causes.pooled(causes.NONE.union(*(each.causes for each in operands)), members)
    if collective.kind is Kind.RAGGED:
        # Slices that all start at one row are how a ragged all-gather is written.
        differs = not _all_alike(operands[2], shapes[2])
        result |= operands[1].causes
    elif collective.kind is Kind.DELIVERY:
        differs = True
    else:
        cut = collective.cut % max(len(shapes[0]), 1) - len(shapes[0])
        differs = collective.kind not in SAME_FOR_ALL and cut not in operands[0].repeats
    return Value(result | causes.place_in_group(members) if differs else result)


def _all_alike(vector: Value, shape: Sequence[int]) -> bool:
    if vector.table:
        return bool((vector.table.rows == vector.table.rows[:, :1]).all())
    return is_uniform(vector, shape, -1)


def layout_of(spec: Any, rank: int, sizes: Sizes) -> Layout:
    parts = (
        (d - rank, tuple((name, sizes[name]) for name in names if sizes.get(name, 1) > 1))
        for d, names in enumerate(partitions(spec))
    )
    return tuple((d, axes) for d, axes in parts if axes)


def axes_of(layout: Layout) -> Axes:
    return tuple(axis for _, axes in layout for axis in axes)


def one_block(whole: Value, layout: Layout) -> Value:
    """On the way into a `shard_map`."""
    if not layout:
        return whole._replace(blocks=None)
    if whole.blocks and whole.blocks[0] == layout:
        # Autodiff carries an agreed predicate to the backward pass like this, as a block each.
        inner = whole.blocks[1]
        return inner if inner.causes >= whole.causes else Value(inner.causes | whole.causes)
    if whole.table:
        return known(_cut(whole.table, layout))
    changing = (axis for d, axes in layout if d not in whole.repeats for axis in axes)
    return Value(whole.causes.union(*map(causes.along, changing)), repeats=whole.repeats)


def _cut(table: Table, layout: Layout) -> Table:
    rows = table.rows
    for d, axes in layout:
        blocks = np.split(rows, math.prod(size for _, size in axes), d)
        rows = np.stack(blocks, 1).reshape(-1, *blocks[0].shape[1:])
    return Table(rows, table.axes + axes_of(layout))


def all_blocks(block: Value, layout: Layout, bound: Axes) -> Value:
    """On the way out of a `shard_map` that binds the axes `bound`."""
    unnamed = Members(tuple(axis for axis in bound if axis not in axes_of(layout)))
    # The program says that these agree. If they need not, that is a finding of its own.
    kept = causes.pooled(block.causes, unnamed)
    inner = Value(kept, block.table if kept == block.causes else None)
    if not layout:
        return inner
    return Value(causes.pooled(kept, Members(bound)), blocks=(layout, inner))
