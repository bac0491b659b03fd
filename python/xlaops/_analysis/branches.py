"""Results that every branch of a conditional makes in the same way, as a step counter often is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from xlaops._analysis.local import IDENTITIES
from xlaops._jax import jaxprs

#: How many equations deep two branches are compared.
MAX_DEPTH = 4


def shared_results(conditional: Any) -> list[bool]:
    """For each result, whether it is sure not to depend on the branch that is taken."""
    first, *others = (
        _recipes(jaxprs.opened(branch)[0], conditional.invars[1:])
        for branch in conditional.params["branches"]
    )
    return [all(other[k] == recipe for other in others) for k, recipe in enumerate(first)]


def _recipes(branch: Any, operands: Sequence[Any]) -> list[Any]:
    given = dict(zip(branch.invars, operands, strict=True))
    makers = {each: maker for maker in branch.eqns for each in maker.outvars}

    def recipe(atom: Any, depth: int) -> Any:
        if isinstance(atom, Literal):
            value = np.asarray(atom.val)
            return value.dtype, value.shape, value.tobytes()
        if atom in given:
            return recipe(given[atom], 0) if isinstance(given[atom], Literal) else given[atom]
        maker = makers.get(atom)
        if maker is None or maker.effects or not depth:
            return object()
        position = maker.outvars.index(atom)
        if maker.primitive.name in IDENTITIES:
            return recipe(maker.invars[position], depth - 1)
        inputs = [recipe(each, depth - 1) for each in maker.invars]
        return maker.primitive, position, maker.params, inputs

    return [recipe(atom, MAX_DEPTH) for atom in branch.outvars]
