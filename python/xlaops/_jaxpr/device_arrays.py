"""Holds a value of all the devices of a `shard_map` in one NumPy array.

The array has a leading dimension for each manual mesh axis, and then the value's own shape. A
leading dimension has size 1 if the value is replicated along that axis. Mesh axes of size 1 get no
dimension.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import AbstractMesh, Mesh

from xlaops._jaxpr.views import ShardMap

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Devices:
    """The manual mesh axes at some point of a program. Methods take axes by their positions."""

    names: tuple[Hashable, ...] = ()
    sizes: tuple[int, ...] = ()
    #: All manual axes, including those of size 1.
    manual: frozenset[Hashable] = frozenset()
    check_vma: bool = False
    #: The mesh of the outermost `shard_map`.
    mesh: Mesh | AbstractMesh | None = None

    @property
    def rank(self) -> int:
        """The number of leading dimensions."""
        return len(self.names)

    def inside(self, mapped: ShardMap) -> "Devices":
        new = {name: size for name, size in mapped.sizes.items() if size > 1}
        names, sizes = (*self.names, *new), (*self.sizes, *new.values())
        manual = self.manual | set(mapped.sizes)
        return Devices(names, sizes, manual, mapped.check_vma, self.mesh or mapped.mesh)

    def positions(self, names: Iterable[Hashable]) -> list[int]:
        return [self.names.index(name) for name in names if name in self.names]

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.sizes[k] for k in axes)

    def replicate(self, array: Array) -> Array:
        """Turns a plain array into a value that all devices hold."""
        return array.reshape((1,) * self.rank + array.shape)

    def expand(self, array: Array, axes: Iterable[int]) -> Array:
        """Gives each device along these axes a copy of its own."""
        shape = list(array.shape)
        for k in axes:
            shape[k] = self.sizes[k]
        return np.broadcast_to(array, shape)

    def gather(self, array: Array, axes: list[int], dimension: int) -> Array:
        """Concatenates the shards along a dimension. The first axis is the major one."""
        if not axes:
            return array
        array, target = self.expand(array, axes), self.rank + dimension
        shape = [1 if k in axes else n for k, n in enumerate(array.shape)]
        shape[target] *= self.count(axes)
        return np.moveaxis(array, axes, range(target - len(axes), target)).reshape(shape)

    def shard(self, array: Array, axes: list[int], dimension: int) -> Array:
        """Splits a dimension among the devices, which undoes `gather`."""
        if not axes:
            return array
        array, target = array.squeeze(tuple(axes)), self.rank + dimension - len(axes)
        parts = [*(self.sizes[k] for k in axes), array.shape[target] // self.count(axes)]
        array = array.reshape(*array.shape[:target], *parts, *array.shape[target + 1 :])
        return np.moveaxis(array, range(target, target + len(axes)), axes)

    def without_copies(self, array: Array, tolerance: float = 0) -> Array:
        """Keeps one copy along each axis along which the value turns out to be replicated."""
        for k in range(self.rank):
            first = array[(slice(None),) * k + (slice(1),)]
            if array.shape[k] > 1 and _are_equal(array, first, self.rank, tolerance):
                array = first
        return array


def _are_equal(array: Array, first: Array, rank: int, tolerance: float) -> bool:
    # A few elements are enough to tell most unequal arrays apart.
    corner = (slice(None),) * rank + (slice(2),) * (array.ndim - rank)
    for these, those in (array[corner], first[corner]), (array, first):
        if (is_equal := these == those).all():
            continue
        if array.dtype.kind not in "fc":
            return False
        is_near = np.abs(these - those) <= tolerance * np.abs(those)
        if not (is_near | is_equal | (np.isnan(these) & np.isnan(those))).all():
            return False
    return True
