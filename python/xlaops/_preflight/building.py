"""Calls a user's `build(mesh) -> (fn, args)`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jax.sharding import Mesh

from xlaops._jax import stand_ins
from xlaops._native import refusal

Build = Callable[..., Any]
Result = TypeVar("Result")
#: The constraint that a function breaks if it is no `build`.
FORM = "build"


class Program(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]


def use(build: Build, mesh: Mesh, act: Callable[..., Result], *, op: str) -> Result:
    """`act(fn, *args)` for the program that `build` gives, with the mesh entered for both."""
    with stand_ins.entered(mesh):
        fn, args = called(build, mesh, op=op)
        return act(fn, *args)


def called(build: Build, mesh: Mesh, *, op: str) -> Program:
    """Just the call, with real arrays and no mesh entered. What is no `build` is refused."""
    advice = f"{getattr(build, '__name__', 'build')} must take the mesh and return (fn, args)"
    try:
        inspect.signature(build).bind(mesh)
    except (TypeError, ValueError) as error:
        raise refusal(op, FORM, f"{advice}: {error}") from None
    match result := build(mesh):
        case (fn, tuple() | list() as args) if callable(fn):
            return Program(fn, tuple(args))
    raise refusal(op, FORM, f"{advice}, with args a tuple; got {repr(result)[:100]}")
