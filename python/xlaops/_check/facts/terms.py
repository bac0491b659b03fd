"""The lattice of the sums of which a value holds only each device's own term."""

from typing import NamedTuple

from jax.extend.core import primitives as p

from xlaops._check.collectives import Collective, SizedAxis
from xlaops._check.facts import cuts
from xlaops._check.steps import Origin, Step


class Term(NamedTuple):
    """From a product over a dimension that is cut along `axis`."""

    axis: SizedAxis
    origin: Origin
    #: Where each device took its own piece of it, as it would of the whole sum.
    sliced_at: Origin | None = None


Terms = frozenset[Term]
NONE: Terms = frozenset()


def after(step: Step, result: int) -> Terms:
    found = NONE.union(*(operand.terms for operand in step.operands))
    if found and step.primitive is p.dynamic_slice_p:
        own, origin = {axis for axis, _ in cuts.by_position(step)}, step.origin("the slice")
        return frozenset(x._replace(sliced_at=origin) if x.axis in own else x for x in found)
    if summed := cuts.summed_over(step, result):
        return found.union(Term(axis, step.origin("the product")) for axis in summed)
    return found


def after_collective(step: Step, collective: Collective) -> Terms:
    """Any exchange along an axis may be part of a sum."""
    return frozenset(x for x in step.operands[0].terms if x.axis not in collective.members.axes)
