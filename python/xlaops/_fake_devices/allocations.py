"""Keeps count of the memory that arrays without data would take, for as long as they are alive."""

import collections
import functools
import os
import threading
import weakref
from collections.abc import Iterable

import numpy as np
from jax.extend import source_info_util
from jax.sharding import Mesh


class Allocation:
    """The buffers of one array. An array that aliases it shares this object."""

    def __init__(self, type_name: str, total: int, per_device: int, mesh: Mesh | None) -> None:
        """`mesh` holds the fake devices that have a buffer each. It is None for host memory."""
        self.type_name, self.per_device, self.mesh = type_name, per_device, mesh
        self.traceback = source_info_util.current().traceback
        LEDGER.add(mesh, total, per_device)
        self._release = weakref.finalize(self, LEDGER.add, mesh, -total, -per_device)
        with LEDGER.lock:
            LEDGER.allocations.add(self)

    @property
    def is_freed(self) -> bool:
        return not self._release.alive

    def free(self) -> None:
        self._release()


class _Ledger:
    def __init__(self) -> None:
        #: The bytes of whole arrays, wherever they lie, and the most that there have been.
        self.total = self.peak = 0
        self.allocations = weakref.WeakSet[Allocation]()
        # A finalizer may run in the middle of any of these methods.
        self.lock = threading.RLock()
        self._per_device = collections.Counter[Mesh]()

    def add(self, mesh: Mesh | None, total: int, per_device: int) -> None:
        with self.lock:
            self.total += total
            self.peak = max(self.peak, self.total)
            if mesh is not None:
                self._per_device[mesh] += per_device

    def fullest_device(
        self, among: Mesh | None = None, without: Iterable[Allocation] = ()
    ) -> tuple[int, int]:
        """Returns the id of the device that holds the most bytes, and those bytes."""
        with self.lock:
            held = self._per_device.copy()
        for allocation in without:
            if allocation.mesh is not None:
                held[allocation.mesh] -= allocation.per_device
        meshes = [mesh for mesh, count in held.items() if count] + ([among] if among else [])
        by_id = np.zeros(1 + max((_ids(mesh).max() for mesh in meshes), default=0), np.int64)
        for mesh, count in held.items():
            if count:
                by_id[_ids(mesh)] += count
        ids = _ids(among) if among else np.arange(len(by_id))
        fullest = ids[by_id[ids].argmax()]
        return int(fullest), int(by_id[fullest])

    def on_device(self, device_id: int) -> list[Allocation]:
        with self.lock:
            alive = [allocation for allocation in self.allocations if not allocation.is_freed]
        return [
            allocation
            for allocation in alive
            if allocation.mesh and device_id in _ids(allocation.mesh)
        ]


@functools.lru_cache(256)
def _ids(mesh: Mesh) -> "np.ndarray[tuple[int], np.dtype[np.int64]]":
    return np.array([device.id for device in mesh.devices.flat], np.int64)


LEDGER = _Ledger()
# A loader's forked worker must not inherit the lock from a thread that it lacks.
os.register_at_fork(after_in_child=lambda: setattr(LEDGER, "lock", threading.RLock()))
