"""Reads and writes of mutable references. The facts about one are those about its contents."""

from collections.abc import Sequence

from jax.extend.core import primitives as p

from xlaops._check.facts import differences, parts
from xlaops._check.facts.differences import Certainty, Differences
from xlaops._check.facts.lattice import Facts
from xlaops._check.steps import Step


def accessed(step: Step) -> Sequence[Facts]:
    writes = step.primitive is not p.get_p
    indices = step.operands[1 + writes :]
    is_whole = not indices and step.shape(0) == (step.shape(1) if writes else step.result_shape())
    place = differences.join(*(index.differences for index in indices))
    if writes:
        step.written[0] = _written(step, is_whole, place)
    if not step.equation.outvars:
        return []
    return [step.operands[0] if is_whole else _read(step, place)]


def _written(step: Step, is_whole: bool, place: Differences) -> Facts:
    held, new = step.operands[:2]
    overwrites = step.primitive is p.swap_p
    if overwrites and is_whole:
        return new
    old, added = held.differences, new.differences
    if not is_whole:
        added = _somewhere(added) | (old & added)
        old = _somewhere(old) if overwrites else old
    return Facts(differences.merged(old | added | place), gradients=held.gradients | new.gradients)


def _somewhere(found: Differences) -> Differences:
    return frozenset(difference._replace(part=parts.SOMEWHERE) for difference in found)


def _read(step: Step, place: Differences) -> Facts:
    held = step.operands[0].differences
    partial = {difference for difference in held if difference.part}
    origin = step.origin("a slice of a reference of which only some elements differ")
    unsure = differences.everywhere(differences.weakened(partial, Certainty.UNSEEN, origin))
    return Facts(differences.join(held - partial, unsure, place))
