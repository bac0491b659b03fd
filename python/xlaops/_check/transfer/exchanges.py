"""Computes the facts about the result of a collective."""

from xlaops._check.collectives import SAME_FOR_ALL, Collective, Kind
from xlaops._check.facts import differences, groupings, lattice, repeats, tables
from xlaops._check.facts.lattice import Facts
from xlaops._check.steps import Step
from xlaops._check.transfer import gradients, partial_sums, sharded_dims


def after(step: Step, collective: Collective) -> Facts:
    return _exchanged(step, collective)._replace(
        sharded_dims=sharded_dims.after_collective(step, collective),
        gradients=gradients.after_collective(step, collective),
        partial_sums=partial_sums.after_collective(step, collective),
    )


def _exchanged(step: Step, collective: Collective) -> Facts:
    members, first = collective.members, step.operands[0]
    if permutation := collective.permutation:
        origin = step.origin(f"the {collective.name}")
        if first.table and (table := tables.permuted(first.table, members, permutation)):
            return lattice.known(table, origin)
        return Facts(differences.permuted(first.differences, members, permutation, origin))
    given = differences.join(*(operand.differences for operand in step.operands))
    if collective.kind is Kind.RAGGED:
        # The rows that nothing is written to stay as they were on each device.
        found = differences.join(differences.pooled(given, members), step.operands[1].differences)
    else:
        found = differences.pooled(given, members)
    if collective.kind not in (Kind.SUM, Kind.MAX):
        found = differences.shuffled(found)
    if _gives_all_the_same(step, collective):
        return Facts(found)
    # From a replicated array, each member gets the shard that its position picks.
    along = [difference for difference in given if difference.grouping.touches(members)]
    places, origin = groupings.by_place_in_group(members), step.origin(f"the {collective.name}")
    own = differences.made(places, origin, is_positional=not along)
    is_from_exchange = all(
        difference.is_positional and difference.origin.what == origin.what for difference in along
    )
    if along and is_from_exchange and collective.kind is Kind.ALL_TO_ALL:
        # A second exchange may bring those shards back.
        own = differences.weakened(own, differences.Certainty.DOUBTFUL, origin)
    return Facts(differences.join(found, own))


def _gives_all_the_same(step: Step, collective: Collective) -> bool:
    if collective.kind is Kind.RAGGED:
        # Slices that all start at one row are how a ragged all-gather is written.
        starts = step.operands[2]
        if starts.table:
            return bool((starts.table.rows == starts.table.rows[..., :1]).all())
        return repeats.is_constant(starts.repeats, step.shape(2), -1)
    if collective.kind in SAME_FOR_ALL or collective.kind is Kind.DELIVERY:
        return collective.kind is not Kind.DELIVERY
    shape, members = step.shape(0), collective.members
    count = len(members.groups[0]) if members.groups else members.size
    cut = collective.split_dimension % max(len(shape), 1) - len(shape)
    return repeats.has_equal_blocks(step.operands[0].repeats, shape, cut, count)
