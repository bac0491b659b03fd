"""Ops that slide a window: pooling, and its gradient."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core.primitives import select_and_scatter_p

from xlaops._arguments.functions import Traced
from xlaops._lowerings.batching import Op, with_any_init, with_gradient_of
from xlaops._lowerings.monoids import recognise
from xlaops._lowerings.registry import lowers
from xlaops._lowerings.slices import pad_exactly
from xlaops._primitives.axes import with_shared_axes
from xlaops._types import Rows, Sizes


@dataclass(frozen=True)
class Window:
    """In the order of `lax.reduce_window`'s arguments."""

    sizes: Sizes
    strides: Sizes
    padding: Any
    base_dilations: Sizes
    dilations: Sizes

    def padded(self, x: Array, value: Any) -> Array:
        edges = zip(self.padding, self.base_dilations, strict=True)
        return pad_exactly(x, value, [(low, high, step - 1) for (low, high), step in edges])

    def reduce(self, x: Array, init_value: Any, reducer: Any) -> Array:
        window, rank = self, len(self.sizes)
        if any(min(edges) < 0 for edges in self.padding) or 0 in x.shape:
            # XLA can abort on negative padding.
            x = self.padded(x, init_value)
            window = replace(self, padding=((0, 0),) * rank, base_dilations=(1,) * rank)
        result: Array = lax.reduce_window(x, init_value, reducer, *vars(window).values())
        return result

    def fold(self, x: Array, init_value: Array, reducer: Traced) -> Array:
        """The reduction as a strided slice per element of the window, which has a gradient."""
        x = self.padded(x, init_value)
        reaches = [(size - 1) * step for size, step in zip(self.sizes, self.dilations, strict=True)]
        steps = zip(reaches, self.dilations, strict=True)

        def under(starts: Sequence[int]) -> Array:
            ends = zip(starts, x.shape, reaches, strict=True)
            return lax.slice(
                x, starts, [at + size - reach for at, size, reach in ends], self.strides
            )

        places = itertools.product(*(range(0, reach + 1, step) for reach, step in steps))
        return functools.reduce(jnp.vectorize(reducer.scalar), map(under, places), init_value)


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
    window = Window(window_dimensions, window_strides, padding, base_dilations, window_dilations)
    monoid = recognise(computation, input.dtype)
    is_dense = all(dilation == 1 for dilation in window_dilations)
    if monoid and (monoid.name == "add" or (monoid.name != "mul" and is_dense)):
        return monoid.finish(window.reduce(input, monoid.identity, monoid.combine), init_value)
    region = computation.as_region()
    xla_op = with_any_init(lambda x, init: window.reduce(x, init, region.scalar))
    op = with_gradient_of(xla_op, lambda x, init: window.fold(x, init, region))
    return op(*with_shared_axes([input, init_value]))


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
    if operand.ndim == 0:
        # XLA aborts on a window of no dimensions, which can only select the one element.
        return scatter.as_region().scalar(init_value, source)
    # XLA can abort on negative padding, so it sees the operand without what that trims.
    trims = [(max(-low, 0), max(-high, 0), 0) for low, high in padding]
    limits = [size - high for size, (_, high, _) in zip(operand.shape, trims, strict=True)]
    starts = [low for low, _, _ in trims]
    if source.size == 0 or any(map(lambda start, limit: start >= limit, starts, limits)):
        return lax.broadcast(init_value, operand.shape)
    scalar = jax.ShapeDtypeStruct((), operand.dtype)
    regions = {
        "select_jaxpr": select.region_jaxpr(scalar, scalar),
        "scatter_jaxpr": scatter.region_jaxpr(scalar, scalar),
    }

    def xla_op(tensors: tuple[Array, Array], init_value: Array) -> Any:
        # Leading dimensions beyond the window's are those of a vmap.
        batch = tensors[0].ndim - len(window_dimensions)
        return select_and_scatter_p.bind(
            *tensors,
            init_value,
            **regions,
            select_consts=(),
            scatter_consts=(),
            window_dimensions=(1,) * batch + window_dimensions,
            window_strides=(1,) * batch + window_strides,
            padding=((0, 0),) * batch + tuple((max(low, 0), max(high, 0)) for low, high in padding),
        )

    def unchanged(op: Op) -> Op:
        return op

    trimmed = lax.slice(operand, starts, limits)
    result = with_any_init(xla_op, widen=unchanged)((trimmed, source), init_value)
    return lax.pad(result, init_value, trims) if trimmed.shape != operand.shape else result
