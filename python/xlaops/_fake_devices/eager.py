"""Runs eager JAX code without allocating its large arrays, or any that go on fake devices.

`jax.eval_shape` would do that too, but it loses shardings and the values of small arrays, and what
the code keeps in closures and caches is useless afterwards. So this is a trace of our own. As in
JAX's eager mode, each primitive becomes a jitted call. A small call is run, and any other gives
`Unallocated` arrays that are sharded as its results would be.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.core import Primitive
from jax.extend.core.primitives import jit_p
from jax.sharding import Mesh, NamedSharding

from xlaops._fake_devices import calls, on_cpu, shardings, unallocated, values, watching
from xlaops._fake_devices.allocations import Allocation
from xlaops._fake_devices.devices import is_fake
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._fake_devices.values import Value
from xlaops._jax import current_mesh


class _Trace(jax.core.Trace):
    def stage_value(self, val: Any) -> Any:
        if isinstance(val, jax.Array):
            return val
        mesh = current_mesh.concrete()
        if shardings.byte_count(aval := jax.typeof(val)) <= on_cpu.MAX_BYTES:
            with jax.core.eval_context() if shardings.is_real(mesh) else on_cpu.evaluating():
                return core.find_top_trace(()).stage_value(val)
        return uploaded(aval, values.constant(val))

    def process_primitive(self, primitive: Primitive, args: Any, params: Any, /) -> Any:
        for operand in args:
            if isinstance(operand, Unallocated):
                operand.require_alive()
        with core.set_current_trace(self):
            results = _results(primitive, args, params)
        return results if primitive.multiple_results else results[0]

    def process_shard_map(self, primitive: Primitive, fun: Any, args: Any, **params: Any) -> Any:
        trees = []

        def shard_map(*operands: Any) -> list[Any]:
            with core.take_current_trace() as trace:
                trees.append(trace.process_shard_map(primitive, fun, operands, **params))
            return list(trees[0])

        with core.set_current_trace(self):
            results = jax.jit(shard_map)(*args)
        return trees[0].update(results)

    def _called(self, fun: Any, args: Any) -> Any:
        with core.set_current_trace(self):
            return fun.call_wrapped(*args)

    def process_call(self, primitive: Any, fun: Any, args: Any, params: Any, /) -> Any:
        return self._called(fun, args)

    def process_custom_jvp_call(self, primitive: Any, fun: Any, *rest: Any, **_: Any) -> Any:
        return self._called(fun, rest[-1])

    process_custom_vjp_call = process_custom_jvp_call


#: One for the process, since Flax refuses to change an object under another trace than its maker's.
_TRACE = _Trace()  # type: ignore[no-untyped-call]


def is_outermost() -> bool:
    """Whether the code that is running would be eager without `tracing`."""
    return core.find_top_trace(()) is _TRACE


def tracing() -> AbstractContextManager[Any]:
    """Use `patches.allocating_little`, which also covers the functions that skip every trace."""
    context: AbstractContextManager[Any] = core.set_current_trace(_TRACE)
    return context


def array(
    aval: Any,
    placement: NamedSharding | None,
    recipe: Value | None = None,
    allocation: Allocation | None = None,
) -> Unallocated:
    """Makes an array. With no placement it lies on the default device, and is not committed."""
    if placement and isinstance(aval, jax.core.ShapedArray):
        sharding = None if shardings.is_lone(placement.mesh) else placement
        struct = jax.ShapeDtypeStruct(
            aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type
        )
        aval = jax.typeof(struct)
        if shardings.is_in_host_memory(placement):
            aval = aval.update(memory_space=jax.memory.Space.Host)
    allocation = allocation or unallocated.allocation_for(aval, placement or default_placement())
    return Unallocated(_TRACE, aval, placement, allocation, recipe)


def placed(
    operation: str, aval: Any, placement: NamedSharding | None, recipe: Value | None = None
) -> Unallocated:
    """Makes an array that a program puts on devices with no computation."""
    result = array(aval, placement, recipe)
    watching.current().placed(operation, result.allocation)
    return result


def uploaded(aval: Any, recipe: Value | None) -> Unallocated:
    """Makes what `jnp.asarray` does of a NumPy array: a copy on each device of the current mesh."""
    mesh = current_mesh.concrete()
    is_committed = watching.current().is_script and not mesh.empty
    return placed(
        "jnp.asarray", aval, NamedSharding(mesh, jax.P()) if is_committed else None, recipe
    )


def on_host(aval: Any, recipe: Value | None = None) -> Unallocated:
    """Makes an array that stands for one of NumPy's."""
    aval = jax.core.ShapedArray(aval.shape, jax.dtypes.canonicalize_dtype(aval.dtype, True))
    return array(aval, None, recipe, unallocated.allocation_for(aval, None))


def default_placement() -> NamedSharding:
    config: Any = jax.config
    device = config.jax_default_device
    if not isinstance(device, jax.Device):
        device = jax.local_devices(backend=device)[0]
    return shardings.on_device(device)


def recipe_of(operand: Any) -> Value | None:
    return operand.recipe if isinstance(operand, Unallocated) else values.constant(operand)


