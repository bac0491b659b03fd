"""Keeps a loop from running where its result is not wanted.

Under `vmap`, which is how replicas share a device, JAX runs both branches of a `cond` and the body
of a finished loop for every member of the batch. A loop in there may never end on such values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn

from xlaops._jax import scans
from xlaops._jaxpr import walk
from xlaops._jaxpr.jaxprs import scan_counts


def has_loops(jaxpr: Any) -> bool:
    return any(equation.primitive.name == "while" for equation in walk.equations(jaxpr))


def only_if(is_wanted: Array, function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, a list. Its loops make no trip unless `is_wanted`."""
    return _run(is_wanted, jax.make_jaxpr(function)(*operands), *operands)


def _run(is_wanted: Array, jaxpr: Any, *operands: Any) -> Any:
    def instead(equation: JaxprEqn) -> Callable[..., Any] | None:
        name, parameters = equation.primitive.name, equation.params
        is_loop = name == "while" or any(map(has_loops, walk.bodies(equation)))
        if name not in RULES or not is_loop or parameters.get("branches_platforms"):
            return None
        return functools.partial(RULES[name], is_wanted, parameters)

    return walk.evaluate(jaxpr, instead, *operands)


def _cut(operands: Sequence[Any], first: int, second: int) -> tuple[list[Any], ...]:
    parts = operands[:first], operands[first : first + second], operands[first + second :]
    return tuple(map(list, parts))


def _while(is_wanted: Array, parameters: Any, *operands: Any) -> Any:
    counts = parameters["cond_nconsts"], parameters["body_nconsts"]
    for_cond, for_body, start = _cut(operands, *counts)

    def goes_on(state: list[Any]) -> Any:
        return _run(is_wanted, parameters["cond_jaxpr"], *for_cond, *state)[0] & is_wanted

    def step(state: list[Any]) -> Any:
        is_needed = goes_on(state) if has_loops(parameters["body_jaxpr"]) else is_wanted
        return _run(is_needed, parameters["body_jaxpr"], *for_body, *state)

    return lax.while_loop(goes_on, step, start)


def _cond(is_wanted: Array, parameters: Any, index: Any, *operands: Any) -> Any:
    branches = enumerate(parameters["branches"])
    runs = [functools.partial(_run, is_wanted & (index == k), branch) for k, branch in branches]
    return lax.switch(index, runs, *operands)


def _scan(is_wanted: Array, parameters: Any, *operands: Any) -> Any:
    constants, start, stacked = _cut(operands, *scan_counts(parameters))

    def step(state: list[Any], slices: list[Any]) -> Any:
        results = _run(is_wanted, parameters["jaxpr"], *constants, *state, *slices)
        return results[: len(state)], results[len(state) :]

    options = {name: parameters[name] for name in ("length", "reverse", "unroll")}
    end, results = scans.scan(step, start, stacked, **options)
    return [*end, *results]


def _jit(is_wanted: Array, parameters: Any, *operands: Any) -> Any:
    return _run(is_wanted, parameters["jaxpr"], *operands)


RULES: dict[str, Callable[..., Any]] = {"while": _while, "cond": _cond, "scan": _scan, "jit": _jit}
