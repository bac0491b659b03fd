"""Replacements for the JAX functions that make or place arrays without going through a trace."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, Sharding

from xlaops._fake_devices import unallocated
from xlaops._fake_devices.devices import FakeDevice
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax import current_mesh


def as_if_eager(own: Any, *args: Any, **kwargs: Any) -> Any:
    with jax.core.eval_context() if unallocated.is_outermost() else nullcontext():
        return own(*args, **kwargs)


def set_mesh(own: Any, mesh: Any) -> Any:
    chip = current_mesh.chip_alone()
    entered = as_if_eager(own, mesh)
    if mesh is None:
        current_mesh.put(chip)
    return entered


@contextmanager
def compile_time_eval(own: Any) -> Iterator[None]:
    """These ops skip every trace, and would run on the current mesh."""
    with current_mesh.left(), own():
        yield


def device_put(own: Any, x: Any, device: Any = None, **options: Any) -> Any:
    return own(x, jax.tree.map(_real, device), **options)


def default_device(own: Any, device: Any) -> Any:
    return own(_real(device))


def _real(device: Any) -> Any:
    """JAX refuses a lone stand-in."""
    is_on_no_mesh = isinstance(device, Sharding) and not isinstance(device, NamedSharding)
    members = device.device_set if is_on_no_mesh else [device]
    return None if any(isinstance(each, FakeDevice) for each in members) else device


def filled(own: Any, *args: Any, **options: Any) -> Any:
    """JAX would make the shards of a filled array itself."""
    if not unallocated.is_outermost():
        return own(*args, **options)
    target = options.pop("device", None) or options.pop("out_sharding", None)
    target = target or options.pop("sharding", None)
    result = own(*args, **options)
    if not target and args and isinstance(like := args[0], Unallocated):
        target = like.placement if like.shape == result.shape else None
    return jax.device_put(result, target) if target else result


def from_callback(
    own: Any, shape: Any, sharding: Any, data_callback: Any, dtype: Any = None
) -> Any:
    if not isinstance(sharding, NamedSharding):
        return as_if_eager(own, shape, sharding, data_callback, dtype)
    if dtype is None:
        first = tuple(slice(0, size) for size in sharding.shard_shape(tuple(shape)))
        dtype = jnp.result_type(np.asarray(data_callback(first)))
    return _placed(shape, dtype, sharding)


def from_shards(own: Any, shape: Any, sharding: Any, arrays: Any, *, dtype: Any = None) -> Any:
    if not isinstance(sharding, NamedSharding):
        return as_if_eager(own, shape, sharding, arrays, dtype=dtype)
    return _placed(shape, arrays[0].dtype if dtype is None else dtype, sharding)


def _placed(shape: Any, dtype: Any, sharding: NamedSharding) -> Any:
    return jax.device_put(Unallocated(jax.core.ShapedArray(tuple(shape), dtype)), sharding)


def from_local_data(own: Any, sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """One process has all the data."""
    return jax.device_put(local_data, sharding)


def from_host(own: Any, local_inputs: Any, global_mesh: Any, pspecs: Any) -> Any:
    shardings = jax.tree.map(lambda spec: NamedSharding(global_mesh, spec), pspecs)
    return jax.device_put(local_inputs, shardings)
