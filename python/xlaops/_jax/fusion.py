"""Telling an equation whether XLA could fuse it with its neighbours, which a custom call prevents.

A lowering rule cannot see that, so it is worked out on the jaxpr. An equation asks for it by having
the parameters `origins` and `is_kept`. What is not recognized here is taken to fuse.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun


class Origin(Enum):
    #: It lies in memory whatever reads it.
    STORED = "stored"
    #: It is one value throughout.
    UNIFORM = "uniform"
    #: XLA may compute it where it is read.
    FUSED = "fused"


#: These read and write whole buffers.
UNFUSED = frozenset(
    {"cond", "conv_general_dilated", "dot_general", "ffi_call", "fft", "scan", "sort", "while"}
)
#: These move no byte if they keep the size.
VIEWS = frozenset({"broadcast_in_dim", "reshape", "squeeze", "stop_gradient"})
#: XLA runs these in place, in the buffer of an operand of the same type.
IN_PLACE = frozenset(
    {"abs", "add", "add_any", "div", "exp", "integer_pow", "log", "logistic", "max", "min"}
    | {"mul", "neg", "rsqrt", "select_n", "sqrt", "square", "sub", "tanh"}
)
#: XLA inlines these. Each has its body in this parameter.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_config: Any = jax.config


def aware_of_neighbours(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The same function of arrays. Its arguments and results are taken to lie in memory."""

    def aware(*arrays: Any) -> Any:
        if _config.jax_disable_jit:
            return fn(*arrays)
        closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*arrays)
        if _asks(closed):
            closed, _ = _with_origins(closed, [Origin.STORED] * len(arrays))
            closed, _ = _with_uses(closed, [True] * len(closed.out_avals))
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(closed)(*arrays))

    return aware


def _body(equation: Any) -> Any:
    return equation.params.get(CALLS.get(equation.primitive.name))


def _asks(closed: Any) -> bool:
    return any(
        "is_kept" in each.params or (_body(each) is not None and _asks(_body(each)))
        for each in closed.jaxpr.eqns
    )


def _is_view(equation: Any) -> bool:
    name = equation.primitive.name
    if name not in VIEWS or (name == "reshape" and equation.params["dimensions"] is not None):
        return False
    return bool(equation.invars[0].aval.size == equation.outvars[0].aval.size)


def _updated(equation: Any, **parameters: Any) -> Any:
    return equation.replace(params={**equation.params, **parameters})


def _rebuilt(closed: Any, equations: list[Any]) -> Any:
    """A body that does not ask stays the same object, so that JAX's caches still know it."""
    if not _asks(closed):
        return closed
    return ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def _with_origins(closed: Any, given: Sequence[Origin]) -> tuple[Any, list[Origin]]:
    """Also gives the origins of the results."""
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


def _with_uses(closed: Any, are_kept: Sequence[bool]) -> tuple[Any, list[bool]]:
    """A value is kept if it, or what replaces it in place, must be written out whole.

    Also gives which of the arguments are.
    """
    kept: set[Any] = set()

    def keep(atoms: Sequence[Any], which: Sequence[bool]) -> None:
        kept.update(_key(atom) for atom, is_kept in zip(atoms, which, strict=True) if is_kept)

    keep(closed.jaxpr.outvars, are_kept)
    equations = []
    for equation in reversed(closed.jaxpr.eqns):
        name, results = equation.primitive.name, [each in kept for each in equation.outvars]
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
    return _rebuilt(closed, equations[::-1]), [each in kept for each in closed.jaxpr.invars]


def _key(atom: Any) -> Any:
    """A literal cannot be hashed."""
    return atom if isinstance(atom, Var) else None


def _type(atom: Any) -> tuple[Any, Any]:
    """A token has neither a shape nor a dtype."""
    return getattr(atom.aval, "shape", None), getattr(atom.aval, "dtype", None)
