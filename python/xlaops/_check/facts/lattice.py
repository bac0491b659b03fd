"""All that is known about a value, on all devices at once: the product of the lattices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xlaops._check.collectives import Axes
from xlaops._check.facts import differences, groupings, marks, parts, repeats, tables
from xlaops._check.facts.differences import AGREED, Certainty, Differences
from xlaops._check.facts.marks import Draws, Gradients, PartialSums, ShardedDims
from xlaops._check.facts.origin import Origin
from xlaops._check.facts.repeats import Repeats
from xlaops._check.facts.tables import Table
from xlaops._diagnostics.locations import NOWHERE

#: Each dimension that a `shard_map` shards, with the axes that it is sharded along.
Tiling = tuple[tuple[int, Axes], ...]


class Blocks(NamedTuple):
    """How a `shard_map` assembled a value from its shards, and the facts about those."""

    tiling: Tiling
    inner: Facts


class Facts(NamedTuple):
    differences: Differences = AGREED
    table: Table | None = None
    repeats: Repeats = repeats.NONE
    blocks: Blocks | None = None
    sharded_dims: ShardedDims = frozenset()
    draws: Draws = frozenset()
    gradients: Gradients = frozenset()
    partial_sums: PartialSums = frozenset()
    #: Whether it is an argument that repeats one integer, as a step counter does for `pmap`.
    is_counter: bool = False


#: The facts about a replicated value of which no more is known.
PLAIN = Facts()


def not_known(axes: Axes, origin: Origin) -> Facts:
    """Returns the facts about a value that may be anything along `axes`."""
    return Facts(differences.along(axes, origin, Certainty.UNSEEN))


def known(table: Table, origin: Origin) -> Facts:
    """Returns the facts about a value that is known on each device. `origin` is why it differs."""
    if not (split := groupings.from_rows(table.axes, table.rows)):
        return Facts(table=Table(table.rows[:1]) if table.axes else table)
    return Facts(differences.made([split], origin, is_positional=True), table)


def derived(table: Table, sources: Sequence[Facts]) -> Facts:
    """Returns the facts about a known value that was computed from `sources`."""
    origins = (difference.origin for source in sources for difference in source.differences)
    return known(table, min(origins, default=Origin(NOWHERE, "the position")))


def constant(value: Any, aval: Any) -> Facts:
    if (table := tables.of_constant(value, aval)) is None:
        return PLAIN
    return Facts(AGREED, table, repeats.of_array(table.rows[0]) if aval.shape else repeats.NONE)


def join(options: Sequence[Facts]) -> Facts:
    """Returns the facts about a value that is one of `options`, the same on all devices."""
    if all(option == options[0] for option in options[1:]):
        return options[0]
    repeated = [option.repeats for option in options]
    return Facts(
        differences.join(*(option.differences for option in options)),
        repeats=repeats.join(repeated),
        blocks=common_blocks(options, [{d for d, length in r if length == 1} for r in repeated]),
        sharded_dims=marks.union(option.sharded_dims for option in options),
        draws=marks.union(option.draws for option in options),
        gradients=marks.union(option.gradients for option in options),
        partial_sums=marks.union(option.partial_sums for option in options),
    )


def common_blocks(values: Sequence[Facts], constant_along: Sequence[set[int]]) -> Blocks | None:
    """Returns the shards of an elementwise result, if its operands were assembled alike."""
    given = [value.blocks for value in values if value.blocks]
    if len({boundary.tiling for boundary in given}) != 1:
        return None
    others = (dims for value, dims in zip(values, constant_along, strict=True) if not value.blocks)
    if not all(d in dims for dims in others for d, _ in given[0].tiling):
        return None
    inner = differences.join(*(boundary.inner.differences for boundary in given))
    inner_dims = marks.union(boundary.inner.sharded_dims for boundary in given)
    return Blocks(given[0].tiling, Facts(inner, sharded_dims=inner_dims))


def depending_on(value: Facts, choice: Differences) -> Facts:
    """Adds the differences of a choice, such as a predicate, that the value depends on."""
    if not choice:
        return value
    return value._replace(differences=differences.join(value.differences, choice), table=None)


def restacked(value: Facts, rank: int) -> Facts:
    """Adjusts the facts to an array with one leading dimension more or less, as in a scan."""
    if value is PLAIN:
        return value
    found, blocks = value.differences, value.blocks
    if any(difference.part for difference in found):
        found = differences.merged(d._replace(part=parts.within(d.part, rank)) for d in found)
    if blocks and all(-d <= rank for d, _ in blocks.tiling):
        blocks = blocks._replace(inner=restacked(blocks.inner, rank))
    else:
        blocks = None
    return Facts(
        found,
        repeats=frozenset(repeat for repeat in value.repeats if -repeat[0] <= rank),
        blocks=blocks,
        sharded_dims=marks.dims_within(value.sharded_dims, rank),
        draws=marks.draws_within(value.draws, rank),
        gradients=value.gradients,
        partial_sums=value.partial_sums,
    )
