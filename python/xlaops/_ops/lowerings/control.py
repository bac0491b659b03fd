"""Branches and loops."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax import scans
from xlaops._ops.arguments.functions import Traced
from xlaops._ops.collectives.axes import made_to_vary, varying
from xlaops._ops.lowerings.batching import with_gradient_of
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.workarounds.loops import has_loops, only_if

State = list[Array]


def _run(function: Traced, is_wanted: Callable[[], Array], state: State) -> Any:
    if has_loops(function.jaxpr):
        return only_if(is_wanted(), function, *state)
    return function(*state)


def _varying_results(function: Traced, inputs: State) -> list[frozenset[Any]]:
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return [frozenset()] * len(function.jaxpr.out_avals)
    results: Any = jax.make_jaxpr(function)(*inputs).out_avals
    return [frozenset(aval.manual_axis_type.varying) for aval in results]


@lowers("XlaIf", ignores=["Tout"])
def if_(cond: Array, inputs: State, then_branch: Traced, else_branch: Traced) -> Any:
    # In a shard_map that tracks it, a result varies over the axes that it does in either branch.
    both = (_varying_results(branch, inputs) for branch in (then_branch, else_branch))
    axes = list(map(frozenset.union, *both))

    def run(branch: Traced, verdict: bool, inputs: State) -> State:
        return list(map(made_to_vary, _run(branch, lambda: cond == verdict, inputs), axes))

    branches = functools.partial(run, then_branch, True), functools.partial(run, else_branch, False)
    return lax.cond(cond, *branches, inputs)


@lowers("XlaWhile")
def while_(input: State, cond: Traced, body: Traced, max_iterations: int | None) -> Any:
    start = _varying_as_it_will(input, body)

    def goes_on(state: State) -> Array:
        verdict = cond.scalar(*state)
        return verdict != jnp.zeros_like(verdict) if verdict.ndim == 0 else jnp.array(False)

    def step(state: State) -> State:
        results = _run(body, lambda: goes_on(state), state)
        return list(map(made_to_vary, results, map(varying, state)))

    if max_iterations is None:
        return lax.while_loop(goes_on, step, start)
    return _bounded(goes_on, step, start, max_iterations)


def _varying_as_it_will(state: State, body: Traced) -> State:
    """`lax` wants a state to vary from the start over each mesh axis that it comes to vary over."""
    while True:
        grown = list(map(made_to_vary, state, _varying_results(body, state)))
        if list(map(varying, grown)) == list(map(varying, state)):
            return state
        state = grown


def _bounded(goes_on: Any, step: Any, start: State, limit: int) -> Any:
    """A loop, which is differentiated as a scan of `limit` steps that may each be skipped."""
    (goes_on, for_cond), (step, for_body) = (jax.closure_convert(f, start) for f in (goes_on, step))

    def as_loop(start: State, captured: Any) -> Any:
        return lax.while_loop(
            lambda carried: (carried[0] < limit) & goes_on(carried[1], *captured[0]),
            lambda carried: (carried[0] + 1, step(carried[1], *captured[1])),
            (np.int32(0), start),
        )[1]

    def as_scan(start: State, captured: Any) -> Any:
        def trip(state: State, _: None) -> tuple[State, None]:
            is_wanted = goes_on(state, *captured[0])
            return lax.cond(is_wanted, lambda: step(state, *captured[1]), lambda: state), None

        return scans.scan(trip, start, length=limit)[0]

    return with_gradient_of(as_loop, as_scan)(start, (for_cond, for_body))


@lowers("XlaOptimizationBarrier")
def optimization_barrier(input: list[Array]) -> Any:
    return lax.optimization_barrier(input)
