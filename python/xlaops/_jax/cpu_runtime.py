"""What a test runner needs of JAX's CPU devices, and JAX has no setting for."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from xlaops._jax import current_mesh, patching

DEVICES_FLAG = "--xla_force_host_platform_device_count"


def has_started() -> bool:
    """Whether the count of devices is settled. Asking does not settle it."""
    config: Any = jax.config
    count = config.jax_num_cpu_devices
    try:
        config.update("jax_num_cpu_devices", count + 1)
    except RuntimeError:
        return True
    config.update("jax_num_cpu_devices", count)
    return False


def is_count_asked_for() -> bool:
    config: Any = jax.config
    return config.jax_num_cpu_devices >= 0 or DEVICES_FLAG in os.environ.get("XLA_FLAGS", "")


def default_count(count: int) -> AbstractContextManager[None]:
    """JAX starts with that many devices, unless by then another count has been asked for."""

    def start(own: Any, *args: Any, **options: Any) -> Any:
        if options.get("num_devices") is None and not is_count_asked_for():
            options["num_devices"] = count
            # For child processes.
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{flags} {DEVICES_FLAG}={count}".strip()
        return own(*args, **options)

    return patching.replaced({(xla_client, "make_cpu_client"): start})


def wait() -> None:
    """Until all programs have ended, even those whose results were dropped."""
    with jax.core.eval_context(), current_mesh.left():
        _meeting()().block_until_ready()


@functools.cache
def _meeting() -> Any:
    """A device runs the programs that have collectives in the order of their launch."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices(backend="cpu")), "all")

    def meet() -> Any:
        return jax.lax.psum(jax.lax.axis_index("all"), "all")

    return jax.jit(jax.shard_map(meet, mesh=mesh, in_specs=(), out_specs=jax.P()))


def tell_of_errors(listener: Callable[[str], None]) -> None:
    """From now on it hears each error of a program as it reaches Python, caught or not."""
    kind: Any = jax.errors.JaxRuntimeError
    initialise = kind.__init__

    def __init__(error: Exception, *args: Any, **kwargs: Any) -> None:
        initialise(error, *args, **kwargs)
        listener(str(error))

    kind.__init__ = __init__
