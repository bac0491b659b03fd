"""Ops that slide a window: pooling, and its gradient."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core.primitives import select_and_scatter_p

from xlaops._ops.arguments.functions import Traced
from xlaops._ops.collectives.axes import with_shared_axes
from xlaops._ops.lowerings.batching import with_any_init, with_gradient_of
from xlaops._ops.lowerings.monoids import Monoid, recognise
from xlaops._ops.lowerings.plain import by_halves, combined_in_order, selected
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.types import Rows, Sizes
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.regions import in_plain_arithmetic
from xlaops._ops.workarounds.shapes import trimmed, without_a_window


@dataclass(frozen=True)
class Slide:
    """How a window moves along one dimension of `length` elements."""

    length: int
    size: int
    stride: int
    edges: Sizes
    base_dilation: int
    dilation: int

    @property
    def span(self) -> Any:
        """The length once it is dilated and padded."""
        return jax.core.max_dim((self.length - 1) * self.base_dilation + 1, 0) + sum(self.edges)

    @property
    def count(self) -> Any:
        reach = (self.size - 1) * self.dilation + 1
        return jax.core.max_dim((self.span - reach) // self.stride + 1, 0)

    def covered(self) -> Any:
        """For each position and each place in the window, the element there, or else `length`."""
        is_vast = isinstance(self.span, int) and self.span + abs(self.edges[0]) >= 2**31
        numbers: Any = np if is_vast else jnp
        places = numbers.arange(self.size)[None] * self.dilation - self.edges[0]
        at, rest = divmod(
            numbers.arange(self.count)[:, None] * self.stride + places, self.base_dilation
        )
        return numbers.where((rest == 0) & (at >= 0) & (at < self.length), at, self.length)


def _pool(x: Array, init_value: Any, reducer: Any, slides: tuple[Slide, ...]) -> Array:
    x, config = trimmed(
        x, [(slide.edges[0], slide.edges[1], slide.base_dilation - 1) for slide in slides]
    )
    if x.size == 0:
        return lax.broadcast(init_value, [slide.count for slide in slides])
    result: Array = with_workarounds(lax.reduce_window)(
        x,
        init_value,
        reducer,
        [slide.size for slide in slides],
        [slide.stride for slide in slides],
        [(low, high) for low, high, _ in config],
        [interior + 1 for _, _, interior in config],
        [slide.dilation for slide in slides],
    )
    return result


# Under jit, so that an eager call is traced only once.
@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _pool_by_monoid(x: Array, monoid: Monoid, slides: tuple[Slide, ...]) -> Array:
    return _pool(x, monoid.identity, monoid.combine, slides)


def _laid_out(x: Array, padding: Any, slides: tuple[Slide, ...]) -> Array:
    """Every window, with no need to dilate `x`. The odd dimensions are those within a window."""
    x = lax.pad(x, padding, [(0, 1, 0)] * x.ndim)
    for d, slide in reversed(list(enumerate(slides))):
        x = jnp.take(x, slide.covered(), d, mode="clip")
    return x


def _is_mostly_holes(slides: tuple[Slide, ...]) -> bool:
    """JAX's own gradients lay out the dilated and padded input."""
    laid_out = math.prod(slide.span for slide in slides)
    used = math.prod(slide.length + slide.count * slide.size for slide in slides)
    return isinstance(laid_out, int) and laid_out > used


@lowers("XlaReduceWindow")
def reduce_window(
    input: Array,
    init_value: Array,
    window_dimensions: Sizes,
    window_strides: Sizes,
    base_dilations: Sizes,
    window_dilations: Sizes,
    padding: Rows,
    computation: Traced,
) -> Any:
    region = computation.as_region()
    if input.ndim == 0:
        return without_a_window(region, *with_shared_axes([init_value, input]))
    window = window_dimensions, window_strides, padding, base_dilations, window_dilations
    slides = tuple(map(Slide, input.shape, *window))

    def folded(x: Array, init_value: Array) -> Array:
        windows = _laid_out(x, init_value, slides)
        return by_halves([windows], [init_value], range(1, windows.ndim, 2), region)[0]

    if (monoid := recognise(computation, input.dtype)) is None:
        xla_op = with_any_init(lambda x, init: _pool(x, init, region.scalar, slides))
        op = in_plain_arithmetic(with_gradient_of(xla_op, folded), folded, region)
        return op(*with_shared_axes([input, init_value]))

    def pooled(x: Array, _: Any) -> Any:
        return _pool_by_monoid(x, monoid, slides)

    is_dense = all(dilation == 1 for dilation in window_dilations)
    has_gradient = monoid.name == "add" or (monoid.name != "mul" and is_dense)
    op = (
        pooled
        if has_gradient and not _is_mostly_holes(slides)
        else with_gradient_of(pooled, folded)
    )
    return monoid.finish(op(*with_shared_axes([input, monoid.identity])), init_value)


@lowers("XlaSelectAndScatter")
def select_and_scatter(
    operand: Array,
    window_dimensions: Sizes,
    window_strides: Sizes,
    padding: Rows,
    source: Array,
    init_value: Array,
    select: Traced,
    scatter: Traced,
) -> Any:
    operand, source, init_value = with_shared_axes([operand, source, init_value])
    select, scatter = select.as_region(), scatter.as_region()
    if operand.ndim == 0:
        return without_a_window(scatter, init_value, source)
    kept, edges = trimmed(operand, [(low, high, 0) for low, high in padding])
    if source.size == 0 or kept.size == 0:
        return lax.broadcast(init_value, operand.shape)
    scalar = jax.ShapeDtypeStruct((), operand.dtype)

    def by_scans(tensors: tuple[Array, Array], init_value: Array) -> Array:
        (x, source), ones = tensors, [1] * kept.ndim
        window = window_dimensions, window_strides, [edge[:2] for edge in edges], ones, ones
        positions = jnp.arange(x.size, dtype=int).reshape(x.shape)
        windows = _laid_out(positions, x.size, tuple(map(Slide, x.shape, *window)))
        candidates = jnp.moveaxis(windows, range(1, windows.ndim, 2), range(x.ndim))
        targets = selected(x.ravel(), candidates.reshape(-1, source.size), select)
        return combined_in_order(jnp.full(x.shape, init_value), targets, source.ravel(), scatter)

    def xla_op(tensors: tuple[Array, Array], init_value: Array) -> Any:
        # Leading dimensions beyond the window's are those of a vmap.
        batch = tensors[0].ndim - len(window_dimensions)
        return with_workarounds(select_and_scatter_p.bind)(
            *tensors,
            init_value,
            select_jaxpr=select.region_jaxpr(scalar, scalar),
            scatter_jaxpr=scatter.region_jaxpr(scalar, scalar),
            select_consts=(),
            scatter_consts=(),
            window_dimensions=(1,) * batch + window_dimensions,
            window_strides=(1,) * batch + window_strides,
            padding=((0, 0),) * batch + tuple(edge[:2] for edge in edges),
        )

    op = in_plain_arithmetic(with_any_init(xla_op, widen=lambda op: op), by_scans, select, scatter)
    result = op((kept, source), init_value)
    trims = [(max(-low, 0), max(-high, 0), 0) for low, high in padding]
    return lax.pad(result, init_value, trims) if kept.shape != operand.shape else result
