"""Records which devices run the bodies of a step: those that its predicate, the guard, lets in."""

from xlaops._check.facts.differences import disagreement
from xlaops._check.steps import Inner, Step


def runs(step: Step, *inner: Inner, is_exact: bool = True) -> None:
    """Notes that `step` runs these bodies. `is_exact` says that each device's guard is known."""
    step.inner = [*step.inner, *inner]
    for run in inner:
        step.region.exchanges.update(run.region.exchanges)
        step.region.needs_unrolling |= needs_unrolling(run, is_exact)


def needs_unrolling(inner: Inner, is_exact: bool) -> bool:
    """Tells whether some members seem to skip a collective because of their positions alone."""
    if inner.region.needs_unrolling or is_exact:
        return inner.region.needs_unrolling
    guard = frozenset(difference for difference in inner.guard if difference.is_positional)
    members = {exchange.members for exchange in inner.region.exchanges.values()} if guard else set()
    return any(member and disagreement(guard, member) for member in members)
