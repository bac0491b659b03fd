"""Values that are the same because they are made in the same way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from xlaops._check.steps import Region, Step
from xlaops._jaxpr.primitives import IDENTITIES

#: How many equations deep two values are compared.
MAX_DEPTH = 4


def are_copies(step: Step) -> bool:
    """Whether all the operands are the same."""
    first, *others = step.equation.invars
    if any(each != step.operands[0] for each in step.operands):
        return False
    recipe = _recipe(first, step.region.makers, {}, MAX_DEPTH)
    return all(_recipe(each, step.region.makers, {}, MAX_DEPTH) == recipe for each in others)


def shared_results(branches: Sequence[Region], operands: Sequence[Any]) -> list[bool]:
    """For each result of a conditional, whether all branches make it alike, as a step counter."""
    recipes = []
    for branch in branches:
        given = dict(zip(branch.jaxpr.invars, operands, strict=True))
        recipes.append([_recipe(x, branch.makers, given, MAX_DEPTH) for x in branch.jaxpr.outvars])
    return [
        all(other == first for other in others) for first, *others in zip(*recipes, strict=True)
    ]


def _recipe(atom: Any, makers: Mapping[Any, Any], given: Mapping[Any, Any], depth: int) -> Any:
    """`given` has what the jaxpr's inputs stand for."""
    if not isinstance(atom, Literal):
        atom = given.get(atom, atom)
    if isinstance(atom, Literal):
        value = np.asarray(atom.val)
        return value.dtype, value.shape, value.tobytes()
    maker = makers.get(atom)
    if maker is None or maker.effects or not depth:
        return atom
    position = maker.outvars.index(atom)
    if maker.primitive in IDENTITIES:
        return _recipe(maker.invars[position], makers, given, depth - 1)
    inputs = [_recipe(each, makers, given, depth - 1) for each in maker.invars]
    return maker.primitive, position, maker.params, inputs
