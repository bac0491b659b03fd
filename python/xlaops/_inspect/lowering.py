"""Lowers for a TPU slice whatever the user hands to `inspect`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from xlaops._diagnostics.locations import NOWHERE
from xlaops._fake_devices.devices import is_fake
from xlaops._inspect.partitioner import lowered
from xlaops._jax import current_mesh
from xlaops._native import refusal
from xlaops._program import building, tracing
from xlaops._program.topologies import Topology, topology_of
from xlaops._program.tracing import TracedStep

OP = "tpu.inspect"


class Program(NamedTuple):
    lowered: jax.stages.Lowered
    #: None for a program that came lowered.
    step: TracedStep | None
    #: The names of the step's inputs, where those in the module are not the user's.
    names: list[str] | None
    mesh: Mesh
    topology: Topology
    unused: Sequence[lowered.UnusedArgument] = ()


def require_program(fn: Any, args: Sequence[Any]) -> None:
    if isinstance(fn, jax.stages.Lowered | jax.stages.Traced | TracedStep):
        if args:
            message = f"a {type(fn).__name__} has its arguments already, got {len(args)} more"
            raise refusal(OP, "type", message)
    elif not callable(fn):
        raise refusal(OP, "type", f"fn must be a function or a Lowered, got {type(fn).__name__}")


def lower(fn: Any, args: Sequence[Any], entered: Mesh | None) -> Program:
    """`entered` is the mesh that the caller has made current, if any."""
    if isinstance(fn, jax.stages.Lowered):
        return _placed(fn, None, None, entered)._replace(unused=lowered.unused_arguments(fn))
    if isinstance(fn, jax.stages.Traced):
        given = fn
        fn = TracedStep(given.jaxpr, [], [], NOWHERE, lambda: (given, None))
    if isinstance(fn, TracedStep):
        current_mesh.require_no_other(fn.jaxpr.jaxpr)
        traced, names = fn.jitted()
        program = _placed(lowered.for_tpu(traced), fn, names, entered)
        return program._replace(unused=lowered.unused_arguments(program.lowered, traced, names))
    if entered is None and is_fake(mesh := _mesh_of(args)):
        # The program may ask which devices it has, or name axes without a mesh.
        return building.use(lambda _: (fn, args), mesh, lambda *_: lower(fn, args, mesh), op=OP)
    return lower(tracing.trace(fn, args, op=OP), (), entered)


def _mesh_of(args: Any) -> Any:
    described = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.ShapeDtypeStruct)]
    meshes = [
        current_mesh.concrete(),
        *(getattr(leaf.sharding, "mesh", None) for leaf in described),
    ]
    return next((mesh for mesh in meshes if isinstance(mesh, Mesh) and not mesh.empty), None)


def _placed(
    program: jax.stages.Lowered,
    step: TracedStep | None,
    names: list[str] | None,
    entered: Mesh | None,
) -> Program:
    mesh = lowered.mesh(program) or entered
    # A program's own mesh often adds axes of size 1 to the one that it was given.
    if mesh and entered and list(mesh.devices.flat) == list(entered.devices.flat):
        mesh = entered if _long_axes(mesh) == _long_axes(entered) else mesh
    if not mesh or not (topology := topology_of(mesh.devices.flat[0])):
        where = f"a mesh of {mesh.devices.flat[0].platform} devices" if mesh else "no mesh"
        message = (
            f"the program is on {where}. Make one with xlaops.tpu.mesh, and describe each argument "
            "as jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))"
        )
        raise refusal(OP, "mesh", message)
    return Program(program, step, names, mesh, topology)


def _long_axes(mesh: Mesh) -> list[tuple[str, int]]:
    return [(name, size) for name, size in mesh.shape.items() if size > 1]
