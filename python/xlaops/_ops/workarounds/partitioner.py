"""Faults of XLA's partitioner, which splits a program over the automatic axes of a mesh."""

import itertools
from collections.abc import Collection, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.partitioning import keep_whole
from xlaops._jax.versions import HAS_FAULTY_HALOS
from xlaops._ops.types import Sizes
from xlaops._ops.workarounds.sites import COMBINERS, SCATTERING_POOLS, Run, Site
from xlaops._ops.workarounds.ynn import may_reach_faulty_ynn


def reduce_on_one_device(site: Site, run: Run) -> Run:
    """Between devices, XLA has only its own reducers, and on CPU their max and min drop NaN."""
    if not site.is_partitioned or site.platform == "tpu":
        return run
    has_nan = site.platform == "cpu" and jnp.issubdtype(site.operands[0].dtype, jnp.inexact)
    combine = COMBINERS.get(site.primitive)
    if combine and not ((has_nan and combine is not lax.add) or may_reach_faulty_ynn(site)):
        return run
    dimensions = site.parameters["axes" if combine else "dimensions"]
    return _with_whole(run, [dimensions if x.ndim else () for x in site.operands], ())


def keep_irregular_windows_whole(site: Site, run: Run) -> Run:
    """The partitioner mistakes which elements lie under such a window at a shard's edge."""
    window, is_scattering = site.parameters, site.primitive in SCATTERING_POOLS
    if not site.is_partitioned or (is_scattering and not HAS_FAULTY_HALOS):
        return run
    if is_scattering:
        steps = zip(window["window_dimensions"], window["window_strides"], strict=True)
        irregular = [size != stride for size, stride in steps]
        irregular = [a or any(b) for a, b in zip(irregular, window["padding"], strict=True)]
    else:
        steps = zip(window["base_dilation"], window["window_dilation"], strict=True)
        irregular = [max(sizes) > 1 for sizes in steps]
    dimensions = np.flatnonzero(irregular).tolist()
    return _with_whole(run, [dimensions if x.ndim else () for x in site.operands], dimensions)


def keep_irregular_convolution_whole(site: Site, run: Run) -> Run:
    """The partitioner aborts or errs on dilated, trimmed or strided dimensions, and on groups."""
    if not site.is_partitioned:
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
    def whole(*tensors: Array) -> list[Array]:
        return [keep_whole(x, results) for x in run(*map(keep_whole, tensors, operands))]

    return whole if any(operands) else run


def clamped_starts(starts: Array, shape: Sizes, sizes: Sizes) -> list[Array]:
    """XLA clamps too, but not once the operand is sharded."""
    largest = jnp.iinfo(starts.dtype).max

    def clamped(d: int) -> Array:
        room = shape[d] - sizes[d]
        return jnp.clip(starts[d], 0, min(room, largest) if isinstance(room, int) else room)

    return list(map(clamped, range(len(shape))))
