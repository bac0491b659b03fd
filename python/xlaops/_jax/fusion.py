"""Predicts whether XLA would fuse an equation with its producers and consumers.

A custom call prevents fusion, so the copy engine only pays where there would be none. A lowering
rule cannot see its neighbours, so a pass over the jaxpr fills in two parameters of each equation
that has them: `origins` says where each operand comes from, and `is_kept` whether the result must
be written to memory anyway. A primitive that is not listed here is assumed to fuse.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun


class Origin(Enum):
    #: The array is in memory, whatever reads it.
    STORED = "stored"
    #: The array is a scalar, or a broadcast of one.
    UNIFORM = "uniform"
    #: XLA may compute the array inside the fusion that reads it.
    FUSED = "fused"


#: These read and write whole buffers.
UNFUSED = frozenset(
    {"cond", "conv_general_dilated", "dot_general", "ffi_call", "fft", "scan", "sort", "while"}
)
#: These copy nothing, as long as the number of elements stays the same.
VIEWS = frozenset({"broadcast_in_dim", "reshape", "squeeze", "stop_gradient"})
#: XLA runs these in place, in the buffer of an operand of the same type.
IN_PLACE = frozenset(
    {"abs", "add", "add_any", "div", "exp", "integer_pow", "log", "logistic", "max", "min"}
    | {"mul", "neg", "rsqrt", "select_n", "sqrt", "square", "sub", "tanh"}
)
#: XLA inlines these calls. The value names the parameter that holds the body.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_config: Any = jax.config


def annotate_fusion(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `fn` to fill in `origins` and `is_kept`. Its arguments and results count as stored."""

    def annotated(*arrays: Any) -> Any:
        if _config.jax_disable_jit:
            return fn(*arrays)
        closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*arrays)
        if _has_parameters(closed):
            closed, _ = _with_origins(closed, [Origin.STORED] * len(arrays))
            closed, _ = _with_uses(closed, [True] * len(closed.out_avals))
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(closed)(*arrays))

    return annotated


def _body(equation: JaxprEqn) -> Any:
    return equation.params.get(CALLS.get(equation.primitive.name, ""))


def _has_parameters(closed: ClosedJaxpr) -> bool:
    """Whether any equation, here or in an inlined call, has the parameters to fill in."""
    return any(
        "is_kept" in eqn.params or (_body(eqn) is not None and _has_parameters(_body(eqn)))
        for eqn in closed.jaxpr.eqns
    )


def _is_view(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name not in VIEWS or (name == "reshape" and equation.params["dimensions"] is not None):
        return False
    return math.prod(_type(equation.invars[0])[0]) == math.prod(_type(equation.outvars[0])[0])


def _updated(equation: JaxprEqn, **parameters: Any) -> JaxprEqn:
    updated: JaxprEqn = equation.replace(params={**equation.params, **parameters})
    return updated


def _rebuilt(closed: ClosedJaxpr, equations: list[JaxprEqn]) -> ClosedJaxpr:
    """Returns an unchanged body as the same object, so that JAX's caches still match it."""
    if not _has_parameters(closed):
        return closed
    return ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def _with_origins(closed: ClosedJaxpr, given: Sequence[Origin]) -> tuple[ClosedJaxpr, list[Origin]]:
    """Fills in `origins`, going forwards. Also returns the origins of the results."""
    known = dict(zip(closed.jaxpr.invars, given, strict=True))

    def origin(atom: Any) -> Origin:
        is_scalar = _type(atom)[0] == ()
        return Origin.UNIFORM if is_scalar else known.get(_key(atom), Origin.STORED)

    equations = []
    for equation in closed.jaxpr.eqns:
        name, origins = equation.primitive.name, list(map(origin, equation.invars))
        results = [Origin.STORED if name in UNFUSED else Origin.FUSED] * len(equation.outvars)
        if _body(equation) is not None:
            body, results = _with_origins(_body(equation), origins)
            equation = _updated(equation, **{CALLS[name]: body})
        elif "origins" in equation.params:
            equation = _updated(equation, origins=tuple(origins))
        elif _is_view(equation) or (name in VIEWS and origins[0] is Origin.UNIFORM):
            results = origins[:1]
        known.update(zip(equation.outvars, results, strict=True))
        equations.append(equation)
    return _rebuilt(closed, equations), list(map(origin, closed.jaxpr.outvars))


def _with_uses(closed: ClosedJaxpr, are_kept: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """Fills in `is_kept`, going backwards. Also returns which of the arguments are kept.

    A value is kept if it, or a value that overwrites it in place, must be written to memory.
    """
    kept: set[Any] = set()

    def keep(atoms: Sequence[Any], which: Sequence[bool]) -> None:
        kept.update(_key(atom) for atom, is_kept in zip(atoms, which, strict=True) if is_kept)

    keep(closed.jaxpr.outvars, are_kept)
    equations = []
    for equation in reversed(closed.jaxpr.eqns):
        name, results = equation.primitive.name, [var in kept for var in equation.outvars]
        if _body(equation) is not None:
            body, operands = _with_uses(_body(equation), results)
            equation = _updated(equation, **{CALLS[name]: body})
            keep(equation.invars, operands)
        elif "is_kept" in equation.params:
            equation = _updated(equation, is_kept=any(results))
        elif name in UNFUSED or (any(results) and _is_view(equation)):
            kept.update(map(_key, equation.invars))
        elif any(results) and name in IN_PLACE:
            result = _type(equation.outvars[0])
            keep(equation.invars, [_type(atom) == result for atom in equation.invars])
        equations.append(equation)
    return _rebuilt(closed, equations[::-1]), [var in kept for var in closed.jaxpr.invars]


def _key(atom: Any) -> Any:
    """Returns a dictionary key for an atom. Literals cannot be hashed, so they share None."""
    return atom if isinstance(atom, Var) else None


def _type(atom: Any) -> tuple[Any, Any]:
    """Returns an atom's shape and dtype. Both are None for a token."""
    return getattr(atom.aval, "shape", None), getattr(atom.aval, "dtype", None)
