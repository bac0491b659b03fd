"""XLA's faults that depend on the platform, the partitioning or the size, one function for each.

Each takes a site and the function that would run there, and gives the one that should.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.partitioning import keep_whole
from xlaops._jax.versions import HAS_FAULTY_HALOS, HAS_FAULTY_YNN

Run = Callable[..., Sequence[Array]]

#: XLA hands a reduction to the YNNPACK library from this many elements on.
YNN_ELEMENTS = 4096
#: Past this XLA's own size arithmetic can overflow, which aborts the process.
IMPOSSIBLE_BYTES = 1 << 56

COMBINERS = {"sum": lax.add, "max": lax.max, "min": lax.min}
REDUCTIONS = {"reduce", *(f"reduce_{name}" for name in COMBINERS)}
POOLS = {"reduce_window", *(f"reduce_window_{name}" for name in COMBINERS)}
SCATTERING_POOLS = {"select_and_scatter", "select_and_scatter_add"}
CONVOLUTION = "conv_general_dilated"
#: `copy` marks a result for the workarounds, and lowers to nothing.
WATCHED = {*REDUCTIONS, *POOLS, *SCATTERING_POOLS, CONVOLUTION, "copy"}
# These have no fault themselves, but their transposes do.
WATCHED |= {"select_and_gather_add", *["broadcast_in_dim"] * HAS_FAULTY_YNN}


@dataclass(frozen=True)
class Site:
    """One of JAX's primitives, as it is about to be lowered."""

    name: str
    parameters: Mapping[str, Any]
    operands: Sequence[Any]
    results: Sequence[Any]
    #: None for any but "cpu" and "tpu".
    platform: str | None
    is_partitioned: bool

    @property
    def combiner(self) -> str | None:
        kind = self.name.rpartition("_")[2]
        return kind if kind in COMBINERS else None

    @property
    def may_reach_faulty_ynn(self) -> bool:
        sizes = [math.prod(each.shape) for each in (*self.operands, *self.results)]
        is_large = any(not isinstance(size, int) or size >= YNN_ELEMENTS for size in sizes)
        dtype = self.operands[0].dtype
        is_taken = jnp.issubdtype(dtype, jnp.floating) or dtype in (np.int8, np.uint8, np.int32)
        return HAS_FAULTY_YNN and self.platform == "cpu" and is_large and is_taken


def refuse_impossible_size(site: Site, run: Run) -> Run:
    """A result that only `vmap` or a shared device has made too large."""
    for result in site.results:
        size = math.prod(result.shape) * result.dtype.itemsize
        if isinstance(size, int) and size >= IMPOSSIBLE_BYTES:
            raise MemoryError(f"stacked, the results are too large to allocate: {result}")
    return run


def hide_reducer_from_ynn(site: Site, run: Run) -> Run:
    """YNNPACK drops NaN and base dilation, and miscomputes or crashes with what it fuses.

    It takes only a reducer that is one operation, so this one has a `select` that changes nothing.
    """
    if not (site.combiner and site.may_reach_faulty_ynn):
        return run
    combine, dtype, window = COMBINERS[site.combiner], site.operands[0].dtype, site.parameters
    if site.name in POOLS:
        steps = zip(window["window_dimensions"], window["window_strides"], strict=True)
        if any(size not in (1, stride) for size, stride in steps):
            return run
    is_float = jnp.issubdtype(dtype, jnp.floating)
    wide = np.dtype(np.float32) if is_float and dtype.itemsize < 4 else dtype
    low, high = (-np.inf, np.inf) if is_float else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if is_float and not np.isinf(np.array(np.inf).astype(dtype)):
        low, high = float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)
    identity = np.array({"sum": 0, "max": low, "min": high}[site.combiner], wide)

    def reducer(a: Array, b: Array) -> Array:
        return lax.select(b == identity, a, combine(a, b))

    def hidden(x: Array) -> list[Array]:
        if site.name in REDUCTIONS:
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
    if not (site.name in ("copy", CONVOLUTION) and site.may_reach_faulty_ynn):
        return run

    def fenced(*tensors: Array) -> list[Array]:
        (x,) = run(*tensors)
        return [lax.select(lax.optimization_barrier(np.True_), x, jnp.zeros_like(x))]

    return fenced


def reduce_on_one_device(site: Site, run: Run) -> Run:
    """Between devices, XLA has only its own reducers, and on CPU their max and min drop NaN."""
    if site.name not in REDUCTIONS or not site.is_partitioned or site.platform == "tpu":
        return run
    has_nan = site.platform == "cpu" and jnp.issubdtype(site.operands[0].dtype, jnp.inexact)
    drops_nan = has_nan and site.combiner != "sum"
    if site.combiner and not (drops_nan or site.may_reach_faulty_ynn):
        return run
    dimensions = site.parameters["axes" if site.combiner else "dimensions"]
    return _with_whole(run, [dimensions if x.ndim else () for x in site.operands], ())


def keep_irregular_windows_whole(site: Site, run: Run) -> Run:
    """The partitioner mistakes which elements lie under such a window at a shard's edge."""
    faulty = POOLS | SCATTERING_POOLS if HAS_FAULTY_HALOS else POOLS
    if not (site.is_partitioned and site.name in faulty):
        return run
    window = site.parameters
    if site.name in SCATTERING_POOLS:
        steps = zip(window["window_dimensions"], window["window_strides"], strict=True)
        irregular = [size != stride for size, stride in steps]
        irregular = [a or any(b) for a, b in zip(irregular, window["padding"], strict=True)]
    else:
        steps = zip(window["base_dilation"], window["window_dilation"], strict=True)
        irregular = [max(each) > 1 for each in steps]
    dimensions = np.flatnonzero(irregular).tolist()
    return _with_whole(run, [dimensions if x.ndim else () for x in site.operands], dimensions)


def keep_irregular_convolution_whole(site: Site, run: Run) -> Run:
    """The partitioner aborts or errs on dilated, trimmed or strided dimensions, and on groups."""
    if not (site.is_partitioned and site.name == CONVOLUTION):
        return run
    window = site.parameters
    steps = zip(window["lhs_dilation"], window["rhs_dilation"], window["padding"], strict=True)
    spatial = [left > 1 or right > 1 or min(edges) < 0 for left, right, edges in steps]
    if HAS_FAULTY_HALOS:
        steps = zip(spatial, window["window_strides"], window["padding"], strict=True)
        spatial = [is_so or (stride > 1 and any(edges)) for is_so, stride, edges in steps]
    by_batch = window["batch_group_count"] > 1
    by_any = by_batch or window["feature_group_count"] > 1
    # A layout has the batch and the features first, and a kernel's its two kinds of features.
    data, kernel = [by_batch, by_any, *spatial], [by_any, by_any, *spatial]
    *operands, result = (
        list(itertools.compress(layout, is_whole))
        for layout, is_whole in zip(window["dimension_numbers"], (data, kernel, data), strict=True)
    )
    return _with_whole(run, operands, result)


def _with_whole(run: Run, operands: Sequence[Collection[int]], results: Collection[int]) -> Run:
    return lambda *tensors: [
        keep_whole(x, results) for x in run(*map(keep_whole, tensors, operands))
    ]


WORKAROUNDS = (
    refuse_impossible_size,
    hide_reducer_from_ynn,
    hide_product_from_ynn,
    reduce_on_one_device,
    keep_irregular_windows_whole,
    keep_irregular_convolution_whole,
)
