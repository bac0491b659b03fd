"""What an equation that talks to no other device makes of the differences in its operands."""

from collections.abc import Iterable

import jax.numpy as jnp
from jax.extend.core import primitives as p

from xlaops._check import sameness
from xlaops._check.facts import parts
from xlaops._check.facts.differences import (
    AGREED,
    Belief,
    Difference,
    Differences,
    join,
    merged,
    weakened,
)
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import COMPARISONS, ELEMENTWISE, HASHES, OVERWRITES, Family

#: Of two operands that depend on the position, these may give what does not.
CANCELLING = COMPARISONS | Family(p.add_p, p.sub_p, p.xor_p, p.div_p, p.rem_p)
EQUALITIES = Family(p.eq_p, p.ne_p)
#: Given different operands, these give different results.
KEEPING_APART = HASHES | Family(p.broadcast_in_dim_p, "random_wrap", "random_unwrap")


def after(step: Step, result: int) -> Differences:
    """For the result at this position, whose table is not known."""
    given = [operand.differences for operand in step.operands]
    if not any(given):
        return AGREED
    if step.primitive is p.sort_p:
        keys = step.equation.params["num_keys"]
        given = [each if k < keys or k == result else AGREED for k, each in enumerate(given)]
    found = (
        _elementwise(step, given) if step.primitive in ELEMENTWISE else _moved(step, given, result)
    )
    if step.primitive in HASHES:
        return merged(each._replace(is_positional=False) for each in found)
    if step.primitive not in KEEPING_APART and all(operand.table for operand in step.operands):
        return weakened(found, Belief.DOUBTFUL, step.origin(f"a {step.name} of the position"))
    return found


def _elementwise(step: Step, given: list[Differences]) -> Differences:
    found = join(*given)
    if _gives_a_constant(step):
        # `0 * x` is a common way to give zeros the type of `x`, and to test `x` for a NaN.
        if not jnp.issubdtype(step.equation.outvars[0].aval.dtype, jnp.inexact):
            return AGREED
        return weakened(found, Belief.IF_NOT_FINITE, step.origin("zero times a value"))
    if step.primitive in CANCELLING and all(given):
        found = _cancelled(step, found, *given)
    if step.primitive in EQUALITIES or step.primitive is p.is_finite_p or _is_cast_to_bool(step):
        found = _tested_for_nan(step, found)
    return found


def _is_zero(step: Step) -> bool:
    return any(each.table and not each.table.rows.any() for each in step.operands)


def _is_of_itself(step: Step) -> bool:
    return step.equation.invars[0] is step.equation.invars[-1]


def _is_cast_to_bool(step: Step) -> bool:
    is_cast = step.equation.primitive is p.convert_element_type_p
    return is_cast and step.equation.outvars[0].aval.dtype == bool


def _gives_a_constant(step: Step) -> bool:
    primitive = step.equation.primitive
    if primitive is p.mul_p or primitive is p.and_p:
        return _is_zero(step)
    if primitive is p.or_p:
        rows = [each.table.rows for each in step.operands if each.table]
        return any(each.dtype == bool and each.all() for each in rows)
    if step.primitive in COMPARISONS and _is_of_itself(step):
        return not jnp.issubdtype(step.equation.invars[0].aval.dtype, jnp.inexact)
    return primitive in (p.sub_p, p.xor_p) and _is_of_itself(step)


def _cancelled(step: Step, found: Differences, *sides: Differences) -> Differences:
    """`(me - k) % n == me` is `k == 0`, on every device."""
    left, right = ({a for d in side if d.is_positional for a in d.split.axes} for side in sides)
    if not (shared := left & right):
        return found
    doubted = {each for each in found if each.is_positional and shared & {*each.split.axes}}
    origin = step.origin("two functions of the position that meet")
    return join(found - doubted, weakened(doubted, Belief.DOUBTFUL, origin))


def _tested_for_nan(step: Step, found: Differences) -> Differences:
    if not (dormant := {each for each in found if each.belief is Belief.IF_NOT_FINITE}):
        return found
    is_sure = not _is_cast_to_bool(step) and sameness.are_copies(step)
    if not (is_sure or _is_zero(step) or _is_cast_to_bool(step)):
        return found
    belief = Belief.SURE if is_sure else Belief.DOUBTFUL
    return merged([*(found - dormant), *(each._replace(belief=belief) for each in dormant)])


def _moved(step: Step, given: list[Differences], result: int) -> Differences:
    if step.primitive not in parts.PLACING and not any(d.part for each in given for d in each):
        return join(*given)
    found: list[Difference] = []
    if step.primitive in OVERWRITES:
        found.extend(_in_both(given[0], given[1 if step.primitive is not p.scatter_p else 2]))
    for position, differences in enumerate(given):
        for each in differences:
            part = parts.after(step, position, each.part, result)
            if part == parts.PERHAPS:
                origin = step.origin("a slice of an array of which only some elements differ")
                found.extend(weakened([each._replace(part=None)], Belief.UNSEEN, origin))
            elif part != parts.NOWHERE:
                found.append(each._replace(part=part))
    return merged(d._replace(part=parts.unless_whole(d.part, step, result)) for d in merged(found))


def _in_both(old: Differences, new: Differences) -> Iterable[Difference]:
    """Those that hold for the whole result of an update, wherever it lands."""
    updated = {(each.split, each.belief) for each in new if each.part is None}
    return (each for each in old if each.part is None and (each.split, each.belief) in updated)
