"""Holds random draws constant, so that what follows a device's own draw can still be compared."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir

from xlaops._compare.run.programs import Program
from xlaops._diagnostics.locations import Location, Stack
from xlaops._jaxpr import stacks, views, walk
from xlaops._jaxpr.primitives import DRAWS

#: Stands for the primitive `draw`, and has the types of its results.
_held_p = Primitive("xlaops_held_draw")
_held_p.multiple_results = True


def _abstract_eval(*avals: Any, draw: Primitive, **parameters: Any) -> Any:
    results, effects = draw.abstract_eval(*avals, **parameters)
    return results if draw.multiple_results else [results], effects


def _lower(context: Any, *operands: Any, **_: Any) -> Any:
    def constants(*_: Any) -> list[Any]:
        # A uniform number from these bits is 1/3, so a usual dropout keeps everything.
        return [
            np.full(
                aval.shape,
                np.iinfo(aval.dtype).max // 3 if aval.dtype.kind == "u" else 1,
                aval.dtype,
            )
            for aval in context.avals_out
        ]

    return mlir.lower_fun(constants)(context, *operands)


_held_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(_held_p, _lower)


def _draws_inside(program: Program, kind: type) -> Iterator[Stack]:
    """Yields the stack of each draw that is inside an equation with this kind of view."""

    def enter(equation: JaxprEqn, context: tuple[bool, Stack]) -> tuple[bool, Stack]:
        is_inside, caller = context
        return is_inside or isinstance(views.view(equation), kind), stacks.stack_of(
            equation, caller
        )

    outermost: tuple[bool, Stack] = False, ()
    if any(equation.primitive in DRAWS for equation in program.equations):
        for equation, (is_inside, caller) in walk.with_context(program.traced, outermost, enter):
            if is_inside and equation.primitive in DRAWS:
                yield stacks.stack_of(equation, caller)


def first_to_hold(program: Program) -> Location | None:
    """Returns the line of the first draw in a `shard_map`, or None if there is none to hold.

    Nothing is held if a `while_loop` draws, since it may go on until it likes the number.
    """
    stack = next(_draws_inside(program, views.ShardMap), None)
    if stack is None or next(_draws_inside(program, views.While), None) is not None:
        return None
    return stacks.locator_for(program.traced).locate(stack)


def held(program: Program, *, everywhere: bool) -> Program:
    """Returns the program with constants for its draws: all of them, or those in a `shard_map`."""

    def hold(equation: JaxprEqn) -> Any:
        if equation.primitive not in DRAWS:
            return equation
        parameters = equation.params | {"draw": equation.primitive}
        return equation.replace(primitive=_held_p, params=parameters)

    def hold_inside(equation: JaxprEqn) -> Any:
        if not isinstance(view := views.view(equation), views.ShardMap):
            return equation
        return equation.replace(params=equation.params | {"jaxpr": walk.rewritten(view.body, hold)})

    traced = walk.rewritten(program.traced, hold if everywhere else hold_inside)
    return dataclasses.replace(program, traced=traced)
