"""Devices that are not there. A program is traced and lowered for them, but holds no array on them.

JAX takes any object with these attributes for a device of a `Mesh`. Importing this module loads no
JAX, since the command needs it before the user's file has had its say about the environment.
"""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from xlaops._jax import patching

MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")


class _Memory(str):
    """jaxlib compares a memory with strings, and JAX reads its `kind`."""

    @property
    def kind(self) -> str:
        return str(self)


@dataclass(frozen=True)
class _Client:
    platform: str
    topology: Any = field(default=None, kw_only=True)
    platform_version = runtime_type = "stand-in"

    @property
    def _raw_platform(self) -> str:
        return self.platform

    def process_index(self) -> int:
        return 0

    def devices(self) -> list["StandIn"]:
        return list(self.topology.devices)

    def make_python_callback_from_host_send_and_recv(self, callback: Any, *_: Any) -> Any:
        """Lowering for TPU asks this of a debug print or a callback. Nothing will call it."""
        return callback


@dataclass(frozen=True)
class _Backend(_Client):
    members: Sequence["StandIn"]

    def devices(self) -> list["StandIn"]:
        return list(self.members)

    def device_count(self) -> int:
        return len(self.members)

    local_devices, local_device_count = devices, device_count


@dataclass(frozen=True, eq=False, repr=False)
class StandIn:
    """One process owns them all."""

    id: int
    platform: str
    device_kind: str
    num_cores: int = 1
    coords: tuple[int, ...] = ()
    core_on_chip: int = 0
    slice_index: int = 0
    #: What it is a part of, if it stands in for a TPU's device.
    topology: Any = None
    process_index = host_id = task_id = 0

    def __repr__(self) -> str:
        return f"StandIn({self.device_kind}, id={self.id})"

    @property
    def local_hardware_id(self) -> int:
        return self.id

    @property
    def client(self) -> _Client:
        return _Client(self.platform, topology=self.topology)

    def default_memory(self) -> _Memory:
        return _Memory(MEMORY_KINDS[0])

    def addressable_memories(self) -> list[_Memory]:
        return list(map(_Memory, MEMORY_KINDS))

    def memory(self, kind: str) -> _Memory:
        return _Memory(kind)

    def memory_stats(self) -> dict[str, int] | None:
        """Servers size their caches by it. A CPU keeps none."""
        if not self.topology:
            return None
        limit = self.topology.chip.bytes_limit
        return {"bytes_limit": limit, "bytes_in_use": 0, "peak_bytes_in_use": 0}


@functools.cache
def cpus(count: int) -> tuple[StandIn, ...]:
    return tuple(StandIn(k, "cpu", "cpu") for k in range(count))


def is_stand_in(mesh: Any) -> bool:
    """Whether the devices of a mesh, which may be abstract, are stand-ins."""
    from jax.sharding import Mesh

    return isinstance(mesh, Mesh) and isinstance(mesh.devices.flat[0], StandIn)


@contextmanager
def seen(devices: Sequence[StandIn]) -> Iterator[None]:
    """A program that asks JAX or Pallas about its devices hears of these. No mesh is current.

    Its eager ops run on a CPU device if they are small, and give `Unallocated` arrays otherwise.
    """
    import jax

    from xlaops._fake_devices import allocation
    from xlaops._jax import current_mesh

    first = devices[0]
    chip = jax.sharding.AbstractDevice(first.device_kind, first.num_cores, first.platform)
    with (
        patching.replaced(_answers(devices)),
        current_mesh.using(jax.sharding.AbstractMesh((), (), abstract_device=chip)),
        allocation.allocating_little(),
    ):
        yield


def devices_seen(mesh: Any) -> AbstractContextManager[None]:
    """The devices of a `Mesh` are `seen` if they are stand-ins."""
    if not is_stand_in(mesh):
        return nullcontext()
    return seen(sorted(mesh.devices.flat, key=lambda device: device.id))


@contextmanager
def entered(mesh: Any) -> Iterator[None]:
    """Makes any `Mesh` the current one. If its devices are stand-ins, they are `seen` too."""
    from xlaops._jax import current_mesh

    with devices_seen(mesh), current_mesh.entered(mesh):
        yield


def in_no_cluster() -> AbstractContextManager[None]:
    """One process stands for all, so `jax.distributed.initialize` has nobody to look for."""
    import jax

    return patching.replaced({(jax.distributed, "initialize"): lambda *args, **kwargs: None})


def _answers(devices: Sequence[StandIn]) -> patching.Replacements:
    import jax.extend.backend
    from jax.experimental import mesh_utils

    platform = devices[0].platform

    def is_ours(backend: Any) -> bool:
        # `jax.devices("cpu")` is how a program asks for somewhere to keep real arrays.
        return backend is None or backend == platform != "cpu"

    def listed(own: Any, backend: Any = None) -> Any:
        return list(devices) if is_ours(backend) else own(backend)

    def local(own: Any, process_index: Any = None, backend: Any = None) -> Any:
        return list(devices) if is_ours(backend) else own(process_index, backend)

    def counted(own: Any, backend: Any = None) -> Any:
        return len(devices) if is_ours(backend) else own(backend)

    def backend(own: Any, platform: Any = None) -> Any:
        return _Backend(devices[0].platform, devices) if is_ours(platform) else own(platform)

    def made(own: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(own).bind(*args, **kwargs)
        if call.arguments.get("devices") is None:
            call.arguments["devices"] = list(devices)
        return own(*call.args, **call.kwargs)

    return {
        (jax, "devices"): listed,
        (jax, "local_devices"): local,
        (jax, "device_count"): counted,
        (jax, "local_device_count"): counted,
        (jax, "default_backend"): lambda own: platform,
        (jax.extend.backend, "get_backend"): backend,
        (jax.extend.backend, "get_default_device"): lambda own: devices[0],
        (jax.extend.backend, "backends"): lambda own: {platform: backend(None), **own()},
        (jax.export, "default_export_platform"): lambda own: platform,
        (jax, "pmap"): made,
        (jax, "make_mesh"): made,
        (mesh_utils, "create_device_mesh"): made,
        (mesh_utils, "create_hybrid_device_mesh"): made,
    }
