"""Where, and for which dtypes, the TPU compiler takes XLA's ragged all-to-all."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh

from xlaops._primitives.ragged_kernels import Slices, write_in_chunks, write_with_xla
from xlaops._types import Rows

#: On a larger v5e slice not every chip has a route to every other. XLA then refuses its ragged op,
#: however small the group.
V5E, V5E_ROUTED_CHIPS = "TPU v5 lite", 16


def slice_of(device: Any) -> int:
    return getattr(device, "slice_index", 0)


def has_direct_routes(mesh: Any, groups: Rows, axis_name: Hashable) -> bool:
    """Whether each group lies within one slice, in which every chip can reach every other."""
    if isinstance(mesh, AbstractMesh):
        # Nothing tells its slices apart, so it is taken for one.
        kind = getattr(mesh.abstract_device, "device_kind", None)
        return kind != V5E or mesh.size <= V5E_ROUTED_CHIPS
    first = mesh.devices.flat[0]
    # A mesh may use only part of a slice.
    chips = Counter(map(slice_of, first.client.devices())) if first.device_kind == V5E else None
    if chips and max(chips.values()) > V5E_ROUTED_CHIPS:
        return False
    names = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    axes = list(map(mesh.axis_names.index, names))
    slices = np.moveaxis(np.vectorize(slice_of)(mesh.devices), axes, range(len(axes)))
    by_group = slices.reshape(np.size(groups), -1)[np.array(groups)]
    return bool((by_group == by_group[:, :1]).all())


def write(
    mesh: Any, operand: Array, output: Array, slices: Slices, groups: Rows, axis_name: Hashable
) -> Array:
    """A TPU holds 64-bit and complex numbers as pairs, and XLA's ragged op cannot take those."""
    dtype = operand.dtype
    if dtype in (np.float64, np.complex128) or not has_direct_routes(mesh, groups, axis_name):
        return write_in_chunks(operand, output, slices, groups, axis_name)
    if dtype.itemsize < 8:
        return write_with_xla(operand, output, slices, groups, axis_name)
    halves = write_with_xla(in_halves(operand), in_halves(output), slices, groups, axis_name)
    return whole(halves, dtype)


def in_halves(x: Array) -> Array:
    if x.dtype == np.complex64:
        return jnp.stack([x.real, x.imag], 1)
    return jnp.stack([x.astype(np.uint32), (x >> 32).astype(np.uint32)], 1)


def whole(halves: Array, dtype: Any) -> Array:
    first, second = jnp.unstack(halves, axis=1)
    if dtype == np.complex64:
        return lax.complex(first, second)
    return first.astype(dtype) | (second.astype(dtype) << 32)
