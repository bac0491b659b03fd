"""Replacements for the JAX functions by which the processes of a slice work together.

Only one process is running. It has the devices of one host, and takes the others to do as it does.
"""

import functools
import inspect
import itertools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from xlaops._fake_devices import eager, placing, queries, shardings, watching
from xlaops._fake_devices.devices import is_fake
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax.patching import Function

#: More than this of another host's data is not taken to be a copy of this host's.
_MAX_ASSUMED_BYTES = 4096
ASSUMED_EQUAL = "the values of other hosts, which read as copies of this host's"


def _each(function: Function, arrays: Any, *prefixes: Any) -> Any:
    """Maps over arrays with arguments that may be given once for a whole subtree."""

    def is_leaf(x: Any) -> bool:
        return x is None or (type(x) is tuple and all(isinstance(size, int) for size in x))

    tree: Any
    leaves, tree = jax.tree.flatten(arrays)
    spread = [
        tree.flatten_up_to(jax.tree.broadcast(prefix, arrays, is_leaf=is_leaf))
        for prefix in prefixes
    ]
    return tree.unflatten(map(function, leaves, *spread))


def _to_global(local: Any, target: Any, global_shape: Any = None) -> Any:
    local = local if hasattr(local, "shape") else np.asarray(local)
    sharding = placing.placement_of(target, global_shape or (0,) * local.ndim)
    held, totals = shardings.local_shard_counts(sharding, local.ndim)
    shape = []
    for dim, size in enumerate(local.shape):
        wanted = global_shape[dim] if global_shape else size * totals[dim] // held[dim]
        # A dimension may also be given whole.
        is_share = size % held[dim] == 0 and size * totals[dim] == wanted * held[dim]
        if not is_share and not (global_shape and size == wanted):
            raise ValueError(
                f"dimension {dim} of this host's data has the size {size}, in the shape "
                f"{local.shape}. Sharded as {sharding.spec}, the host holds {held[dim]} of that "
                f"dimension's {totals[dim]} shards, so the size must be "
                + (
                    f"{wanted * held[dim] // totals[dim]}"
                    if global_shape
                    else f"a multiple of {held[dim]}"
                )
            )
        shape.append(wanted)
    is_whole = tuple(shape) == local.shape
    if is_whole and (isinstance(local, Unallocated) or not is_fake(sharding.mesh)):
        return jax.device_put(local, sharding)
    aval = jax.core.ShapedArray(tuple(shape), jax.typeof(local).dtype)
    recipe = eager.recipe_of(local) if is_whole else None
    return eager.placed("jax.make_array_from_process_local_data", aval, sharding, recipe)


def _to_local(array: Any, sharding: NamedSharding) -> Any:
    if not isinstance(array, Unallocated) or array.is_fully_addressable:
        return array
    array = jax.device_put(array, sharding)
    held, totals = shardings.local_shard_counts(sharding, array.ndim)
    shape = tuple(
        size * n // total for size, n, total in zip(array.shape, held, totals, strict=True)
    )
    recipe = array.recipe if shape == array.shape else None
    local = NamedSharding(sharding.mesh.local_mesh, sharding.spec)
    return eager.array(jax.core.ShapedArray(shape, array.dtype), local, recipe, array.allocation)


