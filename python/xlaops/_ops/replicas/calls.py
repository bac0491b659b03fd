"""What each call of a replicated function does once its program is compiled."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from xlaops._jax.errors import is_out_of_memory
from xlaops._ops.arguments.tensors import is_traced
from xlaops._ops.replicas.staging import OP, Layout
from xlaops._ops.workarounds.wire import must_be_waited_for

ARRAYS = (jax.Array, np.ndarray, np.generic, float, complex)
#: JAX takes these as they are, with or without `jax_enable_x64`.
KEPT_DTYPES = frozenset(
    np.dtype(name)
    for name in ("?", "i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4", "c8", "bfloat16")
)
MAX_MESHES = 64
#: Of one result on one device.
VAST_BYTES = 8 << 30


class Waiter:
    """Waits for a replicated function's results, once a launch has shown a reason to."""

    def __init__(self) -> None:
        #: Results so large that running out of memory should raise here.
        self._vast: set[str] = set()
        self._waits = False

    def note(self, results: Any, mesh: Any) -> None:
        for x in jax.tree.leaves(results):
            size = x.size * x.dtype.itemsize
            if isinstance(size, int) and size >= VAST_BYTES * getattr(mesh, "size", 1):
                self._vast.add(f"{x.dtype}{x.shape}")
        self._waits |= bool(self._vast) or must_be_waited_for(mesh)

    def around(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                results = run(*args, **kwargs)
                if self._waits:
                    jax.block_until_ready(list(map(concrete, jax.tree.leaves(results))))
            except jax.errors.JaxRuntimeError as error:
                if self._vast and is_out_of_memory(error):
                    shown = ", ".join(sorted(self._vast)[:4])
                    message = f"{OP}: the results are too large to allocate: {shown}"
                    raise MemoryError(message) from error
                raise
            return results

        return guarded


def cached(launch: Callable[..., Any], count: int, axis_name: Hashable) -> Callable[..., Any]:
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
        is_alone, mesh = setting(count, axis_name)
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
def setting(count: int, axis_name: Hashable) -> tuple[bool, Mesh | None]:
    """Whether this is the only process, and the mesh of the replicas if each can have a device."""
    is_alone = jax.process_count() == 1
    if is_alone and count > jax.device_count():
        return True, None
    return is_alone, Mesh(np.array(jax.devices()[:count]), (axis_name,))


def concrete(array: Any) -> Any:
    """The numbers behind an array, which `grad` has and `jit` lacks."""
    return array.to_concrete_value() if is_traced(array) else array
