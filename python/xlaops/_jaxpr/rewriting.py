"""Reading and rewriting jaxprs, whose classes differ between versions of JAX."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, jaxprs_in_params


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those inside other equations too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def rewritten(value: Any, edit: Callable[[Any], Any]) -> Any:
    """`value` with `edit` applied to each equation of each jaxpr in it, at any depth.

    What does not change stays the same object, since JAX's caches go by identity.
    """
    if type(value) in (tuple, list):
        items = [rewritten(item, edit) for item in value]
        return value if _are_same(items, value) else type(value)(items)
    if isinstance(value, Jaxpr):
        edited = [edit(_with_rewritten_parameters(each, edit)) for each in value.eqns]
        return value if _are_same(edited, value.eqns) else value.replace(eqns=edited)
    if isinstance(value, ClosedJaxpr):
        inner = rewritten(value.jaxpr, edit)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    return value


def _with_rewritten_parameters(equation: Any, edit: Callable[[Any], Any]) -> Any:
    parameters = {name: rewritten(value, edit) for name, value in equation.params.items()}
    is_same = _are_same(parameters.values(), equation.params.values())
    return equation if is_same else equation.replace(params=parameters)


def _are_same(these: Any, those: Any) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


class _Interception(Primitive):
    multiple_results = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__("xlaops_interception")
        self.function = function

    def bind(self, *operands: Any, **_: Any) -> Any:
        return self.function(*operands)


def evaluate(
    jaxpr: Any, instead: Callable[[Any], Callable[..., Any] | None], *operands: Any
) -> Any:
    """Runs a closed jaxpr. `instead` may give a function to call in place of an outer equation."""
    edited = [
        each.replace(primitive=_Interception(other), params={})
        if (other := instead(each))
        else each
        for each in jaxpr.eqns
    ]
    opened = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    return jax.core.eval_jaxpr(opened.replace(eqns=edited), jaxpr.consts, *operands)
