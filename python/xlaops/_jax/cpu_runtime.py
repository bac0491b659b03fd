"""What a test runner needs of JAX's CPU devices, and JAX has no setting for."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from xlaops._jax import current_mesh


def wait() -> None:
    """Waits until all programs have ended, even those whose results were dropped."""
    with jax.core.eval_context(), current_mesh.left():
        _meeting()().block_until_ready()


@functools.cache
def _meeting() -> Any:
    """A device runs the programs that have collectives in the order of their launch.

    `jax.effects_barrier` waits for each device's last program with an effect, which is then this.
    """
    mesh = jax.sharding.Mesh(np.array(jax.local_devices(backend="cpu")), "all")

    def meet() -> Any:
        jax.debug.callback(lambda: None)
        return jax.lax.psum(jax.lax.axis_index("all"), "all")

    return jax.jit(jax.shard_map(meet, mesh=mesh, in_specs=(), out_specs=jax.P()))


def tell_of_errors(listener: Callable[[str], None]) -> None:
    """Calls the listener from now on with each runtime error that reaches Python, caught or not."""
    kind: Any = jax.errors.JaxRuntimeError
    initialise = kind.__init__

    def __init__(error: Exception, *args: Any, **kwargs: Any) -> None:
        initialise(error, *args, **kwargs)
        listener(str(error))

    kind.__init__ = __init__
