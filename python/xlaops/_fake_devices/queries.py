"""Replacements for the JAX functions that tell a program which devices it has."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax

from xlaops._fake_devices.devices import Client, FakeDevice
from xlaops._jax.patching import Function


class Queries:
    """Answers for these devices. Each method takes JAX's own function first."""

    def __init__(self, devices: Sequence[FakeDevice]) -> None:
        self._client = Client(devices[0].platform, devices)

    def _is_meant(self, backend: Any) -> bool:
        # `jax.devices("cpu")` is how a program asks for somewhere to keep real arrays.
        return backend is None or backend == self._client.platform != "cpu"

    def platform(self, own: Function) -> str:
        return self._client.platform

    def devices(self, own: Function, backend: Any = None) -> Any:
        return self._client.devices() if self._is_meant(backend) else own(backend)

    def local_devices(self, own: Function, process_index: Any = None, backend: Any = None) -> Any:
        return self._client.devices() if self._is_meant(backend) else own(process_index, backend)

    def device_count(self, own: Function, backend: Any = None) -> Any:
        return self._client.device_count() if self._is_meant(backend) else own(backend)

    def default_device(self, own: Function) -> FakeDevice:
        return self._client.local_devices()[0]

    def backend(self, own: Function, platform: Any = None) -> Any:
        return self._client if self._is_meant(platform) else own(platform)

    def backends(self, own: Function) -> dict[str, Any]:
        return {self._client.platform: self._client, **own()}


def with_all_devices(own: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose `devices` default to those of JAX's real backend."""
    call = inspect.signature(own).bind(*args, **kwargs)
    if call.arguments.get("devices") is None:
        call.arguments["devices"] = jax.devices()
    return own(*call.args, **call.kwargs)
