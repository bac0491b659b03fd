"""Which chips of a TPU mesh can reach each other directly."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.sharding import AbstractMesh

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
