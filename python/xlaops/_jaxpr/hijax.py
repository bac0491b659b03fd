"""Primitives written with `jax.experimental.hijax`, which hold a Python function and no jaxpr.

JAX's upgrade flags turn `checkpoint`, `scan` and the custom derivatives into these.
"""

import copy
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn
from jax.sharding import AbstractMesh, AxisType

from xlaops._jaxpr import jaxprs


def is_high(equation: JaxprEqn) -> bool:
    return "_prim" in equation.params


def as_scan(equation: JaxprEqn) -> Any:
    """Returns the operation if it is `jax_scan3`'s scan, whose expansion would hide its length."""
    operation = equation.params["_prim"]
    return operation if type(operation).__name__ == "Scan3" else None


def with_wrapped_rules(equation: JaxprEqn, wrap: Callable[[Any], Any]) -> Any:
    """Puts `wrap` round each rule of an equation that has a custom derivative."""
    parameters = getattr(equation.params.get("_prim"), "params", {})
    names = parameters.keys() & {"fwd", "bwd", "jvp_fun", "jvp_rule"}
    if not (rules := {name: wrap(parameters[name]) for name in names}):
        return equation
    operation = copy.copy(equation.params["_prim"])
    vars(operation).update(rules, params=parameters | rules)
    return equation.replace(params=equation.params | {"_prim": operation})


def expanded(equation: JaxprEqn) -> Any:
    """Returns the closed jaxpr that the equation lowers to, or None if it has none by itself."""
    avals, traced = [atom.aval for atom in equation.invars], []
    types = [*avals, *(atom.aval for atom in equation.outvars)]
    meshes = (aval.sharding.mesh for aval in types if hasattr(aval, "sharding"))
    mesh = max(meshes, key=lambda mesh: len(mesh.manual_axes), default=None)

    def expand(*operands: Any) -> Any:
        with source_info_util.user_context(equation.source_info.traceback):
            return equation.primitive.to_lojax(*operands, **equation.params)

    def trace() -> None:
        with equation.ctx.manager:
            traced.append(jax.make_jaxpr(expand)(*avals))

    try:
        if mesh is None or not mesh.manual_axes:
            trace()
        else:
            _inside_shard_map(trace, mesh, check_vma=any(map(jaxprs.varying, types)))
    # No `expand`, or one that names the axis of a `vmap` which is still being traced.
    except (NotImplementedError, NameError):
        return None
    return traced[0]


def _inside_shard_map(function: Any, mesh: Any, check_vma: bool) -> None:
    """Calls `function` in a `shard_map`, since nothing else binds the axes and `check_vma`."""
    types = tuple(AxisType.Auto if kind is AxisType.Manual else kind for kind in mesh.axis_types)
    outer = AbstractMesh(
        mesh.axis_sizes, mesh.axis_names, types, abstract_device=mesh.abstract_device
    )
    mapped = jax.shard_map(
        function,
        mesh=outer,
        in_specs=(),
        out_specs=None,
        axis_names=set(mesh.manual_axes),
        check_vma=check_vma,
    )
    with jax.sharding.use_abstract_mesh(outer):
        jax.eval_shape(mapped)
