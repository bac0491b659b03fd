"""The part of a program that JAX had traced when it failed, read from the error's frames.

Each trace that was open becomes a jaxpr without results, whose last equation runs the next one.
Only a `shard_map` is known to pass on its arguments: the inputs of any other are left unbound.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, Literal, Primitive, Var, new_jaxpr_eqn, no_effects
from jax.sharding import PartitionSpec

from xlaops._jax.failures import Frames, is_in

# `views` knows these two by name.
_CALL, _SHARD_MAP = Primitive("call"), Primitive("shard_map")


class _Open(NamedTuple):
    #: JAX's record of the equations so far.
    frame: Any
    #: The variables of the `shard_map` whose body it is, if it is one's.
    shard_map: dict[str, Any] | None


def program(frames: Frames) -> Any:
    """A jaxpr with the inputs of the outermost trace. None if no trace was open."""
    traces = list(_open_traces(frames))
    if not traces:
        return None
    last: list[Any] = []
    for trace in reversed(traces[1:]):
        last = [_equation(trace, [*trace.frame.get_eqns(), *last])]
    top = traces[0].frame
    return _jaxpr(top, top.invars, [*top.get_eqns(), *last])


def _open_traces(frames: Frames) -> Iterator[_Open]:
    shard_map = None
    for frame, _ in frames:
        name = frame.f_code.co_name
        if is_in(frame, "shard_map.py") and name == "_shard_map_staging":
            shard_map = dict(frame.f_locals)
        is_tracing = is_in(frame, "partial_eval.py") and name.startswith("trace_to_jaxpr")
        if is_tracing and (record := getattr(frame.f_locals.get("trace"), "frame", None)):
            yield _Open(record, shard_map)
            shard_map = None


def _jaxpr(record: Any, inputs: Any, equations: list[Any]) -> Any:
    return Jaxpr((), inputs, (), equations, no_effects, record.debug_info.with_unknown_names())


def _atom(value: Any, aval: Any) -> Any:
    """What stands for a value in the trace that it belongs to."""
    if not isinstance(value, jax.core.Tracer):
        return Literal(value, aval)
    atom = getattr(value, "val", None)
    return atom if isinstance(atom, Var | Literal) else Var(aval)


def _equation(trace: _Open, equations: list[Any]) -> Any:
    record, around = trace
    given = {each: _atom(value, each.aval) for each, value in record.constvar_to_val.items()}
    own = {*record.invars, *given, *(each for equation in equations for each in equation.outvars)}
    # A trace inside this one may have closed over a value from further out.
    used = equations[-1].invars if equations else ()
    given |= {each: each for each in used if isinstance(each, Var) and each not in own}
    if around is None:
        primitive, parameters = _CALL, {}
    else:
        specs = (PartitionSpec(),) * len(given) + tuple(around["in_specs"])
        given |= zip(record.invars, map(_atom, around["args"], around["in_avals"]), strict=True)
        parameters = {name: around[name] for name in ("mesh", "check_vma", "newly_manual_axes")}
        primitive, parameters = _SHARD_MAP, {**parameters, "in_specs": specs, "out_specs": ()}
    parameters["jaxpr"] = _jaxpr(record, list(given), equations)
    source = around["source_info"] if around else source_info_util.new_source_info()
    return new_jaxpr_eqn(list(given.values()), [], primitive, parameters, no_effects, source)
