"""Follows gradients through an equation, and notes where autodiff sums them."""

from jax.extend.core import primitives as p

from xlaops._check.collectives import Collective
from xlaops._check.facts import marks, repeats
from xlaops._check.facts.marks import Gradient, Gradients
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import JOINS, SLICES, Family
from xlaops._jaxpr.stacks import is_made_by

#: After these a gradient is still a gradient: it has been moved, added up or clipped.
KEEPING = (
    JOINS
    | SLICES
    | Family(p.broadcast_in_dim_p, p.pad_p, p.reshape_p, p.squeeze_p, p.transpose_p)
    | Family(p.convert_element_type_p, p.reduce_precision_p, p.reduce_sum_p, p.add_jaxvals_p)
    | Family(p.neg_p, p.clamp_p, p.max_p, p.min_p, p.select_n_p)
)
SCALING, ADDING = Family(p.mul_p, p.div_p), Family(p.add_p, p.sub_p)


def after(step: Step) -> Gradients:
    if not (marked := marks.union(operand.gradients for operand in step.operands)):
        return frozenset()
    others = [k for k, operand in enumerate(step.operands) if not operand.gradients]
    if step.primitive in ADDING:
        # Gradients may pile up on zeros. Added to weights, they make weights.
        stays = all(_is_filled(step, position) for position in others)
    else:
        stays = step.primitive in KEEPING or (step.primitive in SCALING and len(others) == 1)
    return marked if stays or step.is_backward else frozenset()


def _is_filled(step: Step, position: int) -> bool:
    operand, shape = step.operands[position], step.shape(position)
    constant = (repeats.is_constant(operand.repeats, shape, ~d) for d in range(len(shape)))
    return bool(operand.table or (shape and all(constant)))


def after_pvary(step: Step) -> Gradients:
    """Marks the gradient of a loss that was summed: the transpose of a `psum` is a `pvary`."""
    marked = step.operands[0].gradients
    if not (step.is_backward and is_made_by(step.equation, "psum")):
        return marked
    named = step.equation.params["axes"]
    return marked | {Gradient(axis, True) for axis in step.region.axes if axis[0] in named}


def after_collective(step: Step, collective: Collective) -> Gradients:
    marked, axes = step.operands[0].gradients, collective.members.axes
    others = frozenset(gradient for gradient in marked if gradient.axis not in axes)
    if not step.is_backward:
        return others
    if step.name != "psum_invariant":
        return marked
    totals = {gradient.axis for gradient in marked if gradient.is_of_total}
    return others | {Gradient(axis, axis in totals, step.origin("its use")) for axis in axes}
