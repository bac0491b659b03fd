"""Meshes of given sizes, on fake TPU devices or on CPU devices."""

import math
import weakref
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from xlaops._fake_devices.devices import cpus
from xlaops._native import MAX_REPLICAS, refusal
from xlaops._program.topologies import MAX_AXES, Topology, is_count, require_fit

#: Why `jax.make_mesh` would refuse a mesh: an axis needs part of a side of the slice, or JAX finds
#: no layout even where it may split the sides.
Obstacle = Literal["splits a side", "no layout"]
#: For the meshes that were made here. One that a program makes itself has met its obstacles.
OBSTACLES = weakref.WeakKeyDictionary[Mesh, Obstacle]()


def sizes_of(axes: Any, *, op: str) -> dict[str, int]:
    """Validates a caller's `{"fsdp": 4, "tp": 2}`. An error is raised in the name of `op`."""
    if not isinstance(axes, Mapping) or not 1 <= len(axes) <= MAX_AXES:
        message = f"give from 1 to {MAX_AXES} axes with their sizes, as in {{'fsdp': 4, 'tp': 2}}"
        raise refusal(op, "axes", f"{message}; got {repr(axes)[:100]}")
    for name, size in axes.items():
        if not isinstance(name, str) or not is_count(size):
            got = f"{repr(name)[:60]}: {repr(size)[:60]}"
            raise refusal(op, "axes", f"an axis needs a name and a positive size, got {got}")
    sizes = {name: int(size) for name, size in axes.items()}
    if math.prod(sizes.values()) > MAX_REPLICAS:
        raise refusal(op, "axes", f"a mesh may have at most {MAX_REPLICAS} devices")
    return sizes


def tpu_mesh(topology: Topology, axes: Any, *, explicit: bool = False, op: str) -> Mesh:
    """Lays out a mesh as JAX does on real chips. The first axis spans the slices."""
    sizes = sizes_of(axes, op=op)
    require_fit(topology, sizes, op=op)
    grid, obstacle = _arranged(topology, sizes)
    mesh = _mesh(grid, sizes, explicit)
    if obstacle:
        OBSTACLES[mesh] = obstacle
    return mesh


def _arranged(topology: Topology, sizes: Mapping[str, int]) -> tuple[Any, Obstacle | None]:
    first, *others = sizes.values()
    shape = [first // topology.slices, *others]
    across = [topology.slices, *[1] * len(others)]
    obstacle: Obstacle | None = None
    try:
        one_slice = [device for device in topology.devices if device.slice_index == 0]
        jax.make_mesh(tuple(shape), tuple(sizes), devices=one_slice)
    except (NotImplementedError, ValueError):
        obstacle = "splits a side"
    try:
        return mesh_utils.create_hybrid_device_mesh(
            shape, across, topology.devices, allow_split_physical_axes=True
        ), obstacle
    except (ValueError, AssertionError, TypeError):
        # JAX's search fails in one of these ways on some sides that have a large prime factor.
        return topology.devices, "no layout"


def cpu_mesh(sizes: Mapping[str, int], *, explicit: bool = False) -> Mesh:
    """Uses this process's CPU devices if it has enough, and fake ones otherwise."""
    count = math.prod(sizes.values())
    real = jax.devices("cpu")
    return _mesh(real[:count] if count <= len(real) else cpus(count), sizes, explicit)


def _mesh(devices: Any, sizes: Mapping[str, int], explicit: bool) -> Mesh:
    types = (AxisType.Explicit if explicit else AxisType.Auto,) * len(sizes)
    return Mesh(np.array(devices).reshape(tuple(sizes.values())), tuple(sizes), types)
