"""The part of a program that JAX had traced when it failed, read from the error's frames.

Each trace that was open becomes a jaxpr without results, whose last equation runs the next one.
Where the frames do not show what a function was called with, its inputs are left unbound.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, Literal, Primitive, Var, new_jaxpr_eqn, no_effects, primitives
from jax.sharding import PartitionSpec

from xlaops._diagnostics.locations import is_users
from xlaops._jaxpr.jaxprs import UNREADABLE
from xlaops._program.failures import Frames, is_in

# JAX does not export this one, so `views` knows it by name.
_SHARD_MAP = Primitive("shard_map")


class _Open(NamedTuple):
    #: JAX's record of the equations so far.
    frame: Any
    #: The variables of the `shard_map` whose body it is, if it is one's.
    shard_map: dict[str, Any] | None
    #: What it was called with, if that is known.
    arguments: Sequence[Any] | None


def program(frames: Frames) -> Any:
    """Returns a jaxpr with the inputs of the outermost trace, or None if no trace was open."""
    try:
        top, *inner = _open_traces(frames)
        last: list[Any] = []
        for trace in reversed(inner):
            last = [_equation(trace, [*trace.frame.get_eqns(), *last])]
        return _jaxpr(top.frame, top.frame.invars, [*top.frame.get_eqns(), *last])
    except UNREADABLE:
        # The error that the frames are from must be the one that is reported.
        return None


def _open_traces(frames: Frames) -> Iterator[_Open]:
    shard_map, calls = None, list[list[Any]]()
    for frame, _ in frames:
        name, variables = frame.f_code.co_name, frame.f_locals
        if is_in(frame, "shard_map.py") and name == "_shard_map_staging":
            shard_map = dict(variables)
        is_tracing = is_in(frame, "partial_eval.py") and name.startswith("trace_to_jaxpr")
        if is_tracing and (record := getattr(variables.get("trace"), "frame", None)):
            arguments = shard_map["args"] if shard_map else _matching(calls, record.invars)
            yield _Open(record, shard_map, arguments)
            shard_map, calls = None, []
        elif is_users(frame.f_code.co_filename):
            calls = []
        elif isinstance(variables.get("args"), tuple | list):
            calls.append(jax.tree.leaves((variables["args"], variables.get("kwargs"))))


def _matching(calls: list[list[Any]], inputs: Sequence[Any]) -> list[Any] | None:
    """Returns the arrays of the innermost of JAX's calls that has the types of `inputs`."""
    for leaves in reversed(calls):
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        if list(map(jax.typeof, arrays)) == [variable.aval for variable in inputs]:
            return arrays
    return None


def _jaxpr(record: Any, inputs: Any, equations: list[Any]) -> Any:
    return Jaxpr((), inputs, (), equations, no_effects, record.debug_info.with_unknown_names())


def _atom(value: Any) -> Any:
    """Returns the variable or literal that stands for a value in its own trace."""
    aval = jax.typeof(value)
    if not isinstance(value, jax.core.Tracer):
        return Literal(value, aval)
    atom = getattr(value, "val", None)
    return atom if isinstance(atom, Var | Literal) else Var(aval)


def _equation(trace: _Open, equations: list[Any]) -> Any:
    record, around, arguments = trace
    given = {variable: _atom(value) for variable, value in record.constvar_to_val.items()}
    own = {
        *record.invars,
        *given,
        *(variable for equation in equations for variable in equation.outvars),
    }
    # A trace inside this one may have closed over a value from further out.
    used = equations[-1].invars if equations else ()
    given |= {atom: atom for atom in used if isinstance(atom, Var) and atom not in own}
    specs = (PartitionSpec(),) * len(given) + tuple(around["in_specs"] if around else ())
    if arguments is not None:
        given |= zip(record.invars, map(_atom, arguments), strict=True)
    primitive: Primitive
    if around is None:
        primitive, parameters = primitives.call_p, {}
    else:
        parameters = {name: around[name] for name in ("mesh", "check_vma", "newly_manual_axes")}
        primitive, parameters = _SHARD_MAP, {**parameters, "in_specs": specs, "out_specs": ()}
    parameters["jaxpr"] = _jaxpr(record, list(given), equations)
    source = around["source_info"] if around else source_info_util.new_source_info()
    return new_jaxpr_eqn(list(given.values()), [], primitive, parameters, no_effects, source)
