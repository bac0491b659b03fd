"""Turns a traced step into a function from arrays to arrays, which takes the TPU's branches."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, primitives

from xlaops._compare.run import kernels
from xlaops._diagnostics.locations import is_in_jax, is_users
from xlaops._jaxpr import hijax, jaxprs, walk
from xlaops._program.tracing import TracedStep


def prepared(step: TracedStep) -> tuple[ClosedJaxpr, list[str]]:
    """Returns the jaxpr, and the names of its results. The refs that it was given come last."""
    closed = kernels.interpreted(walk.rewritten(step.jaxpr, _for_tpu))
    variables = *closed.jaxpr.constvars, *closed.jaxpr.invars
    names = [f"closed-over ref {list(each.aval.shape)}" for each in closed.jaxpr.constvars]
    names += [name for name, _ in step.inputs]
    refs = [x for x, v in zip(names, variables, strict=True) if jaxprs.is_reference(v.aval)]
    if refs or any(map(_is_unreduced, closed.out_avals)):
        closed = _with_plain_results(closed)
    return closed, [*step.result_names, *refs]


def _for_tpu(equation: JaxprEqn) -> JaxprEqn:
    if hijax.is_high(equation) and (body := hijax.expanded(equation)):
        call = {"call_jaxpr": walk.rewritten(body, _for_tpu)}
        return equation.replace(primitive=primitives.closed_call_p, params=call)
    platforms = equation.params.get("branches_platforms")
    if not platforms or not _is_users_choice(equation):
        return equation
    chosen = next((k for k, each in enumerate(platforms) if not each or "tpu" in each), None)
    if chosen is None:
        return equation
    index, *operands = equation.invars
    return equation.replace(
        invars=[Literal(np.zeros((), np.int32), index.aval), *operands],
        params={"branches": (equation.params["branches"][chosen],)},
    )


def _is_users_choice(equation: JaxprEqn) -> bool:
    """Tells a `lax.platform_dependent` of the user's from JAX's or ours, which only lower an op."""
    traceback = equation.source_info.traceback
    frames = iter(traceback.raw_frames()[0] if traceback else ())
    for code in frames:
        if code.co_name == "platform_dependent" and is_in_jax(code.co_filename):
            files = (code.co_filename for code in frames)
            return is_users(next(file for file in files if "traceback_util" not in file))
    return True


def _is_unreduced(aval: Any) -> bool:
    return hasattr(aval, "sharding") and bool(aval.sharding.spec.unreduced)


def _with_plain_results(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes an array for each ref and returns its last value, and sums each unreduced result."""
    count = len(closed.consts)
    avals = [variable.aval for variable in (*closed.jaxpr.constvars, *closed.jaxpr.invars)]
    constants = [x[...] if isinstance(x, jax.Ref) else x for x in closed.consts]

    def step(*arguments: Any) -> list[Any]:
        inputs = [
            jax.new_ref(array) if jaxprs.is_reference(aval) else array
            for array, aval in zip((*constants, *arguments), avals, strict=True)
        ]
        results = jax.core.eval_jaxpr(closed.jaxpr, inputs[:count], *inputs[count:])
        results += [
            x[...] for x, aval in zip(inputs, avals, strict=True) if jaxprs.is_reference(aval)
        ]
        return list(map(_reduced, results))

    return jax.make_jaxpr(step)(*(getattr(aval, "inner_aval", aval) for aval in avals[count:]))


def _reduced(value: Any) -> Any:
    if not _is_unreduced(aval := jax.typeof(value)):
        return value
    return jax.reshard(
        value, aval.sharding.update(spec=jax.P(*jaxprs.partitions(aval.sharding.spec)))
    )
