"""Recognises values that are equal because they are computed in the same way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from xlaops._check.steps import Region, Step
from xlaops._jaxpr.primitives import IDENTITIES

#: How many equations deep two values are compared.
MAX_DEPTH = 4


def are_copies(step: Step) -> bool:
    """Tells whether all the operands are equal."""
    first, *others = step.equation.invars
    if any(operand != step.operands[0] for operand in step.operands):
        return False
    recipe = _recipe(first, step.region.makers, {}, MAX_DEPTH)
    return all(_recipe(other, step.region.makers, {}, MAX_DEPTH) == recipe for other in others)


def shared_results(branches: Sequence[Region], operands: Sequence[Any]) -> list[bool]:
    """Tells for each result of a `cond` whether all branches compute it alike."""
    recipes = []
    for branch in branches:
        given = dict(zip(branch.jaxpr.invars, operands, strict=True))
        recipes.append([_recipe(x, branch.makers, given, MAX_DEPTH) for x in branch.jaxpr.outvars])
    return [
        all(other == first for other in others) for first, *others in zip(*recipes, strict=True)
    ]


def _recipe(atom: Any, makers: Mapping[Any, Any], given: Mapping[Any, Any], depth: int) -> Any:
    """Describes how a value is computed. `given` maps the jaxpr's inputs to outer values."""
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
    inputs = [_recipe(atom, makers, given, depth - 1) for atom in maker.invars]
    return maker.primitive, position, maker.params, inputs
