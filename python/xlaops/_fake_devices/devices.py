"""Devices that are not attached. A program can be traced and lowered for them, but not run.

JAX accepts any object with these attributes as a device of a `Mesh`. Importing this module loads no
JAX, since the command needs it before the user's file has set its environment.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")


class _Memory(str):
    """A memory space. jaxlib compares it with strings, and JAX reads its `kind`."""

    @property
    def kind(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Client:
    """What `device.client` and `get_backend` return."""

    platform: str
    members: Sequence["FakeDevice"] = field(compare=False, repr=False)
    platform_version = runtime_type = "fake"

    @property
    def _raw_platform(self) -> str:
        return self.platform

    def process_index(self) -> int:
        topology = self.members[0].topology if self.members else None
        return int(topology.process) if topology else 0

    def devices(self) -> list["FakeDevice"]:
        return list(self.members)

    def device_count(self) -> int:
        return len(self.members)

    def local_devices(self, process_index: int | None = None) -> list["FakeDevice"]:
        wanted = self.process_index() if process_index is None else process_index
        return [device for device in self.members if device.process_index == wanted]

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def get_default_layout(self, *_: Any) -> Any:
        """Equals no layout that a program gives, since only the TPU compiler knows its default."""
        from jaxlib import xla_client

        return SimpleNamespace(_xla_layout=lambda: xla_client.Layout(()))

    def make_python_callback_from_host_send_and_recv(self, callback: Any, *_: Any) -> Any:
        """Lowering a print or a callback for TPU calls this. Nothing ever calls the result."""
        return callback


@dataclass(frozen=True, eq=False, repr=False)
class FakeDevice:
    id: int
    platform: str
    device_kind: str
    num_cores: int = 1
    coords: tuple[int, ...] = ()
    core_on_chip: int = 0
    slice_index: int = 0
    #: The `Topology` that a fake TPU device belongs to.
    topology: Any = None
    process_index: int = 0

    def __repr__(self) -> str:
        return f"FakeDevice({self.device_kind}, id={self.id})"

    @property
    def host_id(self) -> int:
        return self.process_index

    task_id = host_id

    @property
    def local_hardware_id(self) -> int:
        host = self.client.local_devices(self.process_index)
        return host.index(self) if host else self.id

    @functools.cached_property
    def client(self) -> Client:
        return Client(self.platform, self.topology.devices if self.topology else ())

    def default_memory(self) -> _Memory:
        return _Memory(MEMORY_KINDS[0])

    def addressable_memories(self) -> list[_Memory]:
        return list(map(_Memory, MEMORY_KINDS))

    def memory(self, kind: str) -> _Memory:
        return _Memory(kind)

    def memory_stats(self) -> dict[str, int] | None:
        """Servers size their caches by this. A CPU has no statistics."""
        if not self.topology:
            return None
        limit = self.topology.chip.bytes_limit
        return {"bytes_limit": limit, "bytes_in_use": 0, "peak_bytes_in_use": 0}


@functools.cache
def cpus(count: int) -> tuple[FakeDevice, ...]:
    return tuple(FakeDevice(k, "cpu", "cpu") for k in range(count))


def is_fake(mesh: object) -> bool:
    """Whether this is a `Mesh` of fake devices. An abstract or empty mesh is not."""
    from jax.sharding import Mesh

    return isinstance(mesh, Mesh) and isinstance(mesh.devices.flat[0], FakeDevice)
