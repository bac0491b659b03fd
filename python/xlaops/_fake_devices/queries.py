"""Replacements for the JAX functions that tell a program which devices it has."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax

from xlaops._fake_devices import watching
from xlaops._fake_devices.allocations import LEDGER
from xlaops._fake_devices.devices import Client, FakeDevice
from xlaops._jax.patching import Function


class Queries:
    """Answers for these devices. Each method takes JAX's own function first."""

    def __init__(self, devices: Sequence[FakeDevice]) -> None:
        # JAX lists the devices host by host.
        listed = sorted(devices, key=lambda device: (device.process_index, device.id))
        self._client = Client(devices[0].platform, listed)
        self._local = self._client.local_devices()
        self._process_count = listed[-1].process_index + 1

    def _is_meant(self, backend: Any) -> bool:
        # `jax.devices("cpu")` is how a program asks for somewhere to keep real arrays.
        return backend is None or backend == self._client.platform != "cpu"

    def platform(self, own: Function) -> str:
        return self._client.platform

    def devices(self, own: Function, backend: Any = None) -> Any:
        return self._client.devices() if self._is_meant(backend) else own(backend)

    def local_devices(self, own: Function, process_index: Any = None, backend: Any = None) -> Any:
        if not self._is_meant(backend):
            return own(None, backend)
        if process_index is None:
            return list(self._local)
        if not (found := self._client.local_devices(process_index)):
            raise ValueError(f"Unknown process_index {process_index}")
        return found

    def local_device_count(self, own: Function, backend: Any = None) -> Any:
        return len(self._local) if self._is_meant(backend) else own(backend)

    def process_count(self, own: Function, backend: Any = None) -> int:
        return self._process_count

    def process_indices(self, own: Function, backend: Any = None) -> list[int]:
        return list(range(self._process_count))

    def process_index(self, own: Function, backend: Any = None) -> int:
        watching.current().was_asked_for_process_index = True
        return self._client.process_index()

    def device_count(self, own: Function, backend: Any = None) -> Any:
        return self._client.device_count() if self._is_meant(backend) else own(backend)

    def default_device(self, own: Function) -> FakeDevice:
        return self._local[0]

    def backend(self, own: Function, platform: Any = None) -> Any:
        return self._client if self._is_meant(platform) else own(platform)

    def backends(self, own: Function) -> dict[str, Any]:
        return {self._client.platform: self._client, **own()}


def memory_in_use(own: Function, device: FakeDevice) -> Any:
    """A server gives its cache the memory that its weights have left."""
    used = sum(allocation.per_device for allocation in LEDGER.on_device(device.id))
    return own(device) | {"bytes_in_use": used, "peak_bytes_in_use": used}


def with_all_devices(own: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose `devices` default to those of JAX's real backend."""
    call = inspect.signature(own).bind(*args, **kwargs)
    if call.arguments.get("devices") is None:
        call.arguments["devices"] = jax.devices()
    return own(*call.args, **call.kwargs)
