"""Replacements that make real CPU devices pass for TPUs, for a program that has to run.

JAX's private modules still see the CPU, since they compile and run the program.
"""

import sys
from typing import Any

from xlaops._fake_devices.devices import FakeDevice
from xlaops._jax import patching
from xlaops._jax.patching import Function

_TPU_ONLY_ATTRIBUTES = ("coords", "core_on_chip", "num_cores")


def _is_asked_by_jax() -> bool:
    # Below the caller are the wrapper of `patching`, the replacement and this function.
    return patching.is_private_to_jax(sys._getframe(3).f_globals.get("__name__", ""))


def attribute(value: str) -> Function:
    """Returns a replacement for a property, which reads as `value` outside JAX."""
    return lambda own, instance: own(instance) if _is_asked_by_jax() else value


def missing_attributes(chip: FakeDevice) -> Function:
    """Returns a replacement for `Device.__getattr__`, which adds what only TPU devices have."""

    def get(own: Function, device: Any, name: str) -> Any:
        if name not in _TPU_ONLY_ATTRIBUTES or _is_asked_by_jax():
            return own(device, name)
        return (device.id, 0, 0) if name == "coords" else getattr(chip, name)

    return get


def on_cpu(own: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that takes a backend's name, with the CPU in place of `"tpu"`."""

    def renamed(value: Any) -> Any:
        return "cpu" if value == "tpu" else value

    return own(*map(renamed, args), **{name: renamed(value) for name, value in kwargs.items()})
