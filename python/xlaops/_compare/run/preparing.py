"""Turns a traced step into a function from arrays to arrays, which takes the TPU's branches."""

from collections.abc import Iterator
from types import CodeType
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, primitives
from jax.sharding import NamedSharding

from xlaops._compare.run import kernels
from xlaops._diagnostics.locations import is_in_jax, is_users
from xlaops._jaxpr import hijax, jaxprs, walk
from xlaops._program.tracing import TracedStep


def prepared(step: TracedStep) -> tuple[ClosedJaxpr, list[str]]:
    """Returns the jaxpr, and the names of its results. The refs that it was given come last."""
    closed = kernels.interpreted(walk.rewritten(step.jaxpr, _for_tpu))
    variables = *closed.jaxpr.constvars, *closed.jaxpr.invars
    names = [f"closed-over ref {list(variable.aval.shape)}" for variable in closed.jaxpr.constvars]
    names += [name for name, _ in step.inputs]
    refs = [x for x, v in zip(names, variables, strict=True) if jaxprs.is_reference(v.aval)]
    if refs or any(map(_is_unreduced, (*closed.in_avals, *closed.out_avals))):
        closed = _with_plain_arrays(closed)
    return closed, [*step.result_names, *refs]


def _for_tpu(equation: JaxprEqn) -> Any:
    if hijax.is_high(equation) and (body := hijax.expanded(equation)):
        call = {"call_jaxpr": walk.rewritten(body, _for_tpu)}
        return equation.replace(primitive=primitives.closed_call_p, params=call)
    platforms = equation.params.get("branches_platforms")
    if not platforms or not _is_users_choice(equation):
        return equation
    chosen = next((k for k, names in enumerate(platforms) if not names or "tpu" in names), None)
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
    frames: Iterator[CodeType] = iter(traceback.raw_frames()[0] if traceback else ())
    for code in frames:
        if code.co_name == "platform_dependent" and is_in_jax(code.co_filename):
            caller = next((x for x in frames if "traceback_util" not in x.co_filename), None)
            # JAX is the caller too where it transforms a `partial` of the function.
            if caller and "platform_dependent" in caller.co_names:
                return is_users(caller.co_filename)
    return True


def _is_unreduced(aval: Any) -> bool:
    return hasattr(aval, "sharding") and bool(aval.sharding.spec.unreduced)


def _with_plain_arrays(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Takes an array for each ref, and returns its last value. Unreduced values are summed."""
    count = len(closed.consts)
    avals = [variable.aval for variable in (*closed.jaxpr.constvars, *closed.jaxpr.invars)]
    constants = list(map(value_of, closed.consts))

    def step(*arguments: Any) -> list[Any]:
        inputs = list(map(_as_type, (*constants, *arguments), avals))
        results = jax.core.eval_jaxpr(closed.jaxpr, inputs[:count], *inputs[count:])
        refs = [x for x, aval in zip(inputs, avals, strict=True) if jaxprs.is_reference(aval)]
        return list(map(value_of, (*results, *refs)))

    types = (getattr(aval, "inner_aval", aval) for aval in avals[count:])
    return jax.make_jaxpr(step)(*(x.update(sharding=summed(x.sharding)) for x in types))


def summed(sharding: NamedSharding) -> NamedSharding:
    """Returns the sharding that an unreduced value has once it is summed."""
    spec = sharding.spec
    return sharding.update(spec=jax.P(*jaxprs.partitions(spec))) if spec.unreduced else sharding


def value_of(value: Any) -> Any:
    """Reads a ref, and sums an unreduced array."""
    if jaxprs.is_reference(jax.typeof(value)):
        value = value[...]
    if not _is_unreduced(jax.typeof(value)):
        return value
    return jax.reshard(value, summed(jax.typeof(value).sharding))


def _as_type(array: Any, aval: Any) -> Any:
    """Undoes `value_of`."""
    inner = getattr(aval, "inner_aval", aval)
    if _is_unreduced(inner):
        array = jax.reshard(array, inner.sharding)
    return jax.new_ref(array) if jaxprs.is_reference(aval) else array
