"""Who runs the regions of a step."""

from xlaops._check.facts.differences import disagreement
from xlaops._check.steps import Inner, Step


def runs(step: Step, *inner: Inner, is_exact: bool = True) -> None:
    """Notes that `step` runs these. `is_exact` if their guards were worked out for each device."""
    step.inner = [*step.inner, *inner]
    for each in inner:
        step.region.talkers.update(each.region.talkers)
        step.region.wants_counters |= wants_counters(each, is_exact)


def wants_counters(inner: Inner, is_exact: bool) -> bool:
    """Whether a collective seems to be out of some members' reach, for their positions alone."""
    if inner.region.wants_counters or is_exact:
        return inner.region.wants_counters
    guard = frozenset(each for each in inner.guard if each.is_positional)
    members = {talker.members for talker in inner.region.talkers.values()} if guard else set()
    return any(each and disagreement(guard, each) for each in members)
