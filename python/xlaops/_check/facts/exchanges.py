"""What a collective makes of the facts about its operands."""

from xlaops._check import facts
from xlaops._check.collectives import SAME_FOR_ALL, Collective, Kind
from xlaops._check.facts import Facts, cuts, differences, gradients, repeats, splits, tables, terms
from xlaops._check.steps import Step


def after(step: Step, collective: Collective) -> Facts:
    return _exchanged(step, collective)._replace(
        cuts=cuts.after_collective(step, collective),
        gradients=gradients.after_collective(step, collective),
        terms=terms.after_collective(step, collective),
    )


def _exchanged(step: Step, collective: Collective) -> Facts:
    members, first = collective.members, step.operands[0]
    if permutation := collective.permutation:
        origin = step.origin(f"the {collective.name}")
        if first.table and (table := tables.permuted(first.table, members, permutation)):
            return facts.known(table, origin)
        return Facts(differences.permuted(first.differences, members, permutation, origin))
    given = differences.join(*(operand.differences for operand in step.operands))
    if collective.kind is Kind.RAGGED:
        # What nothing is written to stays as it was on each device.
        found = differences.join(differences.pooled(given, members), step.operands[1].differences)
    else:
        found = differences.pooled(given, members)
    if collective.kind not in (Kind.SUM, Kind.MAX):
        found = differences.shuffled(found)
    if _gives_all_the_same(step, collective):
        return Facts(found)
    # Of an array that all members hold, each gets the piece that its position picks.
    along = [each for each in given if each.split.touches(members)]
    places, origin = splits.by_place_in_group(members), step.origin(f"the {collective.name}")
    own = differences.made(places, origin, is_positional=not along)
    is_dealt = all(each.is_positional and each.origin.what == origin.what for each in along)
    if along and is_dealt and collective.kind is Kind.ALL_TO_ALL:
        # A second exchange may bring those pieces back.
        own = differences.weakened(own, differences.Belief.DOUBTFUL, origin)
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
    cut = collective.cut % max(len(shape), 1) - len(shape)
    return repeats.has_equal_blocks(step.operands[0].repeats, shape, cut, count)
