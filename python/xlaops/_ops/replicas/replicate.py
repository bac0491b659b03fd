"""Running a function once for each replica."""

import functools
import operator
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from xlaops._native import MAX_REPLICAS, refusal
from xlaops._ops.arguments.tensors import cast_exactly
from xlaops._ops.replicas import processes
from xlaops._ops.replicas.axes import BINDINGS, DEFAULT_AXIS, Binding, Debugger
from xlaops._ops.replicas.calls import ARRAYS, Waiter, cached, concrete, setting
from xlaops._ops.replicas.staging import OP, Layout, stage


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
        waiter.note(results, mesh)
        return results

    launch.__name__ = program.__name__
    waiter = Waiter()
    replicated = waiter.around(cached(launch, count, axis_name))
    if debugger is None:
        return functools.wraps(fn, updated=())(replicated)

    @functools.wraps(fn, updated=())
    def debugged(*args: Any, **kwargs: Any) -> Any:
        with debugger.watching():
            results, done = waiter.around(launch)(*args, **kwargs)
            jax.block_until_ready(list(map(concrete, jax.tree.leaves((results, done)))))
        return results

    return debugged


def _never_empty(fn: Callable[..., Any]) -> Callable[..., Any]:
    """With one more result to wait for, so that checks run even if `fn` gives nothing."""
    return functools.wraps(fn, updated=())(lambda *args, **kwargs: (fn(*args, **kwargs), False))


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
    return setting(count, axis_name)[1]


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
        if not is_array and hasattr(leaf, "__dlpack__"):
            advice = "convert another library's tensor with np.asarray or jnp.from_dlpack"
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


def _placed(array: Any, sharding: NamedSharding) -> Any:
    """`jit` would refuse an array that is committed to other devices."""
    if concrete(array) is None:
        return array
    if jax.process_count() > 1:
        return processes.placed(array, sharding)
    return jax.device_put(array, sharding)
