"""Runs small computations for real on one CPU device, though they were traced for a fake mesh."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive

from xlaops._fake_devices import shardings
from xlaops._jax import current_mesh
from xlaops._jaxpr import jaxprs

#: A larger array is never computed unless its contents are asked for.
MAX_BYTES = 1 << 20
#: JAX exports few of these primitives, so they go by name.
PLACING = ("device_put", "sharding_constraint", "reshard", "layout_constraint")
SHARDING_PARAMETERS = ("sharding", "out_sharding", "dst_sharding")
_NEED_THEIR_DEVICES = ("shard_map", "pallas_call", "custom_partitioning")
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")


@contextmanager
def evaluating() -> Iterator[None]:
    with jax.core.eval_context(), current_mesh.left():
        yield


def called_body(primitive: Primitive, params: dict[str, Any]) -> ClosedJaxpr | Jaxpr | None:
    """Returns the jaxpr that an equation merely calls."""
    return jaxprs.bodies(params)[0] if primitive.name in _CALLS else None


def can_bind(primitive: Primitive, params: dict[str, Any], *, is_nested: bool = False) -> bool:
    """Whether `bind` works. It cannot take the mesh out of the body of a loop or a branch."""
    if primitive.name in _NEED_THEIR_DEVICES or (is_nested and primitive.name in PLACING):
        return False
    is_nested = is_nested or called_body(primitive, params) is None
    return all(_can_run(body, is_nested) for body in jaxprs.bodies(params))


@functools.lru_cache(1024)
def _can_run(body: ClosedJaxpr | Jaxpr, is_nested: bool) -> bool:
    for equation in jaxprs.opened(body)[0].eqns:
        for aval in (variable.aval for variable in equation.outvars):
            mesh = getattr(getattr(aval, "sharding", None), "mesh", None)
            if shardings.byte_count(aval) > MAX_BYTES or (
                is_nested and mesh and mesh.explicit_axes
            ):
                return False
        if not can_bind(equation.primitive, equation.params, is_nested=is_nested):
            return False
    return True


def bind(primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    """Applies a primitive without its shardings."""
    if (body := called_body(primitive, params)) is not None:
        return list(_jitted(body)(*map(on_no_mesh, operands)))
    if primitive.name in PLACING:
        return list(operands)
    if primitive.name == "platform_index":
        return [platform_index(params["platforms"])]
    params = {name: None if name in SHARDING_PARAMETERS else x for name, x in params.items()}
    results = primitive.bind(*map(on_no_mesh, operands), **params)
    return list(results) if primitive.multiple_results else [results]


@functools.lru_cache(1024)
def _jitted(body: ClosedJaxpr | Jaxpr) -> Any:
    jaxpr, constants = jaxprs.opened(body)

    def run(*operands: Any) -> list[Any]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *operands), strict=True))

        def read(atom: Any) -> Any:
            return on_no_mesh(atom.val if isinstance(atom, Literal) else values[atom])

        for equation in jaxpr.eqns:
            results = bind(equation.primitive, list(map(read, equation.invars)), equation.params)
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    return jax.jit(run)


def on_no_mesh(x: Any) -> Any:
    """Strips the mesh that a literal names in its type."""
    aval: Any = jax.typeof(x)
    if isinstance(x, jax.Array) or not isinstance(aval, jax.core.ShapedArray):
        return x
    plain = np.asarray(x, aval.dtype)
    is_pythons = aval.weak_type and not aval.shape and jax.typeof(plain.item()).dtype == aval.dtype
    return plain.item() if is_pythons else plain


def platform_index(platforms: Sequence[Sequence[str] | None]) -> Any:
    """Picks the branch of `lax.platform_dependent` for the devices that the program sees."""
    platform = jax.default_backend()
    for index, names in enumerate(platforms):
        if names is None or platform in names:
            return np.int32(index)
    raise NotImplementedError(f"lax.platform_dependent has no branch for {platform}")