def from_local_data(own: Function, sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    return _each(_to_global, local_data, sharding, global_shape)


def host_local_to_global(own: Function, local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    def convert(x: Any, spec: Any) -> Any:
        is_global = isinstance(x, Unallocated) and not x.is_fully_addressable
        return x if is_global else _to_global(x, NamedSharding(global_mesh, spec))

    if not eager.is_outermost():
        return own(local_inputs, global_mesh, pspecs)
    return _each(convert, local_inputs, pspecs)


def global_to_host_local(own: Function, global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    if not eager.is_outermost():
        return own(global_inputs, global_mesh, pspecs)
    return _each(
        lambda x, spec: _to_local(x, NamedSharding(global_mesh, spec)), global_inputs, pspecs
    )


def local_mesh(own: Function, mesh: Any) -> Any:
    """JAX would ask its real backend which process this is."""
    return (
        own(mesh) if mesh.empty else mesh._local_mesh(mesh.devices.flat[0].client.process_index())
    )


def sync_global_devices(own: Function, name: str) -> None:
    watching.current().synchronizing("sync_global_devices")


def assert_equal(own: Function, in_tree: Any, fail_message: str = "") -> None:
    watching.current().synchronizing("assert_equal", in_tree)


def broadcast_one_to_all(own: Function, in_tree: Any, is_source: bool | None = None) -> Any:
    """Another process gets what the first one sent in its own run, if that has been played."""
    watcher = watching.current()
    watcher.synchronizing("broadcast_one_to_all")
    leaves, tree = jax.tree.flatten(jax.tree.map(_fetched, in_tree))
    number = next(watcher.broadcasts)
    if watcher.is_script and not any(isinstance(leaf, Unallocated) for leaf in leaves):
        sent = watcher.shared_values.setdefault(f"broadcast {number}", leaves)
        leaves = sent if list(map(np.shape, sent)) == list(map(np.shape, leaves)) else leaves
    return jax.tree.unflatten(tree, leaves)


def process_allgather(own: Function, in_tree: Any, tiled: bool = False) -> Any:
    watcher, count = watching.current(), jax.process_count()
    watcher.synchronizing("process_allgather")

    def gather(x: Any) -> Any:
        if isinstance(x, Unallocated) and not x.is_fully_addressable:
            if not tiled:
                raise ValueError(
                    "Gathering global non-fully-addressable arrays only supports tiled=True"
                )
            return _fetched(jax.device_put(x, x.sharding.update(spec=jax.P())))
        x = _fetched(x)
        shape = x.shape if tiled and (x.ndim or count == 1) else (1, *x.shape)
        if count == 1:
            return x.reshape(shape)
        if isinstance(x, Unallocated) or x.nbytes > _MAX_ASSUMED_BYTES:
            return eager.on_host(jax.ShapeDtypeStruct((count * shape[0], *shape[1:]), x.dtype))
        watcher.left_out(ASSUMED_EQUAL)
        return np.concatenate([x.reshape(shape)] * count)

    return jax.tree.map(gather, in_tree)


def _fetched(x: Any) -> Any:
    """Returns a NumPy array, or an unallocated one on the host if the contents are not known."""
    x = placing.to_host(x)
    return x if isinstance(x, Unallocated) else np.asarray(x)


def pmap(own: Function, fun: Function, *args: Any, **kwargs: Any) -> Any:
    """Each process passes the rows of its own devices, and the function runs on all of them."""
    mapped = queries.with_all_devices(own, fun, *args, **kwargs)
    call = inspect.signature(own).bind(fun, *args, **kwargs)
    call.apply_defaults()
    options = call.arguments
    static = np.atleast_1d(options["static_broadcasted_argnums"]).astype(int).tolist()

    # The call then has the name and the arguments' names of the user's function.
    @functools.wraps(fun)
    def named(*operands: Any, **keywords: Any) -> Any:
        return mapped(*operands, **keywords)

    jitted = jax.jit(named, static_argnums=static, donate_argnums=options["donate_argnums"])

    @functools.wraps(mapped)
    def on_all_hosts(*operands: Any, **keywords: Any) -> Any:
        if not eager.is_outermost():
            return mapped(*operands, **keywords)
        in_axes = options["in_axes"]
        axes = in_axes if isinstance(in_axes, tuple | list) else itertools.repeat(in_axes)
        pairs = list(zip(operands, axes, strict=False))
        dynamic = [pair for k, pair in enumerate(pairs) if k not in static] + [(keywords, 0)]
        sizes = [
            _each(lambda x, axis: None if axis is None else np.shape(x)[axis], *pair)
            for pair in dynamic
        ]
        rows = next(iter(jax.tree.leaves(sizes)), 0)
        if rows > jax.local_device_count():
            raise ValueError(
                f"pmap got {rows} rows, but this host has {jax.local_device_count()} devices. On "
                "a slice of several hosts, each passes only the rows of jax.local_devices()"
            )
        devices = options["devices"] or jax.devices()[: rows * jax.process_count()]
        mesh = Mesh(np.array(devices), options["axis_name"] or "pmap")

        def along(axis: int | None) -> NamedSharding:
            return NamedSharding(
                mesh, jax.P() if axis is None else jax.P(*[None] * axis, *mesh.axis_names)
            )

        def spread(x: Any, axis: int | None) -> Any:
            if axis is None:
                return x
            if isinstance(x, Unallocated) and x.placement and x.placement.num_devices == rows:
                # The rows are on their devices already.
                shape = *x.shape[:axis], len(devices), *x.shape[axis + 1 :]
                return eager.array(
                    jax.core.ShapedArray(shape, x.dtype), along(axis), None, x.allocation
                )
            return _to_global(x, along(axis))

        given = [pair[0] if k in static else _each(spread, *pair) for k, pair in enumerate(pairs)]
        results = jitted(*given, **_each(spread, keywords, 0))
        return _each(lambda x, axis: _to_local(x, along(axis)), results, options["out_axes"])

    return on_all_hosts
