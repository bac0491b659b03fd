"""Finds the elements of each result that differ from the reference's, on any device."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from xlaops._compare.run.programs import Array

#: An element agrees if it is off by less than this, relative to its size plus that of a small
#: element of its array. Right programs differ by 1e-13 or less in float64, as a rule.
FLOOR = 1e-11
#: How many elements are looked at to find an array's typical size.
_SAMPLE = 1024
#: How many elements are compared at a time, so that the work stays in the cache.
_CHUNK = 1 << 15


@dataclass
class Difference:
    """The elements of one result that differ, or an even sample of them."""

    position: int
    #: How many differ, and how many the result has.
    count: int
    size: int
    #: Their flat indices in the sharded result, and in the reference's own layout.
    places: tuple[Array, Array]
    #: Their values on the first device that holds them, and in the reference.
    values: tuple[Array, Array]
    #: For each, the largest distance of any device's copy from the reference.
    gaps: Array
    #: The size that each is measured against.
    scales: Array
    #: Whether some element is NaN on the mesh alone.
    has_nan: bool
    #: The mesh axes along which devices that should hold the same values do not.
    unequal_copies: tuple[Hashable, ...]

    @property
    def error(self) -> float:
        """The root mean square of the gaps, relative to that of the sizes."""
        gap, scale = (float(np.hypot.reduce(x)) for x in (self.gaps, self.scales))
        return gap / scale if scale and not self.has_nan else math.inf


def differences(
    results: Sequence[jax.Array],
    expected: Sequence[Array],
    mesh: Mesh,
    layouts: Sequence[tuple[Array, Array]],
    *,
    rtol: float | None,
    limit: int | None,
) -> list[Difference]:
    """Compares the results that have the reference's shape, or the shapes of one of the `layouts`.

    Those are the arguments that `build` orders for each mesh. A result may be in the same order.
    At most about `limit` elements are kept of each difference.
    """
    found = []
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        candidates: list[Difference] = []
        for order in _orders(result, wanted, layouts):
            laid_out = wanted if order is None else wanted.reshape(-1)[order].reshape(result.shape)
            if not (difference := _difference(position, result, laid_out, mesh, rtol, limit)):
                break
            if order is not None:
                difference.places = difference.places[0], order[difference.places[0]]
            candidates.append(difference)
        else:
            found += sorted(candidates, key=lambda difference: difference.count)[:1]
    return found


def is_comparable(shapes: tuple[Any, Any], layouts: Sequence[tuple[Array, Array]]) -> bool:
    return bool(shapes[0] == shapes[1]) or any(shapes == (a.shape, b.shape) for a, b in layouts)


def _orders(result: jax.Array, wanted: Array, layouts: Sequence[tuple[Array, Array]]) -> Any:
    """Yields, for each layout that the result may be in, where its elements are in `wanted`."""
    if result.shape == wanted.shape:
        yield None
    for sharded, reference in layouts:
        if (sharded.shape, reference.shape) != (result.shape, wanted.shape):
            continue
        # Equal elements of the argument are paired by the result. A mask would pair anything.
        if result.shape != wanted.shape or len(np.unique(sharded)) >= min(sharded.size / 2, 16):
            order = np.empty(wanted.size, np.intp)
            order[_ranks(np.asarray(result), sharded)] = _ranks(wanted, reference)
            yield order


def _ranks(result: Array, argument: Array) -> Array:
    return np.lexsort([x.reshape(-1).real.astype(np.float64) for x in (result, argument)])


def _difference(
    position: int,
    result: jax.Array,
    wanted: Array,
    mesh: Mesh,
    rtol: float | None,
    limit: int | None,
) -> Difference | None:
    tolerance = FLOOR if rtol is None else rtol
    typical = _typical_size(wanted, 0.05 if rtol is None else 0.5)
    shards = [(shard.index, np.asarray(shard.data)) for shard in result.addressable_shards]
    if not any(_differs(data, wanted[index], tolerance, typical) for index, data in shards):
        return None
    gaps, has_nan = np.zeros(wanted.shape), False
    for index, data in shards:
        gaps[index] = np.maximum(gaps[index], distance(data, wanted[index]))
        has_nan = has_nan or bool(((data != data) & (wanted[index] == wanted[index])).any())
    places = np.flatnonzero(gaps > tolerance * (_sizes(wanted) + typical))
    count, places = len(places), places[:: -(-len(places) // limit) if limit else 1].copy()
    values = np.asarray(result).reshape(-1)[places], wanted.reshape(-1)[places]
    return Difference(
        position=position,
        count=count,
        size=wanted.size,
        places=(places, places),
        values=values,
        gaps=gaps.reshape(-1)[places],
        scales=np.maximum(_sizes(values[1]), typical),
        has_nan=has_nan,
        unequal_copies=_unequal_copies(result, mesh, tolerance, typical),
    )


def _is_float(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _sizes(array: Array) -> Array:
    """Integers must be equal, and so must infinities, so they have no size to be off by."""
    if not _is_float(array):
        return np.zeros(array.shape)
    return np.where(np.isfinite(array), np.abs(array), 0)


def _typical_size(array: Array, quantile: float) -> float:
    """Counts each size once, so that a mask's -1e9 does not hide its neighbours."""
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLE if array.size else 0)
    sizes = np.unique(_sizes(array.reshape(-1)[places]))
    sizes = sizes[sizes > 0]
    return float(sizes[int(quantile * (len(sizes) - 1))]) if len(sizes) else 0.0


def distance(got: Array, wanted: Array) -> Array:
    """It is infinite where `got` alone is NaN, and 0 where `wanted` is, since nothing is known."""
    if not (_is_float(got) or _is_float(wanted)):
        return np.asarray(got != wanted, np.float64)
    gaps = np.asarray(np.abs(got - wanted))
    if (is_nan := np.isnan(gaps)).any():
        gaps = np.where(is_nan, np.where(np.isnan(got) & ~np.isnan(wanted), np.inf, 0), gaps)
    return gaps


def _differs(got: Array, wanted: Array, tolerance: float, typical: float) -> bool:
    rows = max(1, _CHUNK * len(got) // max(got.size, 1)) if got.ndim else 0
    if got.ndim > 1 and rows == 1:
        return any(_differs(*pair, tolerance, typical) for pair in zip(got, wanted, strict=True))
    for part in (slice(k, k + rows) for k in range(0, len(got), rows)) if rows else [...]:
        gaps = distance(got[part], wanted[part])
        is_large = gaps > tolerance * typical
        if (gaps[is_large] > tolerance * (_sizes(wanted[part][is_large]) + typical)).any():
            return True
    return False


def _unequal_copies(
    result: jax.Array, mesh: Mesh, tolerance: float, typical: float
) -> tuple[Hashable, ...]:
    shards = {shard.device: shard for shard in result.addressable_shards}
    if len(shards) < mesh.size:
        return ()

    def differ(first: Any, other: Any) -> bool:
        a, b = (np.asarray(shards[device].data) for device in (first, other))
        return shards[first].index == shards[other].index and _differs(b, a, tolerance, typical)

    def rows(axis: int) -> Any:
        return np.moveaxis(mesh.devices, axis, -1).reshape(-1, mesh.devices.shape[axis])

    return tuple(
        name
        for axis, name in enumerate(mesh.axis_names)
        if any(differ(first, other) for first, *others in rows(axis) for other in others)
    )
