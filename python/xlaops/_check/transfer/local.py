"""Follows differences among devices through an equation that does not communicate."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives as p
from numpy.typing import NDArray

from xlaops._check import sameness
from xlaops._check.facts import parts
from xlaops._check.facts.differences import (
    AGREED,
    Certainty,
    Difference,
    Differences,
    join,
    merged,
    weakened,
)
from xlaops._check.steps import Step
from xlaops._check.transfer import placement
from xlaops._jaxpr.jaxprs import type_of
from xlaops._jaxpr.primitives import COMPARISONS, ELEMENTWISE, HASHES, OVERWRITES, Family

#: Given two operands that depend on the device's position, these may cancel it out.
CANCELLING = COMPARISONS | Family(p.add_p, p.sub_p, p.xor_p, p.div_p, p.rem_p)
#: With one constant operand, these may hide some elements of the others.
MASKING = Family(p.select_n_p, p.mul_p, p.and_p)
EQUALITIES = Family(p.eq_p, p.ne_p)
#: Given different operands, these give different results.
KEEPING_APART = HASHES | Family(p.broadcast_in_dim_p, "random_wrap", "random_unwrap")


def after(step: Step, result: int) -> Differences:
    """Returns the differences of the result at this position, whose values are not known."""
    given = [operand.differences for operand in step.operands]
    if not any(given):
        return AGREED
    if step.primitive is p.sort_p:
        keys = step.equation.params["num_keys"]
        given = [facts if k < keys or k == result else AGREED for k, facts in enumerate(given)]
    found = (
        _elementwise(step, given) if step.primitive in ELEMENTWISE else _moved(step, given, result)
    )
    if step.primitive in HASHES:
        return merged(difference._replace(is_positional=False) for difference in found)
    if step.primitive not in KEEPING_APART and all(operand.table for operand in step.operands):
        return weakened(found, Certainty.DOUBTFUL, step.origin(f"a {step.name} of the position"))
    return found


def _elementwise(step: Step, given: list[Differences]) -> Differences:
    found = join(*_masked(step, given))
    if _gives_a_constant(step):
        # `0 * x` is a common way to give zeros the type of `x`, and to test `x` for a NaN.
        if not jnp.issubdtype(type_of(step.equation.outvars[0]).dtype, jnp.inexact):
            return AGREED
        return weakened(found, Certainty.IF_NOT_FINITE, step.origin("zero times a value"))
    if step.primitive in CANCELLING and all(given):
        found = _cancelled(step, found, *given)
    if step.primitive in EQUALITIES or step.primitive is p.is_finite_p or _is_cast_to_bool(step):
        found = _tested_for_nan(step, found)
    return found


def _masked(step: Step, given: list[Differences]) -> list[Differences]:
    """Keeps each operand's differences to the elements that a constant mask lets through."""
    if step.primitive not in MASKING:
        return given
    known = [x.table.rows[0] if x.table and not x.table.axes else None for x in step.operands]
    if step.primitive is p.select_n_p:
        if (which := known[0]) is None:
            return given
        return [given[0], *(_where(which == k, case) for k, case in enumerate(given[1:]))]
    for mask, other in zip(known, reversed(given), strict=True):
        if mask is not None and not mask.all():
            origin = step.origin("zero times a value")
            is_float = jnp.issubdtype(type_of(step.equation.outvars[0]).dtype, jnp.inexact)
            hidden = weakened(other, Certainty.IF_NOT_FINITE, origin) if is_float else AGREED
            return [_where(mask != 0, other), hidden] if mask.any() else given
    return given


def _where(mask: NDArray[np.bool_], differences: Differences) -> Differences:
    placed = ((old, parts.masked(old.part, mask)) for old in differences)
    return merged(old._replace(part=part) for old, part in placed if part != parts.NOWHERE)


def _is_zero(step: Step) -> bool:
    return any(operand.table and not operand.table.rows.any() for operand in step.operands)


def _is_of_itself(step: Step) -> bool:
    return step.equation.invars[0] is step.equation.invars[-1]


def _is_cast_to_bool(step: Step) -> bool:
    is_cast = step.equation.primitive is p.convert_element_type_p
    return is_cast and type_of(step.equation.outvars[0]).dtype == bool


def _gives_a_constant(step: Step) -> bool:
    primitive = step.equation.primitive
    if primitive is p.mul_p or primitive is p.and_p:
        return _is_zero(step)
    if primitive is p.or_p:
        rows = [operand.table.rows for operand in step.operands if operand.table]
        return any(row.dtype == bool and row.all() for row in rows)
    if step.primitive in COMPARISONS and _is_of_itself(step):
        return not jnp.issubdtype(type_of(step.equation.invars[0]).dtype, jnp.inexact)
    return primitive in (p.sub_p, p.xor_p) and _is_of_itself(step)


def _cancelled(step: Step, found: Differences, *sides: Differences) -> Differences:
    """Doubts positions that may cancel: `(me - k) % n == me` is `k == 0` on every device."""
    left, right = ({a for d in side if d.is_positional for a in d.grouping.axes} for side in sides)
    if not (shared := left & right):
        return found
    doubted = {
        difference
        for difference in found
        if difference.is_positional and shared & {*difference.grouping.axes}
    }
    origin = step.origin("two functions of the position that meet")
    return join(found - doubted, weakened(doubted, Certainty.DOUBTFUL, origin))


def _tested_for_nan(step: Step, found: Differences) -> Differences:
    if not (
        dormant := {
            difference for difference in found if difference.certainty is Certainty.IF_NOT_FINITE
        }
    ):
        return found
    is_sure = not _is_cast_to_bool(step) and sameness.are_copies(step)
    if not (is_sure or _is_zero(step) or _is_cast_to_bool(step)):
        return found
    certainty = Certainty.SURE if is_sure else Certainty.DOUBTFUL
    return merged(
        [*(found - dormant), *(difference._replace(certainty=certainty) for difference in dormant)]
    )


def _moved(step: Step, given: list[Differences], result: int) -> Differences:
    if step.primitive not in placement.PLACING and not any(
        d.part for of_operand in given for d in of_operand
    ):
        return join(*given)
    found: list[Difference] = []
    if step.primitive in OVERWRITES:
        found.extend(_in_both(given[0], given[1 if step.primitive is not p.scatter_p else 2]))
    for position, differences in enumerate(given):
        for difference in differences:
            part = placement.after(step, position, difference.part, result)
            if part == parts.PERHAPS:
                origin = step.origin("a slice of an array of which only some elements differ")
                found.extend(weakened([difference._replace(part=None)], Certainty.UNSEEN, origin))
            elif part != parts.NOWHERE:
                found.append(difference._replace(part=part))
    return merged(
        d._replace(part=placement.unless_whole(d.part, step, result)) for d in merged(found)
    )


def _in_both(old: Differences, new: Differences) -> Iterable[Difference]:
    """Returns the differences that hold for the whole result, wherever the update lands."""
    updated = {
        (difference.grouping, difference.certainty) for difference in new if difference.part is None
    }
    return (
        difference
        for difference in old
        if difference.part is None and (difference.grouping, difference.certainty) in updated
    )
