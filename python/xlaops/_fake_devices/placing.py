"""Replacements for the JAX functions that make, place or fetch arrays without asking the trace."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from xlaops._fake_devices import eager, on_cpu, shardings, values, watching
from xlaops._fake_devices.devices import FakeDevice, is_fake
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax import current_mesh
from xlaops._jax.patching import Function


def as_if_eager(own: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that refuses to run under any trace."""
    with jax.core.eval_context() if eager.is_outermost() else nullcontext():
        return own(*args, **kwargs)


def set_mesh(own: Function, mesh: Any) -> Any:
    chip = current_mesh.chip_alone()
    entered = as_if_eager(own, mesh)
    if mesh is None:
        current_mesh.put(chip)
    return entered


@contextmanager
def compile_time_eval(own: Function) -> Iterator[None]:
    """Ops in this context skip every trace, and would otherwise run on the current mesh."""
    with current_mesh.left(), own():
        yield


def device_put(own: Function, x: Any, device: Any = None, **options: Any) -> Any:
    def accepted(target: Any) -> Any:
        """JAX refuses a fake device that is on no mesh."""
        sharding = shardings.named(target)
        if not (sharding and shardings.is_lone(sharding.mesh) and is_fake(sharding.mesh)):
            return target
        return sharding if eager.is_outermost() else None

    return own(x, jax.tree.map(accepted, device), **options)


def device_get(own: Function, x: Any) -> Any:
    """JAX would return a tracer as it is."""
    return own(jax.tree.map(to_host if watching.current().is_script else fetched, x))


def fetched(x: Any) -> Any:
    return x.fetched() if isinstance(x, Unallocated) else x


def to_host(x: Any) -> Any:
    """An array whose contents are not known stays unallocated, and fails only if they are used."""
    if not isinstance(x, Unallocated) or x.size == 1:
        return fetched(x)
    x.require_local()
    contents = x.known_contents()
    return eager.on_host(x.aval) if contents is None else contents


def as_array(own: Function, *args: Any, **options: Any) -> Any:
    """JAX would take an unallocated array on the host for one that is on a device already."""
    a = args[0] if args else None
    is_on_host = isinstance(a, Unallocated) and not a.committed and not a.allocation.mesh
    if not is_on_host or not eager.is_outermost():
        return own(*args, **options)
    target = options.pop("device", None) or options.pop("out_sharding", None)
    converted = own(*args, **options)
    if target:
        return jax.device_put(converted, target)
    return eager.uploaded(converted.aval, converted.recipe)


def default_device(own: Function, device: Any) -> Any:
    is_fakes = isinstance(device, FakeDevice) or device == jax.default_backend()
    return own(None if is_fakes else device)


def filled(own: Function, *args: Any, **options: Any) -> Any:
    """JAX makes each shard of a filled array where it belongs, and never the whole."""
    if not eager.is_outermost():
        return own(*args, **options)
    targets = [options.pop(name, None) for name in ("device", "out_sharding", "sharding")]
    target = next((target for target in targets if target is not None), None)
    like = args[0] if args and own.__name__.endswith("_like") else None
    if target is None and isinstance(like, Unallocated):
        target = like.placement if options.get("shape") in (None, like.shape) else None
    if target is None:
        return own(*args, **options)
    with watching.muted():
        whole = own(*args, **options)
    if not isinstance(whole, Unallocated):
        return jax.device_put(whole, target)
    whole.delete()
    return eager.placed(own.__name__, whole.aval, placement_of(target, whole.shape), whole.recipe)


def placement_of(target: Any, shape: tuple[int, ...]) -> NamedSharding:
    """Converts what a function was given as its sharding. It must divide the shape."""
    if isinstance(target, jax.P):
        target = NamedSharding(current_mesh.concrete(), target)
    if not (sharding := shardings.named(target)):
        raise TypeError(f"expected a sharding or a device, got {target!r}")
    sharding.shard_shape(shape)
    return shardings.with_devices(sharding)


def from_callback(
    own: Function, shape: Any, sharding: Any, data_callback: Any, dtype: Any = None
) -> Any:
    """Reads one shard, to learn the dtype, or all of an array that is small and wholly local."""
    shape = tuple(shape)
    placement = placement_of(sharding, shape)
    indices = list(placement.addressable_devices_indices_map(shape).values())
    read = functools.cache(
        lambda position: _checked(data_callback(indices[position]), shape, placement)
    )
    aval = _aval(shape, read(0).dtype if dtype is None else dtype)
    recipe = None
    if data_callback and _is_worth_assembling(aval, placement):
        distinct = {str(index): position for position, index in reversed(list(enumerate(indices)))}
        recipe = _assembled(aval, [(indices[k], read(k)) for k in distinct.values()])
    return eager.placed("jax.make_array_from_callback", aval, placement, recipe)


def from_shards(own: Function, shape: Any, sharding: Any, arrays: Any, *, dtype: Any = None) -> Any:
    shape = tuple(shape)
    placement = placement_of(sharding, shape)
    indices = list(placement.addressable_devices_indices_map(shape).values())
    if len(arrays) != len(indices):
        raise ValueError(
            f"Expected {len(indices)} per-device arrays (this is how many devices are addressable "
            f"by the sharding), but got {len(arrays)}"
        )
    arrays = [_checked(shard, shape, placement) for shard in arrays]
    aval = _aval(shape, arrays[0].dtype if dtype is None else dtype)
    # A small shard does not say which device it was put on, so only copies can be assembled.
    recipe = eager.recipe_of(arrays[0]) if arrays and placement.is_fully_replicated else None
    for shard in arrays:
        home = shard.allocation.mesh if isinstance(shard, Unallocated) else None
        if home and not shardings.is_lone(home):
            return eager.array(aval, placement, recipe, shard.allocation)
    result = eager.array(aval, placement, recipe)
    for shard in arrays:
        if isinstance(shard, Unallocated):
            # The array is made of these very buffers.
            shard.allocation = result.allocation
    watching.current().placed("jax.make_array_from_single_device_arrays", result.allocation)
    return result


def _aval(shape: tuple[int, ...], dtype: Any) -> Any:
    return jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype, True))


def _checked(shard: Any, shape: tuple[int, ...], placement: NamedSharding) -> Any:
    shard = shard if hasattr(shard, "shape") else np.asarray(shard)
    if tuple(shard.shape) != (wanted := placement.shard_shape(shape)):
        raise ValueError(
            f"Expected shard shape {wanted} doesn't match the single device array shape "
            f"{shard.shape}. The array has the shape {shape} and the sharding {placement.spec}"
        )
    return shard


def _is_worth_assembling(aval: Any, placement: NamedSharding) -> bool:
    is_small = shardings.byte_count(aval) <= on_cpu.MAX_BYTES
    return is_small and not shardings.is_split_among_hosts(placement, aval.ndim)


def _assembled(aval: Any, shards: list[tuple[Any, Any]]) -> values.Value | None:
    if len(shards) == 1:
        return eager.recipe_of(shards[0][1])
    if any(isinstance(shard, Unallocated) for _, shard in shards):
        return None
    whole = np.empty(aval.shape, aval.dtype)
    for index, shard in shards:
        whole[index] = shard
    return values.constant(whole)
