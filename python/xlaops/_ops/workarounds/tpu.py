"""What the TPU compiler refuses: some routes between chips, and some ops on 64-bit numbers."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh

from xlaops._ops.types import Rows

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


def through_whole_axis(pattern: Any, x: Array, axis_name: Any) -> Any:
    """On a v5e slice where not all chips have a route, XLA aborts on irregular groups."""
    group, position = pattern.place(axis_name)
    members = lax.all_gather(x, axis_name)[jnp.asarray(pattern.groups)[group]]
    return replace(pattern, groups=(tuple(range(pattern.size)),)).on_stacked(members)[position]


def in_halves(move: Callable[..., Array], *tensors: Array) -> Array:
    """A TPU holds 64-bit integers and complex numbers as pairs, which the ragged op cannot take."""
    if (dtype := tensors[0].dtype).itemsize < 8:
        return move(*tensors)
    if dtype == np.complex64:
        parts = move(*(jnp.stack([x.real, x.imag], 1) for x in tensors))
        return lax.complex(*jnp.unstack(parts, axis=1))
    halves = move(*(jnp.stack([x, x >> 32], 1).astype(np.uint32) for x in tensors))
    low, high = jnp.unstack(halves.astype(dtype), axis=1)
    return low | (high << 32)


def without_64_bit_casts(rank: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
    """Compares float64, whose bits a TPU cannot show. Those of float32 place NaN and -0."""

    def precedes(a: Array, b: Array) -> Array:
        i, j = (rank(lax.bitcast_convert_type(x.astype(np.float32), np.int32)) for x in (a, b))
        return (i < j) | ((i == j) & (a < b))

    return precedes
