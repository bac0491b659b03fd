"""Running a function once for each replica."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlaops._analysis.replicas import warn_of_divergence
from xlaops._arguments.tensors import cast_exactly, is_traced
from xlaops._jax import explicit
from xlaops._jax.empty import unread_if_empty
from xlaops._jax.errors import is_out_of_memory
from xlaops._jax.fusion import aware_of_neighbours
from xlaops._native import MAX_REPLICAS, refusal
from xlaops._replicas import processes
from xlaops._replicas.axes import BINDINGS, DEFAULT_AXIS, Binding, Debugger
from xlaops._replicas.rules import with_rules_among_replicas

OP = "replicate"
ARRAYS = (jax.Array, np.ndarray, np.generic, float, complex)
#: JAX takes these as they are, with or without `jax_enable_x64`.
KEPT_DTYPES = frozenset(
    map(np.dtype, ("?", "i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4", "c8", jnp.bfloat16))
)
MAX_MESHES = 64
#: Of one result on one device.
VAST_BYTES = 8 << 30
_config: Any = jax.config


class Layout(NamedTuple):
    """How a call's arguments are rebuilt from its arrays."""

    tree: Any
    #: For each array, whether it has a leading axis of replicas.
    is_stacked: tuple[bool, ...]
    #: The position, type and value of each leaf that is no array. The type tells 1 from True.
    constants: tuple[tuple[int, type, Hashable], ...] = ()

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        leaves = list(arrays)
        for position, _, value in self.constants:
            leaves.insert(position, value)
        return jax.tree.unflatten(self.tree, leaves)

    def specs(self, axis_name: Hashable) -> tuple[PartitionSpec, ...]:
        return tuple(
            PartitionSpec(axis_name) if is_ else PartitionSpec() for is_ in self.is_stacked
        )


def replicate(
    fn: Callable[..., Any],
    num_replicas: int,
    *,
    in_axes: Any = 0,
    axis_name: Hashable = DEFAULT_AXIS,
    debug: bool = False,
) -> Callable[..., Any]:
    """Gives a function that runs `fn` once for each replica, with collectives among them.

    Each replica gets a device. With too few devices they share one, with the same results.
    Like `jax.jit`, it traces `fn` once for each set of shapes.

    Args:
        fn: Takes and returns pytrees of one replica's arrays. Results gain a leading replica axis.
        num_replicas: How many replicas to run.
        in_axes: As in `jax.vmap`: the replica axis of each argument, or None to share it.
        axis_name: The name of the axis, for `lax.psum` and the like.
        debug: Whether to check traced values too, such as the offsets of a ragged all-to-all.
    """
    count = _checked_count(num_replicas)
    if not callable(fn):
        raise refusal(OP, "type", f"fn must be a function, got {type(fn).__name__}")
    if not isinstance(axis_name, Hashable) or isinstance(axis_name, int | tuple | None):
        raise refusal(OP, "type", f"axis_name must be one name, got {type(axis_name).__name__}")
    debugger = Debugger() if debug else None
    program = stage(_never_empty(fn) if debug else fn, count, Binding(axis_name, debugger))

    def launch(*args: Any, **kwargs: Any) -> Any:
        with processes.agreement() if _spans_processes() else nullcontext() as agree:
            mesh = _mesh(count, axis_name)
            layout, arrays = _flattened(args, kwargs, in_axes, count)
            if agree:
                agree(program.trace(layout, mesh, *map(processes.struct, arrays)).jaxpr)
        if isinstance(mesh, Mesh):
            shardings = (NamedSharding(mesh, spec) for spec in layout.specs(axis_name))
            arrays = list(map(_placed, arrays, shardings))
        results = program(layout, mesh, *arrays)
        vast.update(_vast_results(results, 1 if mesh is None else count))
        return results

    launch.__name__ = program.__name__
    vast: set[str] = set()
    cached = _guarded(_cached(launch, count, axis_name), vast)
    if debugger is None:
        return functools.wraps(fn, updated=())(cached)

    @functools.wraps(fn, updated=())
    def debugged(*args: Any, **kwargs: Any) -> Any:
        with debugger.watching():
            results, done = _guarded(launch, vast)(*args, **kwargs)
            jax.block_until_ready(list(map(_value, jax.tree.leaves((results, done)))))
        return results

    return debugged


def _never_empty(fn: Callable[..., Any]) -> Callable[..., Any]:
    """With one more result to wait for, so that checks run even if `fn` gives nothing."""
    return functools.wraps(fn, updated=())(lambda *args, **kwargs: (fn(*args, **kwargs), False))


def _vast_results(results: Any, devices: int) -> list[str]:
    sizes = ((x, x.size * x.dtype.itemsize) for x in jax.tree.leaves(results))
    return [
        f"{x.dtype}{x.shape}" for x, n in sizes if isinstance(n, int) and n >= VAST_BYTES * devices
    ]


