"""How JAX starts: on which platform, and with how many CPU devices. Importing this loads no JAX."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from xlaops._jax import patching

_FLAG = "--xla_force_host_platform_device_count"
_FLAG_AND_COUNT = re.compile(rf"{_FLAG}=(\d+)")
_CPU_ALONE = {"jax_platforms": "cpu", "jax_platform_name": ""}


def has_started() -> bool:
    """Whether the count of devices is settled. Asking does not settle it."""
    import jax

    config: Any = jax.config
    count = config.jax_num_cpu_devices
    try:
        config.update("jax_num_cpu_devices", count + 1)
    except RuntimeError:
        return True
    config.update("jax_num_cpu_devices", count)
    return False


def count_asked_for() -> int | None:
    import jax

    config: Any = jax.config
    if config.jax_num_cpu_devices >= 0:
        return int(config.jax_num_cpu_devices)
    counts = _FLAG_AND_COUNT.findall(os.environ.get("XLA_FLAGS", ""))
    return int(counts[-1]) if counts else None


def forget_count() -> None:
    """Removes the count of devices from the environment. Call it before JAX is imported."""
    os.environ.pop("JAX_NUM_CPU_DEVICES", None)
    if flags := os.environ.get("XLA_FLAGS"):
        os.environ["XLA_FLAGS"] = _FLAG_AND_COUNT.sub("", flags).strip()


def choosing_count(choose: Callable[[int | None], int]) -> AbstractContextManager[None]:
    """If JAX starts within it, `choose` is given the count that has been asked for by then."""
    from jaxlib import xla_client

    def start(own: Any, *args: Any, **options: Any) -> Any:
        asked = options.get("num_devices") or count_asked_for()
        options["num_devices"] = count = choose(asked)
        if asked is None:
            # Child processes should get as many.
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_FLAG}={count}".strip()
        return own(*args, **options)

    return patching.replaced({(xla_client, "make_cpu_client"): start})


@contextmanager
def on_cpu_alone() -> Iterator[None]:
    """Keeps JAX off any accelerator, whichever platform the code within asks for."""
    import jax

    def update(own: Any, name: str, value: Any) -> None:
        own(name, _CPU_ALONE.get(name, value))

    with patching.replaced({(jax.config, "update"): update}):
        for name, value in _CPU_ALONE.items():
            jax.config.update(name, value)
        yield
