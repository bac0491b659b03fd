"""The stacks of the user's calls that JAX records with the equations of a jaxpr."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location, Locator, Stack
from xlaops._jaxpr import walk


def stack_of(equation: JaxprEqn, caller: Stack = ()) -> Stack:
    """An equation's frames end at the function that JAX traced. `caller` is where that is run."""
    return locations.stack_of_traceback(equation.source_info.traceback) + caller


def with_callers(program: ClosedJaxpr | Jaxpr) -> Iterator[tuple[JaxprEqn, Stack]]:
    """Yields each equation at any depth, with the stack of the call that runs its jaxpr."""
    outermost: Stack = ()
    return walk.with_context(program, outermost, stack_of)


def locator_for(program: ClosedJaxpr | Jaxpr) -> Locator:
    """Returns the locator that all commands use for the lines of this program."""
    return Locator(lambda: (stack_of(*pair) for pair in with_callers(program)))


def stacks_of_results(jaxpr: Jaxpr) -> list[Stack]:
    """Returns the stack of the equation that makes each result, inside any `jit` that it calls."""
    made: dict[int, Stack] = {}
    results = {id(variable) for variable in jaxpr.outvars}
    for equation in jaxpr.eqns:
        if not results.isdisjoint(map(id, equation.outvars)):
            inner: list[Stack] = [()] * len(equation.outvars)
            if equation.primitive is primitives.jit_p:
                inner = stacks_of_results(*walk.bodies(equation))
            for variable, stack in zip(equation.outvars, inner, strict=True):
                made[id(variable)] = stack + stack_of(equation)
    return [made.get(id(variable), ()) for variable in jaxpr.outvars]


def definition_of(traced: object) -> Location:
    """Returns where the function of a jaxpr is defined, or one that JAX has wrapped to trace."""
    # JAX keeps this only as text: `name at path:line`.
    text = getattr(getattr(traced, "debug_info", None), "func_src_info", None) or ""
    path, _, line = text.partition(" at ")[2].rpartition(":")
    return Location(path, int(line)) if line.isdecimal() else locations.NOWHERE


def is_made_by(equation: JaxprEqn, function: str) -> bool:
    """Tells whether the equation, or the one that it transposes, came from JAX's `function`."""
    traceback: Any = equation.source_info.traceback
    for code in traceback.raw_frames()[0] if traceback else ():
        if not locations.is_in_jax(code.co_filename):
            break
        if function in code.co_qualname.split("."):
            return True
    return False
