"""A step closes over an array that is sharded across hosts.

JAX embeds a closed-over array in the program as a constant, and has to fetch it for that. On one
host this works, so the fault shows only on a pod, as "Closing over jax.Array that spans
non-addressable devices is not allowed". Pass the array as an argument.
"""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, Var
from jax.extend.core.primitives import jit_p

from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Stack
from xlaops._fake_devices import shardings, unallocated
from xlaops._jaxpr import stacks
from xlaops._program.tracing import TracedStep

RULE = "closed_over_global_array"


def find(step: TracedStep) -> Iterator[Finding]:
    config: Any = jax.config
    if getattr(config, "jax_use_simplified_jaxpr_constants", False):
        # JAX then passes constants as arguments.
        return
    jaxpr = step.jaxpr.jaxpr
    constants = map(unallocated.described, step.jaxpr.consts)
    closed_over = list(zip(jaxpr.constvars, constants, strict=True))
    inputs = zip(jaxpr.invars, step.inputs, strict=False)
    closed_over += [(variable, value) for variable, (name, value) in inputs if not name]
    for variable, array in closed_over:
        if not isinstance(array, jax.ShapeDtypeStruct) or array.is_ref:
            continue
        stack = _first_use(jaxpr, variable, ())
        if stack is None or not shardings.is_split_among_hosts(array.sharding, array.ndim):
            continue
        line = step.locator.locate(stack) or step.definition
        caller = f", called from {line.callers[0]}" if line.callers else ""
        problem = (
            f"the step closes over a {variable.aval.str_short()} that is sharded across "
            f"{shardings.process_count(array.sharding.mesh)} hosts, which JAX refuses to embed "
            f"as a constant. It is used here{caller} (on one host this runs)"
        )
        yield Finding(RULE, "error", problem, line, "pass the array to the step as an argument")


def _first_use(jaxpr: Jaxpr, variable: Var, caller: Stack) -> Stack | None:
    for equation in jaxpr.eqns:
        stack = stacks.stack_of(equation, caller)
        for position in (k for k, operand in enumerate(equation.invars) if operand is variable):
            if equation.primitive is not jit_p:
                return stack
            body = equation.params["jaxpr"].jaxpr
            if (inner := _first_use(body, body.invars[position], stack)) is not None:
                return inner
    return caller if any(result is variable for result in jaxpr.outvars) else None
