"""`allocating_little`: the trace of `unallocated`, and JAX's functions that would go round it."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, Sharding

from xlaops._fake_devices import unallocated
from xlaops._fake_devices.stand_ins import StandIn
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax import current_mesh, patching

NOTE = (
    "xlaops: no array needs to exist, and nothing can be compiled or run on devices that are not "
    f"there. {unallocated.ADVICE}"
)
_WANTS_REAL_ARRAYS = re.compile(r"non-IFRT devices|\[jaxlib\.\w+\.Device\]|StandIn'|Unallocated\b")


@contextmanager
def allocating_little() -> Iterator[None]:
    """Within it, eager code gets an `Unallocated` for each array that is large or on stand-ins."""
    with patching.replaced(_REPLACEMENTS), unallocated.tracing():
        try:
            yield
        except Exception as error:
            if isinstance(error, MemoryError) or _WANTS_REAL_ARRAYS.search(str(error)):
                error.add_note(NOTE)
            raise


def _as_if_eager(own: Any, *args: Any, **kwargs: Any) -> Any:
    with jax.core.eval_context() if unallocated.is_outermost() else nullcontext():
        return own(*args, **kwargs)


def _set_mesh(own: Any, mesh: Any) -> Any:
    chip = current_mesh.chip_alone()
    entered = _as_if_eager(own, mesh)
    if mesh is None:
        current_mesh.put(chip)
    return entered


@contextmanager
def _compile_time_eval(own: Any) -> Iterator[None]:
    """These ops skip every trace, and would run on the current mesh."""
    with current_mesh.left(), own():
        yield


def _device_put(own: Any, x: Any, device: Any = None, **options: Any) -> Any:
    return own(x, jax.tree.map(_real, device), **options)


def _default_device(own: Any, device: Any) -> Any:
    return own(_real(device))


def _real(device: Any) -> Any:
    """JAX refuses a lone stand-in."""
    is_on_no_mesh = isinstance(device, Sharding) and not isinstance(device, NamedSharding)
    members = device.device_set if is_on_no_mesh else [device]
    return None if any(isinstance(each, StandIn) for each in members) else device


def _filled(own: Any, *args: Any, **options: Any) -> Any:
    """JAX would make the shards of a filled array itself."""
    if not unallocated.is_outermost():
        return own(*args, **options)
    target = options.pop("device", None) or options.pop("out_sharding", None)
    target = target or options.pop("sharding", None)
    result = own(*args, **options)
    if not target and args and isinstance(like := args[0], Unallocated):
        target = like.placement if like.shape == result.shape else None
    return jax.device_put(result, target) if target else result


def _from_callback(
    own: Any, shape: Any, sharding: Any, data_callback: Any, dtype: Any = None
) -> Any:
    if not isinstance(sharding, NamedSharding):
        return _as_if_eager(own, shape, sharding, data_callback, dtype)
    if dtype is None:
        first = tuple(slice(0, size) for size in sharding.shard_shape(tuple(shape)))
        dtype = jnp.result_type(np.asarray(data_callback(first)))
    return _placed(shape, dtype, sharding)


def _from_shards(own: Any, shape: Any, sharding: Any, arrays: Any, *, dtype: Any = None) -> Any:
    if not isinstance(sharding, NamedSharding):
        return _as_if_eager(own, shape, sharding, arrays, dtype=dtype)
    return _placed(shape, arrays[0].dtype if dtype is None else dtype, sharding)


def _placed(shape: Any, dtype: Any, sharding: NamedSharding) -> Any:
    return jax.device_put(Unallocated(jax.core.ShapedArray(tuple(shape), dtype)), sharding)


def _from_local_data(own: Any, sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """One process has all the data."""
    return jax.device_put(local_data, sharding)


def _from_host(own: Any, local_inputs: Any, global_mesh: Any, pspecs: Any) -> Any:
    shardings = jax.tree.map(lambda spec: NamedSharding(global_mesh, spec), pspecs)
    return jax.device_put(local_inputs, shardings)


def _submitted(own: Any, pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Loaders place weights from a pool of threads, and each thread has a trace of its own."""
    if not unallocated.is_outermost():
        return own(pool, task, *args, **kwargs)
    meshes = jax.sharding.get_abstract_mesh(), current_mesh.concrete()

    def run() -> Any:
        with current_mesh.using(*meshes), unallocated.tracing():
            return task(*args, **kwargs)

    return own(pool, run)


_FILLERS = ("zeros", "ones", "empty", "full")
_REPLACEMENTS: patching.Replacements = {
    (jax, "set_mesh"): _set_mesh,
    (jax.sharding, "get_mesh"): _as_if_eager,
    (jax, "ensure_compile_time_eval"): _compile_time_eval,
    (jax, "device_put"): _device_put,
    (jax, "default_device"): _default_device,
    (jax, "make_array_from_callback"): _from_callback,
    (jax, "make_array_from_process_local_data"): _from_local_data,
    (jax, "make_array_from_single_device_arrays"): _from_shards,
    (multihost_utils, "host_local_array_to_global_array"): _from_host,
    **{(jnp, name + ending): _filled for name in _FILLERS for ending in ("", "_like")},
    (lax, "full"): _filled,
    (lax, "full_like"): _filled,
    (ThreadPoolExecutor, "submit"): _submitted,
}
