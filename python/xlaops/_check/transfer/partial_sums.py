"""Follows partial sums through an equation, from the product that makes them."""

from jax.extend.core import primitives as p

from xlaops._check.collectives import Collective
from xlaops._check.facts import marks
from xlaops._check.facts.marks import PartialSum, PartialSums
from xlaops._check.steps import Step
from xlaops._check.transfer import sharded_dims


def after(step: Step, result: int) -> PartialSums:
    found = marks.union(operand.partial_sums for operand in step.operands)
    if found and step.primitive is p.dynamic_slice_p:
        own, origin = {axis for axis, _ in sharded_dims.by_position(step)}, step.origin("the slice")
        return frozenset(x._replace(sliced_at=origin) if x.axis in own else x for x in found)
    if summed := sharded_dims.summed_over(step, result):
        return found.union(PartialSum(axis, step.origin("the product")) for axis in summed)
    return found


def after_collective(step: Step, collective: Collective) -> PartialSums:
    """Any collective along an axis may complete the sum along it."""
    return frozenset(
        x for x in step.operands[0].partial_sums if x.axis not in collective.members.axes
    )
