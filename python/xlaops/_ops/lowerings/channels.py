"""Send and Recv: direct when eager, and ordered callbacks when traced."""

from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback

from xlaops._jax.callbacks import tell_host
from xlaops._native import refusal
from xlaops._ops.arguments.tensors import is_traced
from xlaops._ops.lowerings import queues
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.replicas.axes import BINDINGS


def _is_staged(op: str) -> bool:
    on_devices = jax.sharding.get_abstract_mesh().manual_axes
    if any(binding.name not in on_devices for binding in BINDINGS.value):
        message = "replicas can use a channel only if each has a device, and these share one"
        raise refusal(op, "channel_needs_devices", message)
    return is_traced(lax.iota(np.int32, 1))


def _let_earlier_computations_finish() -> None:
    # JAX raises the error of an earlier computation here again, each time. That is not this call's.
    with suppress(jax.errors.JaxRuntimeError):
        jax.effects_barrier()


@lowers("XlaSend")
def send(tensor: Array, tensor_name: str, timeout: float | None) -> tuple[()]:
    seconds = queues.seconds_to_wait("XlaSend", timeout)

    def put(value: Any) -> None:
        queues.put(tensor_name, value, seconds)

    tensor = lax.stop_gradient(tensor) if is_traced(tensor) else tensor
    if _is_staged("XlaSend") or is_traced(tensor):
        tell_host(put, tensor)
    else:
        _let_earlier_computations_finish()
        put(tensor)
    return ()


@lowers("XlaRecv", ignores=["dtype", "shape"])
def recv(context: Context, /, tensor_name: str, timeout: float | None) -> Any:
    seconds, (expected,) = queues.seconds_to_wait("XlaRecv", timeout), context.results

    def take() -> Any:
        return queues.take(tensor_name, expected, seconds)

    if _is_staged("XlaRecv"):
        return io_callback(take, jax.ShapeDtypeStruct(expected.shape, expected.dtype), ordered=True)
    _let_earlier_computations_finish()
    return take()
