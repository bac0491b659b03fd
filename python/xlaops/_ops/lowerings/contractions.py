"""Dots, convolutions and einsums."""

from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.versions import HAS_FAULTY_YNN
from xlaops._native import einsum_labels
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.types import Rows, Sizes
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.shapes import trimmed

_dot = with_workarounds(lax.dot_general) if HAS_FAULTY_YNN else lax.dot_general
_einsum = with_workarounds(jnp.einsum) if HAS_FAULTY_YNN else jnp.einsum


def _precision(config: SimpleNamespace) -> Any:
    if config.algorithm != "ALG_UNSET":
        return lax.DotAlgorithmPreset[config.algorithm.removeprefix("ALG_DOT_")]
    if not config.operand_precision:
        return None
    return tuple(lax.Precision[name] for name in (*config.operand_precision, "DEFAULT")[:2])


def _working_dtype(lhs: Array, rhs: Array, result: np.dtype[Any]) -> Any:
    """The result's dtype, unless a cast to it would round an operand before it is multiplied."""
    if jnp.issubdtype(result, jnp.integer):
        # XLA has no arithmetic on 4-bit integers. Sums wrap alike in any wider dtype.
        return np.int8 if jnp.iinfo(result).bits < 8 else result
    others = [x.dtype for x in (lhs, rhs) if x.dtype != result and jnp.issubdtype(x, jnp.inexact)]
    widest = max((jnp.finfo(dtype).bits for dtype in others), default=0)
    if widest < jnp.finfo(result).bits:
        return result
    real = np.float64 if widest > 32 else np.float32
    return np.result_type(real, np.complex64) if result.kind == "c" else real


@lowers("XlaDot")
@lowers("XlaDotV2", ignores=["preferred_element_type"])
def dot(
    context: Context,
    /,
    lhs: Array,
    rhs: Array,
    dimension_numbers: SimpleNamespace,
    precision_config: SimpleNamespace,
) -> Array:
    numbers, dtype = dimension_numbers, context.results[0].dtype
    dimensions = (
        (numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions),
        (numbers.lhs_batch_dimensions, numbers.rhs_batch_dimensions),
    )
    precision = _precision(precision_config)
    if isinstance(precision, lax.DotAlgorithmPreset):
        # An algorithm names the dtypes that it multiplies and sums in.
        is_real = not (jnp.iscomplexobj(lhs) or jnp.iscomplexobj(rhs))
        summed = np.finfo(dtype).dtype if is_real and dtype.kind == "c" else dtype
        return _dot(lhs, rhs, dimensions, precision, summed).astype(dtype)
    working = _working_dtype(lhs, rhs, dtype)
    return _dot(lhs.astype(working), rhs.astype(working), dimensions, precision).astype(dtype)


@lowers("XlaConv", batch_group_count=1)
@lowers("XlaConvV2", ignores=["preferred_element_type"])
def conv(
    context: Context,
    /,
    lhs: Array,
    rhs: Array,
    window_strides: Sizes,
    padding: Rows,
    lhs_dilation: Sizes,
    rhs_dilation: Sizes,
    feature_group_count: int,
    dimension_numbers: SimpleNamespace,
    precision_config: SimpleNamespace,
    batch_group_count: int,
) -> Array:
    numbers, (result,) = dimension_numbers, context.results
    layouts = lax.ConvDimensionNumbers(
        (
            numbers.input_batch_dimension,
            numbers.input_feature_dimension,
            *numbers.input_spatial_dimensions,
        ),
        (
            numbers.kernel_output_feature_dimension,
            numbers.kernel_input_feature_dimension,
            *numbers.kernel_spatial_dimensions,
        ),
        (
            numbers.output_batch_dimension,
            numbers.output_feature_dimension,
            *numbers.output_spatial_dimensions,
        ),
    )
    working = _working_dtype(lhs, rhs, result.dtype)
    lhs, rhs = lhs.astype(working), rhs.astype(working)
    if any(min(edges) < 0 for edges in padding):
        config = [(0, 0, 0)] * lhs.ndim
        for d, (low, high), dilation in zip(layouts[0][2:], padding, lhs_dilation, strict=True):
            config[d] = (low, high, dilation - 1)
        unsharded = jax.ShapeDtypeStruct(lhs.shape, working)
        if jax.eval_shape(lambda x: trimmed(x, config)[0], unsharded).size == 0:
            return jnp.zeros(result.shape, result.dtype)
        lhs, config = trimmed(lhs, config)
        padding = tuple(config[d][:2] for d in layouts[0][2:])
        lhs_dilation = tuple(config[d][2] + 1 for d in layouts[0][2:])
    if lhs.size == 0 or rhs.size == 0:
        return jnp.zeros(result.shape, result.dtype)
    output = with_workarounds(lax.conv_general_dilated)(
        lhs,
        rhs,
        window_strides,
        [(low, high) for low, high in padding],
        lhs_dilation,
        rhs_dilation,
        layouts,
        feature_group_count,
        batch_group_count,
        _precision(precision_config),
    )
    return output.astype(result.dtype)


@lowers("XlaEinsum")
def einsum(a: Array, b: Array, equation: str) -> Array:
    a_labels, b_labels, labels = einsum_labels(equation, (a.ndim, b.ndim))
    distinct = list(dict.fromkeys(labels))
    product = _einsum(a, a_labels, b, b_labels, distinct)
    if distinct == labels:
        return product
    # A label that the result repeats puts the product on a diagonal.
    shape = [product.shape[distinct.index(label)] for label in labels]
    product = lax.broadcast_in_dim(product, shape, list(map(labels.index, distinct)))
    for d, first in enumerate(map(labels.index, labels)):
        if d != first:
            here, there = (lax.broadcasted_iota(np.int32, shape, along) for along in (d, first))
            product = jnp.where(here == there, product, jnp.zeros_like(product))
    return product
