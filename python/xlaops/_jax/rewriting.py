"""Reading and rewriting jaxprs, whose classes differ between versions of JAX."""

from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params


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
