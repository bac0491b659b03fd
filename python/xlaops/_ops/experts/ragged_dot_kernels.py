"""The ways to carry out a ragged product and its two gradients."""

from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim
from jax.export import is_symbolic_dim

from xlaops._ops.collectives.axes import with_shared_axes
from xlaops._ops.collectives.runs import by_row, starts
from xlaops._ops.experts.rows import summing_dtype

#: The rows of a tile on CPU. Each copies its group's matrix, and each group wastes half a tile.
LEAST_TILE, MOST_TILE = 16, 512


class Form(Enum):
    """What is multiplied, with the dimension of each factor that is summed over."""

    #: `[m, k]` by `[g, k, n]` gives `[m, n]`.
    ROWS = 1, 1
    #: `[m, n]` by `[g, k, n]` gives `[m, k]`.
    ROWS_BY_TRANSPOSE = 1, 2
    #: `[m, k]` by `[m, n]` gives `[g, k, n]`.
    MATRICES = 0, 0

    def result_shape(self, a: Any, b: Any, sizes: Any) -> tuple[int, ...]:
        if self is Form.MATRICES:
            return sizes.shape[0], a.shape[1], b.shape[1]
        return a.shape[0], b.shape[3 - self.value[1]]


def _widest(*dtypes: Any) -> Any:
    """Returns the dtype of the most bits. Any float counts as wider than any integer."""
    return max(dtypes, key=lambda d: (jnp.issubdtype(d, np.inexact), jax.dtypes.itemsize_bits(d)))


def with_xla(a: Array, b: Array, sizes: Array, form: Form, dtype: Any, precision: Any) -> Array:
    numbers = lax.RaggedDotDimensionNumbers(
        (([form.value[0]], [form.value[1]]), ([], [])), [0], [] if form is Form.MATRICES else [0]
    )
    widest = _widest(a.dtype, b.dtype, dtype)
    narrow, wide = sorted((a.dtype, b.dtype), key=jax.dtypes.itemsize_bits)
    if narrow.itemsize == 1 and wide == jnp.bfloat16:
        # bfloat16 holds every quantized weight exactly, and keeps the product at full speed.
        a, b = a.astype(wide), b.astype(wide)
    # JAX refuses signed factors for an unsigned product.
    loses_sign = jnp.issubdtype(a, np.signedinteger) and jnp.issubdtype(widest, np.unsignedinteger)
    if a.dtype != b.dtype or loses_sign:
        a, b = a.astype(widest), b.astype(widest)
    product = lax.ragged_dot_general(a, b, sizes, numbers, precision, widest).astype(dtype)
    if form is Form.MATRICES:
        return product
    # XLA does not say what the other rows hold.
    is_in_a_group = jnp.arange(a.shape[0], dtype=np.int32) < sizes.sum(dtype=np.int32)
    return by_row(is_in_a_group, product, jnp.zeros_like(product))


def in_tiles(a: Array, b: Array, sizes: Array, form: Form, dtype: Any, precision: Any) -> Array:
    """A loop over tiles of rows, each within one group, so that the work follows the rows in use.

    On CPU, JAX multiplies every row by every group's matrix.
    """
    rows, shape = a.shape[0], form.result_shape(a, b, sizes)
    mean = MOST_TILE // 2 if is_symbolic_dim(rows) else rows // len(sizes)
    tile = min_dim(rows, max(LEAST_TILE, min(MOST_TILE, 1 << (mean // 4).bit_length())))
    # On CPU a loop over narrow floats would widen its whole operand in each step.
    working = _widest(*map(summing_dtype, (a.dtype, b.dtype, dtype)))
    a, b, sizes, zeros = with_shared_axes(
        [a.astype(working), b.astype(working), sizes, jnp.zeros(shape, working)]
    )
    firsts, tile_counts = starts(sizes), (sizes + tile - 1) // tile
    tile_ends = jnp.cumsum(tile_counts, dtype=np.int32)

    def one_tile(number: Array, result: Array) -> Any:
        group = (tile_ends <= number).sum(dtype=np.int32)
        first = firsts[group] + (number - tile_ends[group] + tile_counts[group]) * tile
        start = jnp.minimum(first, rows - tile)
        places = start + jnp.arange(tile, dtype=np.int32)
        is_in_group = (places >= first) & (places < firsts[group] + sizes[group])

        def tile_of(x: Array) -> Array:
            return lax.dynamic_slice_in_dim(x, start, tile)

        if form is Form.MATRICES:
            left, right = (by_row(is_in_group, x, jnp.zeros_like(x)) for x in map(tile_of, (a, b)))
            total = result[group] + lax.dot_general(left, right, (([0], [0]), ([], [])), precision)
            return lax.dynamic_update_index_in_dim(result, total, group, 0)
        numbers: Any = ([1], [form.value[1] - 1]), ([], [])
        product = lax.dot_general(tile_of(a), b[group], numbers, precision)
        merged = by_row(is_in_group, product, tile_of(result))
        return lax.dynamic_update_slice_in_dim(result, merged, start, 0)

    result: Array = lax.fori_loop(np.int32(0), tile_ends[-1], one_tile, zeros)
    return result.astype(dtype)
