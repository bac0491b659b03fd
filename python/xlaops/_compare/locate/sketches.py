"""A few numbers that stand for an array, so that no value of the reference need be kept."""

import functools
import math
from typing import NamedTuple

import numpy as np

from xlaops._jaxpr.device_arrays import Array

#: Anything larger is a mask's stand-in for infinity, and would drown the rest.
_HUGE = 1e8


class Moments(NamedTuple):
    """Sums over the elements. Neither their order nor rows of zeros change them."""

    size: int
    total: float
    absolute: float
    squares: float

    @property
    def breadth(self) -> float:
        """How many elements of one magnitude would give these sums. Scaling leaves it alone."""
        return self.absolute**2 / self.squares if self.squares else 0.0

    @property
    def is_constant(self) -> bool:
        return self.total**2 >= (1 - 1e-6) * self.size * self.squares

    @property
    def is_distinctive(self) -> bool:
        """Whether an unrelated array is unlikely to have the same. Masks and scalars often do."""
        return self.breadth > 2 and abs(self.breadth - round(self.breadth)) > 1e-7 * self.breadth


def tame(array: Array) -> Array:
    """As real floats, with zeros for masks' infinities and for the NaN of unwritten rows."""
    if array.dtype.kind == "c":
        array = array.real + 0.5 * array.imag
    if array.dtype.kind != "f":
        return array.astype(np.float32 if array.dtype.kind == "b" else np.float64)
    if not array.size or -_HUGE < array.min() <= array.max() < _HUGE:
        return array
    return np.where(np.abs(array) < _HUGE, array, 0)


def moments(array: Array) -> Moments:
    flat = array.ravel("K")
    if flat.size > 4096:
        sizes = np.abs(flat)
        absolute = float(sizes.sum())
        # The squares of tiny floats would vanish.
        if absolute > 1e-12 * flat.size:
            squares = float(np.square(sizes, out=sizes).sum())
            return Moments(flat.size, float(flat.sum()), absolute, squares)
    flat = flat.astype(np.float64)
    return Moments(flat.size, float(flat.sum()), float(np.abs(flat).sum()), float(flat @ flat))


def largest(array: Array, seen: Moments) -> float | None:
    """Of counts, indices and masks. None for any other data."""
    is_whole = array.size and seen.absolute.is_integer() and (array == np.rint(array)).all()
    return float(array.max()) if is_whole else None


@functools.lru_cache(256)
def _weights(count: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def projection(array: Array) -> float:
    """A sum with a random weight for each position, so it changes when the order does."""
    columns = math.gcd(array.size, 1024)
    rows = array.reshape(-1, columns) @ _weights(columns, 0)
    return float(rows @ _weights(len(rows), 1))
