"""Makes JAX's own gradient of `lax.ragged_all_to_all` right on CPU devices.

A gradient is traced before its platform is known, so it must stay JAX's for the other platforms.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax.versions import HAS_OLD_RAGGED_RULES
from xlaops._ops.collectives.axes import with_shared_axes
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._testing.exchange import REVERSED, ragged_p

#: `(output_offsets, send_sizes)`. On CPU, sends empty slices to the row `beyond`.
hide_empty_p = Primitive("xlaops_hide_empty_slices")


def _is_for_cpu() -> bool:
    """As far as can be told while tracing."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return bool((device.device_kind if device else jax.default_backend()) == "cpu")


def bind_with_varying_result(bind: Callable[..., Any], *operands: Any, **parameters: Any) -> Any:
    """JAX gives the result the type of `output`. If that does not vary, its gradient is summed."""
    axes = parameters["axis_name"]
    if _is_for_cpu() and set(axes) <= set(jax.sharding.get_abstract_mesh().manual_axes):
        operands = with_shared_axes(operands, tuple(axes))
    return bind(*operands, **parameters)


def transpose(
    original: Callable[..., Any],
    cotangent: Any,
    operand: Any,
    output: Any,
    *vectors: Any,
    **rest: Any,
) -> Any:
    slices, rule = Slices(*vectors), original
    if HAS_OLD_RAGGED_RULES and type(cotangent) is not ad.Zero:
        if rest["axis_index_groups"] is not None and _is_for_cpu():
            rule = _transpose_within_groups
        elif ad.is_undefined_primal(output):
            slices = _without_empty_slices(slices, len(cotangent))
    with jax.named_scope(REVERSED):
        return rule(cotangent, operand, output, *slices, **rest)


def _transpose_within_groups(
    cotangent: Array, operand: Any, output: Any, *vectors: Array, **parameters: Any
) -> list[Any]:
    """JAX exchanges the offsets along the whole axis, whatever the groups."""
    options = dict(split_axis=0, concat_axis=0, tiled=True, **parameters)
    back = Slices(*vectors).reversed(functools.partial(lax.all_to_all, **options))
    gradients: list[Any] = [None] * 6
    if ad.is_undefined_primal(operand):
        zeros = jnp.zeros(operand.aval.shape, cotangent.dtype)
        gradients[0] = ragged_p.bind(cotangent, zeros, *back, **parameters)
    if ad.is_undefined_primal(output):
        is_written = Slices(*(x.astype(jnp.int32) for x in back)).trace_rows(len(cotangent))[0]
        gradients[1] = jnp.where(is_written, 0, cotangent.T).T
    return gradients


def _without_empty_slices(slices: Slices, rows: int) -> Slices:
    """JAX takes the wrong rows for overwritten when an empty slice lands where another does."""
    hidden = hide_empty_p.bind(slices.output_offsets, slices.send_sizes, beyond=rows)
    return slices._replace(output_offsets=hidden)


def _hide_empty(offsets: Array, sizes: Array, *, beyond: int) -> Array:
    return jnp.where(sizes == 0, min(beyond, jnp.iinfo(offsets.dtype).max), offsets)


hide_empty_p.def_impl(_hide_empty)
hide_empty_p.def_abstract_eval(lambda offsets, sizes, beyond: offsets)
mlir.register_lowering(hide_empty_p, lambda context, offsets, sizes, beyond: [offsets])
mlir.register_lowering(hide_empty_p, mlir.lower_fun(_hide_empty, False), platform="cpu")
batching.defbroadcasting(hide_empty_p)