def _guarded(run: Callable[..., Any], vast: set[str]) -> Callable[..., Any]:
    """Once a result has been vast, waits for results, so that running out of memory raises here."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            results = run(*args, **kwargs)
            if vast:
                jax.block_until_ready(list(map(_value, jax.tree.leaves(results))))
        except jax.errors.JaxRuntimeError as error:
            if vast and is_out_of_memory(error):
                shown = ", ".join(sorted(vast)[:4])
                raise MemoryError(
                    f"{OP}: the results are too large to allocate: {shown}"
                ) from error
            raise
        return results

    return guarded


def _cached(launch: Callable[..., Any], count: int, axis_name: Hashable) -> Callable[..., Any]:
    """Runs `launch` under `jit`, so once for each kind of call, unless it needs the values."""

    def launch_rebuilt(layout: Layout, *arrays: Any) -> Any:
        args, kwargs = layout.rebuild(arrays)
        return launch(*args, **kwargs)

    launch_rebuilt.__name__ = launch.__name__
    with_arrays = jax.jit(launch, inline=True)
    with_constants = jax.jit(launch_rebuilt, static_argnums=0, inline=True)
    # Replicas that share a device take any JAX array, so its type is all there is to look at.
    array_types: set[type] = set()

    def replicated(*args: Any, **kwargs: Any) -> Any:
        if array_types and not kwargs and array_types.issuperset(map(type, args)):
            return with_arrays(*args)
        is_alone, mesh = _setting(count, axis_name)
        if not is_alone:
            return launch(*args, **kwargs)
        leaves, tree = jax.tree_util.tree_flatten((args, kwargs))
        arrays, constants = [], []
        for position, leaf in enumerate(leaves):
            if _jit_can_take(leaf, mesh):
                arrays.append(leaf)
                if mesh is None and type(leaf) is not np.ndarray:
                    array_types.add(type(leaf))
            elif isinstance(leaf, ARRAYS) or not isinstance(leaf, Hashable):
                return launch(*args, **kwargs)
            else:
                constants.append((position, type(leaf), leaf))
        if constants:
            return with_constants(Layout(tree, (), tuple(constants)), *arrays)
        return with_arrays(*args, **kwargs)

    return replicated


def _jit_can_take(leaf: Any, mesh: Mesh | None) -> bool:
    """Whether it is an array with no value to check, on no device that it must be moved from."""
    if isinstance(leaf, jax.Array):
        return mesh is None or (not is_traced(leaf) and _may_stay(leaf, mesh))
    return type(leaf) is float or (type(leaf) is np.ndarray and leaf.dtype in KEPT_DTYPES)


def _may_stay(array: Any, mesh: Mesh) -> bool:
    if isinstance(array.sharding, NamedSharding):
        return bool(array.sharding.mesh == mesh)
    return not array.committed or (mesh.size == 1 and array.device == mesh.devices[0])


@functools.lru_cache(MAX_MESHES)
def _setting(count: int, axis_name: Hashable) -> tuple[bool, Mesh | None]:
    """Whether this is the only process, and the mesh of the replicas if each can have a device."""
    is_alone = jax.process_count() == 1
    if is_alone and count > jax.device_count():
        return True, None
    return is_alone, Mesh(np.array(jax.devices()[:count]), (axis_name,))


def stage(fn: Callable[..., Any], count: int, binding: Binding) -> Any:
    """The jitted `program(layout, mesh, *arrays)`. With no mesh, the replicas share a device."""

    def program(layout: Layout, mesh: Any, *arrays: Any) -> Any:
        def call(*arrays: Any) -> Any:
            args, kwargs = layout.rebuild(arrays)
            return fn(*args, **kwargs)

        def one_replica(*arrays: Any) -> Any:
            with BINDINGS((*BINDINGS.value, binding)):
                if _config.jax_disable_jit:
                    return call(*arrays)
                jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(*arrays)
                warn_of_divergence(jaxpr, (binding.name, count), layout.is_stacked)
                run = jaxpr_as_fun(with_rules_among_replicas(jaxpr, (binding.name, count)))
                return jax.tree.unflatten(jax.tree.structure(shapes), run(*arrays))

        def one_device(*blocks: Any) -> Any:
            pairs = zip(map(unread_if_empty, blocks), layout.is_stacked, strict=True)
            results = one_replica(*(lax.squeeze(x, [0]) if stacked else x for x, stacked in pairs))
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), results)

        specs = layout.specs(binding.name)
        if not isinstance(mesh, Mesh):
            wanted = specs if mesh else [PartitionSpec()] * len(specs)
            arrays = tuple(map(explicit.resharded, arrays, wanted))
        if mesh is None:
            axes = tuple(0 if stacked else None for stacked in layout.is_stacked)
            shared = jax.vmap(one_replica, axes, axis_name=binding.name, axis_size=count)
            return aware_of_neighbours(shared)(*arrays)
        return jax.shard_map(
            one_device,
            mesh=mesh,
            in_specs=specs,
            out_specs=PartitionSpec(binding.name),
            check_vma=False,
        )(*arrays)

    program.__name__ = getattr(fn, "__name__", OP)
    return jax.jit(program, static_argnums=(0, 1))


def _checked_count(num_replicas: Any) -> int:
    try:
        count = 0 if isinstance(num_replicas, bool) else operator.index(num_replicas)
    except TypeError:
        kind = type(num_replicas).__name__
        raise refusal(OP, "type", f"num_replicas must be an integer, got {kind}") from None
    if not 1 <= count <= MAX_REPLICAS:
        shown = num_replicas if count.bit_length() < 200 else "a far larger number"
        message = f"num_replicas must be from 1 to {MAX_REPLICAS}, got {shown}"
        raise refusal(OP, "limit" if count > 0 else "type", message)
    return count


def _is_nested() -> bool:
    return bool(BINDINGS.value or jax.sharding.get_abstract_mesh().manual_axes)


def _spans_processes() -> bool:
    return jax.process_count() > 1 and not _is_nested()


def _mesh(count: int, axis_name: Hashable) -> Any:
    """One device for each replica, or None if they must share."""
    current = jax.sharding.get_abstract_mesh()
    if _is_nested():
        return None
    if not current.empty:
        # JAX takes no other mesh than the one that the user has set.
        return current if dict(current.shape) == {axis_name: count} else None
    if jax.process_count() > 1:
        return Mesh(np.array(processes.devices_for(count)), (axis_name,))
    return _setting(count, axis_name)[1]


def _flattened(args: Any, kwargs: Any, in_axes: Any, count: int) -> tuple[Layout, list[Any]]:
    paths, tree = jax.tree.flatten_with_path((args, kwargs))
    arrays, is_stacked, constants = [], [], []
    for position, ((path, leaf), axis) in enumerate(
        zip(paths, _axes(in_axes, args, kwargs), strict=True)
    ):
        name = ("args", "kwargs")[path[0].idx] + jax.tree_util.keystr(path[1:])
        if axis is None and not isinstance(leaf, ARRAYS):
            if not isinstance(leaf, Hashable):
                raise refusal(OP, "type", f"{name} must be an array or hashable, got {type(leaf)}")
            constants.append((position, type(leaf), leaf))
            continue
        arrays.append(_narrowed(name, leaf) if axis is None else _stacked(name, leaf, axis, count))
        is_stacked.append(axis is not None)
    return Layout(tree, tuple(is_stacked), tuple(constants)), arrays


def _axes(in_axes: Any, args: Any, kwargs: Any) -> list[int | None]:
    """One entry for each leaf."""
    axes: list[int | None] = []

    def spread(axis: Any, subtree: Any) -> None:
        if axis is not None and type(axis) is not int:
            raise refusal(OP, "in_axes", f"in_axes must hold integers or None, got {type(axis)}")
        axes.extend([axis] * len(jax.tree.leaves(subtree)))

    prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    try:
        jax.tree.map(spread, (prefix, 0), (args, kwargs), is_leaf=lambda axis: axis is None)
    except ValueError as error:
        if hasattr(error, "constraint"):
            raise
        message = f"in_axes {in_axes} does not fit the structure of the {len(args)} arguments"
        raise refusal(OP, "in_axes", message) from error
    return axes


def _stacked(name: str, leaf: Any, axis: int, count: int) -> Any:
    is_array = isinstance(leaf, jax.Array | np.ndarray)
    if not is_array or not leaf.ndim:
        advice = "a list is a pytree here, and in_axes=None shares an argument"
        got = "a scalar" if is_array else type(leaf).__name__
        message = f"{name} must be an array with an axis of replicas, got {got}"
        raise refusal(OP, "replica_axis", f"{message}; {advice}")
    if not -leaf.ndim <= axis < leaf.ndim or leaf.shape[axis] != count:
        message = f"{name} has shape {leaf.shape}, but axis {axis} must hold {count} replicas"
        raise refusal(OP, "replica_axis", message)
    array = _narrowed(name, leaf)
    return array.transpose(axis, *np.delete(range(array.ndim), axis)) if axis else array


def _narrowed(name: str, leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray | np.generic):
        return leaf
    is_number = jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == np.bool_
    if not is_number or leaf.dtype.kind == "m" or hasattr(leaf, "mask"):
        raise refusal(
            OP, "dtype", f"{name} must be plain numbers, got {type(leaf)} of {leaf.dtype}"
        )
    return cast_exactly(OP, name, leaf, jax.dtypes.canonicalize_dtype(leaf.dtype.newbyteorder("=")))


def _value(array: Any) -> Any:
    """The numbers behind an array, which `grad` has and `jit` lacks."""
    return array.to_concrete_value() if is_traced(array) else array


def _placed(array: Any, sharding: NamedSharding) -> Any:
    """`jit` would refuse an array that is committed to other devices."""
    if _value(array) is None:
        return array
    if jax.process_count() > 1:
        return processes.placed(array, sharding)
    return jax.device_put(array, sharding)
