"""Pallas kernels for TPU, on CPU devices.

Pallas has two interpreters. One turns a kernel into plain ops, and is fast. The other emulates a
chip's memories and semaphores through callbacks, which `jax.checkpoint` refuses to differentiate.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.primitives import KERNELS
from xlaops._jaxpr.walk import equations, rewritten

_EMULATED = ("dma_", "semaphore_", "get_barrier_semaphore", "prng_")


def needs_emulator(equation: Any) -> bool:
    if equation.primitive not in KERNELS or equation.params.get("interpret"):
        return False
    return equation.primitive.name != "pallas_call" or any(
        inner.primitive.name.startswith(_EMULATED)
        for body in jaxprs.bodies(equation.params)
        for inner in equations(body)
    )


def emulator(is_needed: bool) -> AbstractContextManager[Any]:
    if not is_needed:
        return nullcontext()
    from jax.experimental.pallas import tpu

    return tpu.force_tpu_interpret_mode()


def interpreted(closed: Any) -> Any:
    def edit(equation: Any) -> Any:
        if equation.primitive.name != "pallas_call" or equation.params["interpret"]:
            return equation
        return equation.replace(params={**equation.params, "interpret": True})

    return rewritten(closed, edit)
