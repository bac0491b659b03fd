"""Branches and loops."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from xlaops._arguments.functions import Traced
from xlaops._lowerings.registry import lowers


@lowers("XlaIf", ignores=["Tout"])
def if_(cond: Array, inputs: list[Array], then_branch: Traced, else_branch: Traced) -> Any:
    return lax.cond(cond, lambda xs: then_branch(*xs), lambda xs: else_branch(*xs), inputs)


@lowers("XlaWhile")
def while_(input: list[Array], cond: Traced, body: Traced) -> Any:
    def goes_on(state: list[Array]) -> Array:
        verdict = cond.scalar(*state)
        return verdict != jnp.zeros_like(verdict) if verdict.ndim == 0 else jnp.array(False)

    return lax.while_loop(goes_on, lambda state: body(*state), input)


@lowers("XlaOptimizationBarrier")
def optimization_barrier(input: list[Array]) -> Any:
    return lax.optimization_barrier(input)
