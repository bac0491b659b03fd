"""Holds random draws constant, so that what follows a device's own draw can still be compared."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Primitive, primitives
from jax.interpreters import mlir

from xlaops._compare.run.programs import Program
from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.walk import rewritten

#: Those that make random numbers from a key.
DRAWS = frozenset(("random_bits", "random_gamma", "threefry2x32", "rng_bit_generator"))

#: Stands for `random_bits`. A uniform number from these bits is 1/3, so a usual dropout keeps all.
held_p = Primitive("xlaops_held_bits")
held_p.multiple_results = primitives.random_bits_p.multiple_results


def _bits(
    key: Any, *, shape: tuple[int, ...], bit_width: int, num_streams: int = 1, **_: Any
) -> list[Any]:
    return [jnp.full((*key.shape, *shape), (1 << bit_width) // 3, f"uint{bit_width}")] * num_streams


held_p.def_effectful_abstract_eval(primitives.random_bits_p.abstract_eval)
mlir.register_lowering(held_p, mlir.lower_fun(_bits, multiple_results=True))


def _draws_in(equation: Any) -> Iterator[list[Any]]:
    """Each draw, followed by the equations that it is inside."""
    if equation.primitive is primitives.random_bits_p:
        yield [equation]
    for body in jaxprs.bodies(equation.params):
        for inner in jaxprs.opened(body)[0].eqns:
            yield from ([*each, equation] for each in _draws_in(inner))


def first_on_a_device(program: Program) -> list[Any] | None:
    """The first draw in a `shard_map`, followed by the equations that it is inside."""
    maps = (each for each in program.equations if each.primitive.name == "shard_map")
    return next((draw for each in maps for draw in _draws_in(each)), None)


def can_be_held(program: Program) -> bool:
    """A loop that draws until it likes the number would never end."""
    loops = (each for each in program.equations if each.primitive is primitives.while_p)
    return not any(draw for each in loops for draw in _draws_in(each))


def held(program: Program, *, everywhere: bool) -> Program:
    """The program with constants for its draws: all of them, or those in a `shard_map`."""

    def hold(equation: Any) -> Any:
        is_draw = equation.primitive is primitives.random_bits_p
        return equation.replace(primitive=held_p) if is_draw else equation

    def hold_inside(equation: Any) -> Any:
        if equation.primitive.name != "shard_map":
            return equation
        inner = functools.partial(rewritten, edit=hold)
        return equation.replace(params={k: inner(v) for k, v in equation.params.items()})

    closed = rewritten(program.closed, hold if everywhere else hold_inside)
    return dataclasses.replace(program, closed=closed)
