"""From what the user hands to `inspect` to a program that is lowered for a slice."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from xlaops._check.check import traceable
from xlaops._check.replicas import without_warnings
from xlaops._fake_devices.devices import is_fake
from xlaops._inspect.partitioner import lowered
from xlaops._jax import current_mesh
from xlaops._native import refusal
from xlaops._program import building
from xlaops._program.topologies import Topology, topology_of

OP = "tpu.inspect"


class Program(NamedTuple):
    lowered: jax.stages.Lowered
    #: None for one that came lowered.
    jaxpr: Any
    mesh: Mesh
    topology: Topology


def require_program(fn: Any, args: Sequence[Any]) -> None:
    if isinstance(fn, jax.stages.Lowered | jax.stages.Traced):
        if args:
            message = f"a {type(fn).__name__} has its arguments already, got {len(args)} more"
            raise refusal(OP, "type", message)
    elif not callable(fn):
        raise refusal(OP, "type", f"fn must be a function or a Lowered, got {type(fn).__name__}")


def lower(fn: Any, args: Sequence[Any], entered: Mesh | None) -> Program:
    """`entered` is the mesh that the caller has made current, if any."""
    if isinstance(fn, jax.stages.Lowered):
        return _placed(fn, None, entered)
    if isinstance(fn, jax.stages.Traced):
        current_mesh.require_no_other(fn.jaxpr.jaxpr)
        return _placed(lowered.for_tpu(fn), fn.jaxpr, entered)
    args = jax.tree.map(lambda leaf: traceable(leaf, OP), tuple(args))
    if entered is None and is_fake(mesh := _mesh_of(args)):
        # The program may ask which devices it has, or name axes without a mesh.
        return building.use(lambda _: (fn, args), mesh, lambda *_: lower(fn, args, mesh), op=OP)
    with without_warnings():
        traced = _traced(fn, args)
    return lower(traced, (), entered)


def _mesh_of(args: Any) -> Any:
    described = [each for each in jax.tree.leaves(args) if isinstance(each, jax.ShapeDtypeStruct)]
    meshes = [
        current_mesh.concrete(),
        *(getattr(each.sharding, "mesh", None) for each in described),
    ]
    return next((each for each in meshes if isinstance(each, Mesh) and not each.empty), None)


def _traced(fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if isinstance(fn, jax.stages.Wrapped):
        traced = fn.trace(*args)
        # Flax's `nnx.jit` wraps JAX's own, which also returns the state that the function changes.
        return getattr(traced, "traced", traced)
    # As `check` does, a function that is not jitted gets what is no array as it is.
    static = [k for k, arg in enumerate(args) if isinstance(arg, int | str) or callable(arg)]
    static = [k for k in static if jax.tree_util.all_leaves([args[k]])]
    traced = jax.jit(fn, static_argnums=static).trace(*args)
    if donated := _donated_within(traced.jaxpr.jaxpr, args, static):
        return jax.jit(fn, static_argnums=static, donate_argnums=donated).trace(*args)
    return traced


def _donated_within(jaxpr: Any, args: tuple[Any, ...], static: list[int]) -> list[int]:
    """The arguments that a wrapper donates to a jitted function. Our `jit` would undo that."""
    gifts = {
        id(operand)
        for equation in jaxpr.eqns
        for operand, is_donated in zip(
            equation.invars, equation.params.get("donated_invars", ()), strict=False
        )
        if is_donated
    }
    parameters = iter(jaxpr.invars)
    traced = {k: jax.tree.leaves(arg) for k, arg in enumerate(args) if k not in static}
    given = {k: [id(next(parameters, None)) for _ in leaves] for k, leaves in traced.items()}
    return [k for k, own in given.items() if own and gifts.issuperset(own)]


def _placed(program: jax.stages.Lowered, jaxpr: Any, entered: Mesh | None) -> Program:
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
    if lowered.partitions_in_python(program):
        message = (
            "the program uses custom_partitioning, whose Python rules the partitioner's process "
            "cannot call. Wrap that op in shard_map over all the axes"
        )
        raise refusal(OP, "custom_partitioning", message)
    return Program(program, jaxpr, mesh, topology)


def _long_axes(mesh: Mesh) -> list[tuple[str, int]]:
    return [(name, size) for name, size in mesh.shape.items() if size > 1]
