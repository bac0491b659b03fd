"""Calls a user's `build(mesh) -> (fn, args)`."""

import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jax.sharding import Mesh

from xlaops._fake_devices import patches, unallocated
from xlaops._fake_devices.allocations import LEDGER
from xlaops._fake_devices.devices import is_fake
from xlaops._jax import current_mesh
from xlaops._native import InvalidArgumentError, refusal

Build = Callable[..., Any]
Result = TypeVar("Result")
#: The constraint that a function breaks if it is no `build`.
FORM = "build"


class Program(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]


def use(build: Build, mesh: Mesh, act: Callable[..., Result], *, op: str) -> Result:
    """Calls `build(mesh)` and then `act(fn, *args)`, both with the mesh entered.

    The weights that `build` makes are not allocated, and reach `act` as `jax.ShapeDtypeStruct`s.
    Both may be called again, if the program has a mesh of its own or needs its weights' values.
    """
    try:
        with patches.entered(mesh):
            return _use(build, mesh, act, op)
    except Exception as error:
        if not current_mesh.is_in_the_way(error):
            raise
        clash = error
    try:
        with patches.devices_seen(mesh):
            return _use(build, mesh, act, op)
    except Exception as error:
        raise (clash if current_mesh.is_missed(error) else error) from None


def _use(build: Build, mesh: Mesh, act: Callable[..., Result], op: str) -> Result:
    usage, program = LEDGER, None
    before = usage.peak = usage.total
    try:
        with patches.allocating_little():
            program = called(build, mesh, op=op)
            program = program._replace(args=unallocated.described(program.args))
            return act(program.fn, *program.args)
    except Exception as error:
        may_need_real_arrays = program is None or unallocated.bytes_alive() > before
        has_room = not is_fake(mesh) and _fits(usage.peak - before)
        is_refusal = isinstance(error, InvalidArgumentError) or current_mesh.is_in_the_way(error)
        if is_refusal or not (may_need_real_arrays and has_room):
            raise
    # The failure may come from an array without data, and CPU devices have room for real ones.
    fn, args = called(build, mesh, op=op)
    return act(fn, *args)


def _fits(count: int) -> bool:
    return count < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4


def called(build: Build, mesh: Mesh, *, op: str) -> Program:
    """Calls `build` as it is, with no mesh entered, and refuses a function that is no `build`."""
    advice = f"{getattr(build, '__name__', 'build')} must take the mesh and return (fn, args)"
    try:
        inspect.signature(build).bind(mesh)
    except (TypeError, ValueError) as error:
        raise refusal(op, FORM, f"{advice}: {error}") from None
    with patches.in_no_cluster():
        result = build(mesh)
    match result:
        case (fn, tuple() | list() as args) if callable(fn):
            return Program(fn, tuple(args))
    raise refusal(op, FORM, f"{advice}, with args a tuple; got {repr(result)[:100]}")
