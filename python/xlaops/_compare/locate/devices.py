"""The values of all devices of a `shard_map` in one array, with a leading dimension for each axis.

That dimension has size 1 where the devices along the axis hold the same. Axes of size 1 get none.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlaops._jaxpr.views import ShardMap

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Devices:
    """The manual axes at some point of a program."""

    names: tuple[Hashable, ...] = ()
    sizes: tuple[int, ...] = ()
    #: Those of size 1 too.
    manual: frozenset[Hashable] = frozenset()
    check_vma: bool = False
    #: That of the outermost `shard_map`.
    mesh: Any = None

    @property
    def rank(self) -> int:
        return len(self.names)

    def within(self, mapped: ShardMap) -> "Devices":
        new = {name: size for name, size in mapped.sizes.items() if size > 1}
        names, counts = (*self.names, *new), (*self.sizes, *new.values())
        manual = self.manual | set(mapped.sizes)
        return Devices(names, counts, manual, mapped.check_vma, self.mesh or mapped.mesh)

    def at(self, names: Iterable[Hashable]) -> list[int]:
        return [self.names.index(name) for name in names if name in self.names]

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.sizes[k] for k in axes)

    def on_all(self, array: Array) -> Array:
        return array.reshape((1,) * self.rank + array.shape)

    def spread(self, array: Array, axes: Iterable[int]) -> Array:
        """With a copy for each device along these axes."""
        shape = list(array.shape)
        for k in axes:
            shape[k] = self.sizes[k]
        return np.broadcast_to(array, shape)

    def joined(self, array: Array, axes: list[int], dimension: int) -> Array:
        """The devices' parts, side by side in a dimension. The first axis is the major one."""
        if not axes:
            return array
        array, target = self.spread(array, axes), self.rank + dimension
        shape = [1 if k in axes else n for k, n in enumerate(array.shape)]
        shape[target] *= self.count(axes)
        return np.moveaxis(array, axes, range(target - len(axes), target)).reshape(shape)

    def cut(self, array: Array, axes: list[int], dimension: int) -> Array:
        """The inverse of `joined`."""
        if not axes:
            return array
        array, target = array.squeeze(tuple(axes)), self.rank + dimension - len(axes)
        parts = [*(self.sizes[k] for k in axes), array.shape[target] // self.count(axes)]
        array = array.reshape(*array.shape[:target], *parts, *array.shape[target + 1 :])
        return np.moveaxis(array, range(target, target + len(axes)), axes)

    def merged(self, array: Array, tolerance: float = 0) -> Array:
        """With one copy along each axis along which all are equal."""
        for k in range(self.rank):
            first = array[(slice(None),) * k + (slice(1),)]
            if array.shape[k] > 1 and _are_equal(array, first, self.rank, tolerance):
                array = first
        return array


def _are_equal(array: Array, first: Array, rank: int, tolerance: float) -> bool:
    # A look at a few elements settles most.
    corner = (slice(None),) * rank + (slice(2),) * (array.ndim - rank)
    for these, those in (array[corner], first[corner]), (array, first):
        if (these == those).all():
            continue
        if array.dtype.kind != "f":
            return False
        is_near = np.abs(these - those) <= tolerance * np.abs(those)
        if not (is_near | (these == those) | (np.isnan(these) & np.isnan(those))).all():
            return False
    return True
