"""Stands in for the client of `jax.distributed`, through which libraries meet at barriers.

JAX keeps the client in private state, which Orbax and Levanter read directly.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.experimental import multihost_utils

from xlaops._fake_devices import hosts, watching
from xlaops._jax.patching import Function

_FIXED_SETTINGS = (
    *(
        "jax_platforms",
        "jax_platform_name",
        "jax_num_cpu_devices",
        "jax_cpu_collectives_implementation",
    ),
    *("jax_enable_compilation_cache", "jax_traceback_filtering"),
)


class _Client:
    """Every other process is always at the barrier already."""

    def __init__(self, values: dict[str, Any], process_index: int) -> None:
        self._values, self._index = values, process_index

    def wait_at_barrier(self, name: str, timeout_in_ms: int = 0, process_ids: Any = None) -> None:
        if process_ids is None:
            watching.current().synchronizing("wait_at_barrier")

    def key_value_set(self, key: str, value: Any, allow_overwrite: bool = False) -> None:
        self._values[key] = value

    def key_value_try_get(self, key: str) -> Any:
        if key not in self._values:
            message = f"NOT_FOUND: {key!r} has not been set. xlaops runs only one process at a time"
            raise jax.errors.JaxRuntimeError(message)
        return self._values[key]

    def blocking_key_value_get(self, key: str, timeout_in_ms: int = 0) -> Any:
        """Another process is taken to have set, under its own index, what this one did."""
        for number in reversed([*re.finditer(r"\d+", key)]) if key not in self._values else ():
            own_key = f"{key[: number.start()]}{self._index}{key[number.end() :]}"
            if own_key in self._values:
                watching.current().left_out(hosts.ASSUMED_EQUAL)
                return self._values[own_key]
        return self.key_value_try_get(key)

    def key_value_dir_get(self, key: str) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._values.items() if name.startswith(key)]

    def key_value_delete(self, key: str) -> None:
        self._values.pop(key, None)

    key_value_set_bytes, key_value_try_get_bytes = key_value_set, key_value_try_get
    blocking_key_value_get_bytes, key_value_dir_get_bytes = (
        blocking_key_value_get,
        key_value_dir_get,
    )


@contextmanager
def joined(process_index: int) -> Iterator[None]:
    """Several hosts look initialised. The real backend must not see that, so it starts first."""
    jax.devices("cpu")
    state = vars(multihost_utils)["distributed"].global_state
    before = state.client, state.process_id, state.num_processes
    if jax.process_count() > 1:
        client = _Client(watching.current().shared_values, process_index)
        state.client, state.process_id, state.num_processes = (
            client,
            process_index,
            jax.process_count(),
        )
    try:
        yield
    finally:
        state.client, state.process_id, state.num_processes = before


def do_nothing(own: Function, *args: Any, **kwargs: Any) -> None:
    """No other process is running, so there is nobody to look for or to part from."""


def update_config(own: Function, name: str, value: Any) -> None:
    """Ignores the settings of the real backend, which has started, and those that we rely on."""
    if name not in _FIXED_SETTINGS:
        own(name, value)
