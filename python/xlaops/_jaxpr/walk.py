"""The one recursive walk over a jaxpr, and the one rewrite.

The walk sees into hijax primitives, which hold a Python function in place of a jaxpr. The rewrite
leaves them whole, with their custom derivatives.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive

from xlaops._jaxpr import hijax, jaxprs

Context = TypeVar("Context")
Value = TypeVar("Value")


def bodies(equation: JaxprEqn) -> list[Jaxpr]:
    """Returns the jaxprs that the equation runs."""
    hidden = hijax.expanded(equation) if hijax.is_high(equation) else None
    held = [hidden] if hidden else jaxprs.bodies(equation.params)
    return [jaxprs.opened(body)[0] for body in held]


def with_context(
    program: ClosedJaxpr | Jaxpr, context: Context, enter: Callable[[JaxprEqn, Context], Context]
) -> Iterator[tuple[JaxprEqn, Context]]:
    """Yields each equation at any depth, in order, with the context of the jaxpr that it is in.

    `enter` gives the context of an equation's bodies. JAX traces a function once however often it
    is called, so a body comes once for each context in which it runs.
    """
    seen: set[tuple[Jaxpr, Context]] = set()

    def visit(jaxpr: Jaxpr, context: Context) -> Iterator[tuple[JaxprEqn, Context]]:
        for equation in jaxpr.eqns:
            yield equation, context
            if inner_jaxprs := bodies(equation):
                inner = enter(equation, context)
                for body in inner_jaxprs:
                    if (body, inner) not in seen:
                        seen.add((body, inner))
                        yield from visit(body, inner)

    return visit(jaxprs.opened(program)[0], context)


def equations(program: ClosedJaxpr | Jaxpr) -> Iterator[JaxprEqn]:
    """Yields each equation at any depth, in order. A body that is called twice comes once."""
    return (equation for equation, _ in with_context(program, None, lambda *_: None))


def rewritten(value: Value, edit: Callable[[JaxprEqn], JaxprEqn]) -> Value:
    """Applies `edit` to each equation of each jaxpr in `value`, at any depth, innermost first.

    What does not change stays the same object, since JAX's caches go by identity. An effect that
    `edit` adds is added to the equations and jaxprs around it.
    """
    done: dict[int, Any] = {}

    def rewrite(old: Any) -> Any:
        if type(old) in (tuple, list):
            items = list(map(rewrite, old))
            return old if _are_same(items, old) else type(old)(items)
        if isinstance(old, Jaxpr | ClosedJaxpr) and id(old) not in done:
            done[id(old)] = rewrite_jaxpr(old)
        return done.get(id(old), old)

    def rewrite_jaxpr(old: Any) -> Any:
        if not isinstance(old, Jaxpr):
            inner = rewrite(old.jaxpr)
            return old if inner is old.jaxpr else old.replace(jaxpr=inner)
        edited = [edit(with_rewritten_parameters(equation)) for equation in old.eqns]
        if _are_same(edited, old.eqns):
            return old
        return old.replace(eqns=edited, effects=_with_gained_effects(old, old.eqns, edited))

    def with_rewritten_parameters(equation: JaxprEqn) -> Any:
        parameters = {name: rewrite(old) for name, old in equation.params.items()}
        is_same = _are_same(parameters.values(), equation.params.values())
        if is_same:
            return equation
        before, after = jaxprs.bodies(equation.params), jaxprs.bodies(parameters)
        effects = _with_gained_effects(equation, before, after)
        return equation.replace(params=parameters, effects=effects)

    result: Value = rewrite(value)
    return result


def _with_gained_effects(outer: Any, before: Iterable[Any], after: Iterable[Any]) -> Any:
    pairs = zip(before, after, strict=True)
    gained = {effect for old, new in pairs for effect in new.effects if effect not in old.effects}
    return {*outer.effects, *gained} if gained else outer.effects


def _are_same(these: Iterable[Any], those: Iterable[Any]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


class _Interception(Primitive):
    multiple_results = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__("xlaops_interception")
        self.function = function

    def bind(self, *operands: Any, **_: Any) -> Any:
        return self.function(*operands)


def evaluate(
    jaxpr: Any,
    instead: Callable[[Any], Callable[..., Any] | None],
    *operands: Any,
    constants: Sequence[Any] | None = None,
) -> Any:
    """Runs a jaxpr. `instead` may return a function to call in place of an outer equation."""
    opened, own_constants = jaxprs.opened(jaxpr)
    edited = [
        equation.replace(primitive=_Interception(other), params={})
        if (other := instead(equation))
        else equation
        for equation in jaxpr.eqns
    ]
    given = own_constants if constants is None else constants
    return jax.core.eval_jaxpr(opened.replace(eqns=edited), given, *operands)
