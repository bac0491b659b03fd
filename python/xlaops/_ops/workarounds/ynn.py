"""Faults of the YNNPACK library, to which XLA hands large reductions and dots on CPU."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.versions import HAS_FAULTY_YNN
from xlaops._ops.workarounds.sites import COMBINERS, POOLS, Run, Site

YNN_ELEMENTS = 4096


def may_reach_faulty_ynn(site: Site) -> bool:
    sizes = [math.prod(aval.shape) for aval in (*site.operands, *site.results)]
    is_large = any(not isinstance(size, int) or size >= YNN_ELEMENTS for size in sizes)
    dtype = site.operands[0].dtype
    is_taken = jnp.issubdtype(dtype, jnp.floating) or dtype in (np.int8, np.uint8, np.int32)
    return HAS_FAULTY_YNN and site.platform == "cpu" and is_large and is_taken


def hide_reducer_from_ynn(site: Site, run: Run) -> Run:
    """YNNPACK drops NaN and base dilation, and miscomputes or crashes with what it fuses.

    It takes only a reducer that is one operation, so this one has a `select` that changes nothing.
    """
    if not may_reach_faulty_ynn(site):
        return run
    combine, dtype, window = COMBINERS[site.primitive], site.operands[0].dtype, site.parameters
    if site.primitive in POOLS:
        steps = zip(window["window_dimensions"], window["window_strides"], strict=True)
        if any(size not in (1, stride) for size, stride in steps):
            return run
    is_float = jnp.issubdtype(dtype, jnp.floating)
    wide = np.dtype(np.float32) if is_float and dtype.itemsize < 4 else dtype
    low, high = (-np.inf, np.inf) if is_float else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if is_float and not np.isinf(np.array(np.inf).astype(dtype)):
        low, high = float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)
    identity = np.array({lax.add: 0, lax.max: low, lax.min: high}[combine], wide)

    def reducer(a: Array, b: Array) -> Array:
        return lax.select(b == identity, a, combine(a, b))

    def hidden(x: Array) -> list[Array]:
        if site.primitive not in POOLS:
            reduced = lax.reduce(x.astype(wide), identity, reducer, site.parameters["axes"])
        else:
            names = "window_dimensions window_strides padding base_dilation window_dilation"
            options = [window[name] for name in names.split()]
            reduced = lax.reduce_window(x.astype(wide), identity, reducer, *options)
        return [reduced.astype(dtype)]

    return hidden


def hide_product_from_ynn(site: Site, run: Run) -> Run:
    """YNNPACK miscomputes a dot that it fuses with a later sum, which may be the user's own.

    It fuses nothing across a `select`.
    """

    def fenced(*tensors: Array) -> list[Array]:
        (x,) = run(*tensors)
        return [lax.select(lax.optimization_barrier(np.True_), x, jnp.zeros_like(x))]

    return fenced if may_reach_faulty_ynn(site) else run
