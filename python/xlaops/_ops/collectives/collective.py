"""One primitive for every linear collective.

Those of `lax` refuse groups under any `vmap`, and so under `jacfwd`. This one carries a foreign
`vmap` along as data, and does the exchange itself where the `vmap` is the axis of replicas.
"""

import functools
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax import explicit
from xlaops._ops.collectives.axes import batch_first, effects_of, is_replica_axis, with_shared_axes
from xlaops._ops.collectives.patterns import Pattern, Sum
from xlaops._ops.collectives.stacked import on_stacked
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.tpu import has_direct_routes, through_whole_axis

collective_p = Primitive("xlaops_collective")


def collective(x: Array, pattern: Pattern, axis_name: Hashable, purpose: str = "") -> Array:
    """`purpose` tells apart ops that share a pattern, when processes compare their programs."""
    (x,) = with_shared_axes([x], axis_name)
    result: Array = collective_p.bind(x, pattern=pattern, axis_name=axis_name, purpose=purpose)
    return result


def _abstract_eval(x: Any, *, pattern: Pattern, axis_name: Hashable, purpose: str) -> Any:
    return x.update(shape=pattern.result_shape(x.shape), weak_type=False), effects_of(axis_name)


def _on_devices(x: Array, *, pattern: Pattern, axis_name: Hashable, purpose: str) -> Any:
    if x.size == 0:
        return jnp.zeros(pattern.result_shape(x.shape), x.dtype)
    return pattern.on_devices(x, axis_name)


def _lower_for_tpu(
    context: Any, x: Any, *, pattern: Pattern, axis_name: Hashable, purpose: str
) -> Any:
    run: Any = functools.partial(_on_devices, pattern=pattern, purpose=purpose)
    mesh, is_empty = context.module_context.axis_context.mesh, 0 in context.avals_in[0].shape
    if not (is_empty or pattern.is_regular or has_direct_routes(mesh, pattern.groups, axis_name)):
        run = functools.partial(through_whole_axis, pattern)
    return mlir.lower_fun(run, multiple_results=False)(context, x, axis_name=axis_name)


def _jvp(tangent: Array, x: Array, **parameters: Any) -> Any:
    return collective_p.bind(tangent, **parameters)


def _transpose(cotangent: Any, x: Any, *, pattern: Pattern, **parameters: Any) -> list[Any]:
    return [collective(ad.instantiate_zeros(cotangent), pattern.transposed(), **parameters)]


def _batch(axis_data: Any, values: Any, dimensions: Any, *, pattern: Pattern, **rest: Any) -> Any:
    (x,), (dimension,) = values, dimensions
    if is_replica_axis(axis_data, rest["axis_name"]):
        x = batch_first(x, dimension, axis_data.size)
        if isinstance(pattern, Sum) and len(pattern.groups) == 1:
            # As from lax.psum, a result that is the same everywhere has no batch.
            return with_workarounds(lax.reduce_sum)(x, (0,)), None
        return explicit.by_compiler(functools.partial(on_stacked, pattern), axis_data, x), 0
    if dimension is None:
        return collective_p.bind(x, pattern=pattern, **rest), None
    x = batch_first(x, dimension, axis_data.size)
    return collective_p.bind(x, pattern=pattern.batched(), **rest), 0


collective_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(collective_p, mlir.lower_fun(_on_devices, multiple_results=False))
mlir.register_lowering(collective_p, _lower_for_tpu, platform="tpu")
ad.defjvp(collective_p, _jvp)
ad.primitive_transposes[collective_p] = _transpose
batching.fancy_primitive_batchers[collective_p] = _batch
