"""Sums an array up in a few numbers, so that the reference's values need not be kept."""

import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from xlaops._compare.locate import nan_tags
from xlaops._jaxpr.device_arrays import Array

#: A larger float is taken for a mask's stand-in for infinity, which would drown the other elements.
_HUGE = 1e8
_SAMPLE_SIZE = 64
#: This many float64 elements stay in a core's cache while all their sums are taken.
_CHUNK = 1 << 15


class Moments(NamedTuple):
    """Sums over the elements. Neither the order of the elements nor rows of zeros change them."""

    size: int
    total: float
    absolute: float
    squares: float

    @property
    def breadth(self) -> float:
        """How many elements of one magnitude would give these sums. Scaling does not change it."""
        return self.absolute**2 / self.squares if self.squares else 0.0

    @property
    def is_constant(self) -> bool:
        return self.total**2 >= (1 - 1e-12) * self.size * self.squares

    @property
    def is_distinctive(self) -> bool:
        """Whether an unrelated array is unlikely to have the same sums, as masks often do."""
        return self.breadth > 2 and abs(self.breadth - round(self.breadth)) > 1e-9 * self.breadth


class Fingerprint(NamedTuple):
    """What is kept of a value of the reference."""

    #: The line, the primitive and the position among its results.
    key: Hashable
    shape: tuple[int, ...]
    moments: Moments
    projection: float
    #: Some of the elements that are not zero.
    sample: Array
    #: The largest element, if all are whole numbers.
    largest: float | None
    has_nan: bool


def fingerprint(key: Hashable, array: Array, rank: int) -> Fingerprint:
    """The first `rank` dimensions stand for mesh axes."""
    values, sums, tags = cleaned(array)
    sample = values.flat[_sample_positions(values.size)]
    return Fingerprint(
        key=key,
        shape=array.shape[rank:],
        moments=sums,
        projection=projection(values),
        sample=sample[sample != 0],
        largest=largest(values, sums),
        has_nan=bool(tags),
    )


def cleaned(array: Array) -> tuple[Array, Moments, frozenset[int]]:
    """Returns the array as float64, its moments, and the tags of its NaNs.

    The infinities of masks and the NaNs of unwritten rows become zeros, like any other padding.
    """
    is_exact = array.dtype.kind in "biu"
    if array.dtype.kind == "c":
        array = array.real + 0.5 * array.imag
    array = array.astype(np.float64, copy=False)
    sums = moments(array)
    if is_exact or sums.squares < _HUGE**2:
        return array, sums, frozenset()
    finite = np.where(np.abs(array) < _HUGE, array, 0)
    return finite, moments(finite), nan_tags.tags_in(array)


def moments(array: Array) -> Moments:
    flat = array.ravel("K")
    total = absolute = squares = 0.0
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        total += float(chunk.sum())
        absolute += float(np.abs(chunk).sum())
        squares += float(np.einsum("i,i", chunk, chunk))
    return Moments(flat.size, total, absolute, squares)


def largest(array: Array, sums: Moments) -> float | None:
    """Returns the largest element of counts, indices and masks, and None for any other data."""
    is_whole = array.size and sums.absolute.is_integer() and (array == np.rint(array)).all()
    return float(array.max()) if is_whole else None


def projection(array: Array) -> float:
    """Sums the elements with a random weight for each position, so their order matters."""
    columns = math.gcd(array.size, 1024)
    rows = np.einsum("ij,j", array.reshape(-1, columns), _weights(columns, 0))
    return float(np.einsum("i,i", rows, _weights(len(rows), 1)))


def coverage(array: Array, sample: Array, tolerance: float) -> float:
    """Returns the share of the sample that is found anywhere in the array."""
    elements, margin = np.sort(array, axis=None), tolerance * np.abs(sample).mean()
    before, after = (np.searchsorted(elements, sample + sign * margin) for sign in (-1, 1))
    return float(np.mean(after > before))


@functools.lru_cache(256)
def _weights(count: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count)


@functools.lru_cache(256)
def _sample_positions(size: int) -> Array:
    return np.random.default_rng(0).choice(size, min(size, _SAMPLE_SIZE), replace=False)
