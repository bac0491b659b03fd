"""Where an array lies. Every placement is a `NamedSharding`, even that on a single device."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, Sharding

from xlaops._fake_devices.devices import is_fake
from xlaops._jax import current_mesh

_LONE_AXIS = "one device"
Shape = tuple[int, ...]


def on_device(device: Any, memory_kind: str | None = None) -> NamedSharding:
    return NamedSharding(Mesh(np.array([device]), _LONE_AXIS), jax.P(), memory_kind=memory_kind)


def is_lone(mesh: Any) -> bool:
    """Whether the mesh is only our way to name a single device."""
    return bool(mesh.axis_names == (_LONE_AXIS,))


def is_real(mesh: Any) -> bool:
    return isinstance(mesh, Mesh) and not mesh.empty and not is_fake(mesh)


def named(target: Any) -> NamedSharding | None:
    """Converts a device, a sharding or a `Format`. Returns None if it names no place."""
    target = getattr(target, "sharding", target)
    if isinstance(target, NamedSharding):
        return None if target.mesh.empty else target
    if isinstance(target, Sharding):
        return on_device(next(iter(target.device_set)), target.memory_kind)
    return on_device(target) if hasattr(target, "device_kind") else None


def with_devices(sharding: NamedSharding, mesh: Mesh | None = None) -> NamedSharding:
    """Gives an abstract mesh the devices of `mesh`, or of the current one, as JAX would."""
    wanted, mesh = sharding.mesh, mesh or current_mesh.concrete()
    if isinstance(wanted, Mesh) or wanted.size != mesh.size or mesh.empty:
        return sharding
    devices = mesh.devices.reshape(wanted.axis_sizes)
    return sharding.update(mesh=Mesh(devices, wanted.axis_names, wanted.axis_types))


def is_in_host_memory(sharding: NamedSharding) -> bool:
    return "host" in (sharding.memory_kind or "")


def byte_count(aval: Any, shape: Shape | None = None) -> int:
    """Counts the bytes of an array or a reference, or of a shard of it that has this shape."""
    if not hasattr(aval, "dtype") or not hasattr(aval, "shape"):
        return 0
    return int(math.prod(aval.shape if shape is None else shape) * aval.dtype.itemsize)


def shard_bytes(aval: Any, sharding: NamedSharding | None) -> int:
    """Counts the bytes that one device holds."""
    whole = byte_count(aval)
    return byte_count(aval, sharding.shard_shape(aval.shape)) if sharding and whole else whole


@functools.lru_cache(256)
def process_count(mesh: Mesh) -> int:
    return len({device.process_index for device in mesh.devices.flat})


@functools.lru_cache(1024)
def local_shard_counts(sharding: NamedSharding, rank: int) -> tuple[Shape, Shape]:
    """Counts along each dimension the distinct shards that this process holds, and all of them."""
    all_shards = sharding.shard_shape((sharding.num_devices,) * rank)
    totals = tuple(sharding.num_devices // size for size in all_shards)
    local = sharding.addressable_devices_indices_map(totals).values()
    return tuple(len({index[d].start for index in local}) for d in range(rank)), totals  # type: ignore[index]


def is_split_among_hosts(sharding: NamedSharding | None, rank: int) -> bool:
    """Whether this process lacks a part of the array, so that JAX refuses to fetch it."""
    if sharding is None or not is_fake(sharding.mesh):
        return False
    local, totals = local_shard_counts(sharding, rank)
    return local != totals
