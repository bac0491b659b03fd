"""What is known about a value, on all devices at once: the product of the lattices here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xlaops._check.collectives import Axes
from xlaops._check.facts import (
    cuts,
    differences,
    draws,
    gradients,
    parts,
    repeats,
    splits,
    tables,
    terms,
)
from xlaops._check.facts.cuts import Cuts
from xlaops._check.facts.differences import AGREED, Belief, Differences
from xlaops._check.facts.draws import Draws
from xlaops._check.facts.gradients import Gradients
from xlaops._check.facts.repeats import Repeats
from xlaops._check.facts.tables import Table
from xlaops._check.facts.terms import Terms
from xlaops._check.steps import Origin
from xlaops._diagnostics.locations import NOWHERE

#: The axes that cut each dimension that a `shard_map` cuts.
Tiling = tuple[tuple[int, Axes], ...]


class Blocks(NamedTuple):
    """How a `shard_map` put a value together, and what is known about the blocks."""

    tiling: Tiling
    inner: Facts


class Facts(NamedTuple):
    differences: Differences = AGREED
    table: Table | None = None
    repeats: Repeats = repeats.NONE
    blocks: Blocks | None = None
    cuts: Cuts = cuts.NONE
    draws: Draws = draws.NONE
    gradients: Gradients = gradients.NONE
    terms: Terms = terms.NONE
    #: An argument that holds one integer several times over, as a step counter does for `pmap`.
    is_counter: bool = False


#: Of a value that is the same on all devices, and of which no more is known.
PLAIN = Facts()


def not_known(axes: Axes, origin: Origin) -> Facts:
    return Facts(differences.along(axes, origin, Belief.UNSEEN))


def known(table: Table, origin: Origin) -> Facts:
    """`origin` is why it differs, if it does."""
    if not (split := splits.from_rows(table.axes, table.rows)):
        return Facts(table=Table(table.rows[:1]) if table.axes else table)
    return Facts(differences.made([split], origin, is_positional=True), table)


def derived(table: Table, sources: Sequence[Facts]) -> Facts:
    """For a table that is worked out from those of `sources`."""
    origins = (each.origin for source in sources for each in source.differences)
    return known(table, min(origins, default=Origin(NOWHERE, "the position")))


def constant(value: Any, aval: Any) -> Facts:
    if (table := tables.of_constant(value, aval)) is None:
        return PLAIN
    return Facts(AGREED, table, repeats.of_array(table.rows[0]) if aval.shape else repeats.NONE)


def join(options: Sequence[Facts]) -> Facts:
    """Of a value that is one of `options`, and the same one on all devices."""
    if all(each == options[0] for each in options[1:]):
        return options[0]
    repeated = [each.repeats for each in options]
    return Facts(
        differences.join(*(each.differences for each in options)),
        repeats=repeats.join(repeated),
        blocks=common_blocks(options, [{d for d, length in r if length == 1} for r in repeated]),
        cuts=cuts.NONE.union(*(each.cuts for each in options)),
        draws=draws.NONE.union(*(each.draws for each in options)),
        gradients=gradients.NONE.union(*(each.gradients for each in options)),
        terms=terms.NONE.union(*(each.terms for each in options)),
    )


def common_blocks(values: Sequence[Facts], constant_along: Sequence[set[int]]) -> Blocks | None:
    """Of an array whose every element is made from the same element of each of `values`."""
    given = [value.blocks for value in values if value.blocks]
    if len({each.tiling for each in given}) != 1:
        return None
    others = (dims for value, dims in zip(values, constant_along, strict=True) if not value.blocks)
    if not all(d in dims for dims in others for d, _ in given[0].tiling):
        return None
    inner = differences.join(*(each.inner.differences for each in given))
    inner_cuts = cuts.NONE.union(*(each.inner.cuts for each in given))
    return Blocks(given[0].tiling, Facts(inner, cuts=inner_cuts))


def depending_on(value: Facts, choice: Differences) -> Facts:
    """Of a value that is chosen, or not, in a way that differs so."""
    if not choice:
        return value
    return value._replace(differences=differences.join(value.differences, choice), table=None)


def restacked(value: Facts, rank: int) -> Facts:
    """Of a value with one leading dimension more or less, as a scan makes it."""
    if value is PLAIN:
        return value
    found, blocks = value.differences, value.blocks
    if any(each.part for each in found):
        found = differences.merged(d._replace(part=parts.within(d.part, rank)) for d in found)
    if blocks and all(-d <= rank for d, _ in blocks.tiling):
        blocks = blocks._replace(inner=restacked(blocks.inner, rank))
    else:
        blocks = None
    return Facts(
        found,
        repeats=frozenset(each for each in value.repeats if -each[0] <= rank),
        blocks=blocks,
        cuts=cuts.within(value.cuts, rank),
        draws=draws.within(value.draws, rank),
        gradients=value.gradients,
        terms=value.terms,
    )