def _results(primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    if primitive is jit_p:
        return _jit(args, params)
    if primitive.name == "platform_index":
        return [on_cpu.platform_index(params["platforms"])]
    if primitive.name == "device_put":
        moves = zip(args, params["devices"], params["copy_semantics"], strict=True)
        return [_device_put(x, target, copying.name) for x, target, copying in moves]
    if primitive.ref_primitive:
        return _reference(primitive, args, params)
    results = _as_jitted(primitive, tuple(params.items()))(*args)
    return list(results) if primitive.multiple_results else [results]


@functools.lru_cache(4096)
def _as_jitted(primitive: Primitive, params: tuple[tuple[str, Any], ...]) -> Any:
    def apply(*args: Any) -> Any:
        return primitive.bind(*args, **dict(params))

    apply.__name__ = apply.__qualname__ = primitive.name
    return jax.jit(apply)


def _reference(primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    """Makes or freezes a reference, which no jitted function may do for its caller."""
    if not any(isinstance(x, Unallocated) for x in args):
        with on_cpu.evaluating():
            return on_cpu.bind(primitive, args, params)
    aval, _ = primitive.abstract_eval(*map(jax.typeof, args), **params)
    return [] if primitive.multiple_results else [placed(primitive.name, aval, args[0].placement)]


def _jit(args: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    call, watcher = calls.of(params, args), watching.current()
    watcher.calling(call, args)
    is_real = not any(isinstance(x, Unallocated) for x in args)
    if is_real and not (call.is_placed and is_fake(call.mesh)) and on_cpu.can_bind(jit_p, params):
        if shardings.is_real(call.mesh):
            with jax.core.eval_context():
                return list(jit_p.bind(*args, **params))
        with on_cpu.evaluating():
            return on_cpu.bind(jit_p, args, params)
    avals = call.jaxpr.out_avals
    recipes = values.of_primitive(jit_p, params, list(map(recipe_of, args)), avals)
    placements = call.result_shardings
    _donate(call, args)
    if runs_on_host(call, args):
        return list(map(on_host, avals, recipes))
    if not (call.is_placed or watcher.is_script or _has_explicit_axes(call.mesh)):
        # The current mesh is one that we entered for a `build`, whose step may place the array.
        placements = [None] * len(avals)
    return list(map(array, avals, placements, recipes))


def _has_explicit_axes(mesh: Mesh | None) -> bool:
    return bool(mesh and mesh.explicit_axes)


def runs_on_host(call: calls.Call, operands: Sequence[Any]) -> bool:
    """Whether a script's call stands for NumPy's own arithmetic, as in `restored.astype(dtype)`."""
    homes = {x.allocation.mesh for x in operands if isinstance(x, Unallocated)}
    return (
        watching.current().is_script and homes == {None} and not (call.is_placed or call.is_users)
    )


def _donate(call: calls.Call, operands: Sequence[Any]) -> None:
    """JAX deletes a donated operand only if a result can take its place."""
    if not any(call.donated):
        return
    own = own_allocations(call, operands)
    room = collections.Counter(
        map(shardings.shard_bytes, call.jaxpr.out_avals, call.result_shardings)
    )
    for operand in itertools.compress(operands, call.donated):
        if isinstance(operand, Unallocated) and operand.allocation in own:
            size = shardings.shard_bytes(operand.aval, operand.placement)
            if room[size]:
                room[size] -= 1
                operand.delete()


def own_allocations(call: calls.Call, operands: Sequence[Any]) -> set[Allocation]:
    """Returns the buffers that a call uses as they are. It copies an uncommitted operand."""
    arrays = (x for x in operands if isinstance(x, Unallocated) and not x.is_deleted())
    return {x.allocation for x in arrays if x.committed or not call.mesh or call.mesh.size == 1}


def _device_put(x: Any, target: Any, copying: str) -> Any:
    aval, source = jax.typeof(x), x.placement if isinstance(x, Unallocated) else None
    is_small = not isinstance(x, Unallocated) and shardings.byte_count(aval) <= on_cpu.MAX_BYTES
    if isinstance(target, jax.memory.Space):
        if is_small:
            return x
        mesh = current_mesh.concrete()
        source = source or (default_placement() if mesh.empty else NamedSharding(mesh, jax.P()))
        is_host = target == jax.memory.Space.Host
        target = source.with_memory_kind("pinned_host" if is_host else "device")
    wanted = shardings.named(target)
    wanted = shardings.with_devices(wanted) if wanted else source
    if is_small and not (wanted and is_fake(wanted.mesh) and not shardings.is_lone(wanted.mesh)):
        with on_cpu.evaluating():
            return jax.device_put(x, target if wanted and shardings.is_real(wanted.mesh) else None)
    is_there = isinstance(x, Unallocated) and _is_there_already(x, wanted)
    if (
        not is_there
        and wanted
        and isinstance(wanted.mesh, Mesh)
        and not wanted.is_fully_addressable
    ):
        # JAX either reshards the array, or checks that every host has passed the same one.
        watching.current().synchronizing(
            "jax.device_put", None if isinstance(x, Unallocated) else x
        )
    if not isinstance(x, Unallocated):
        x = x if isinstance(x, jax.Array | np.ndarray) else np.asarray(x, aval.dtype)
        return placed("jax.device_put", aval, wanted, values.constant(x))
    if copying != "ALWAYS_COPY" and is_there:
        return array(aval, wanted, x.recipe, x.allocation)
    result = placed("jax.device_put", aval, wanted, x.recipe)
    if copying == "DONATE_INPUT":
        x.delete()
    return result


def _is_there_already(x: Unallocated, wanted: NamedSharding | None) -> bool:
    if not x.placement:
        return x.allocation.mesh == (wanted or default_placement()).mesh
    return bool(wanted and x.placement.is_equivalent_to(wanted, x.ndim))
