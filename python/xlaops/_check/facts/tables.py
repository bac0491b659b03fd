"""Small values that are known on every device, as those made from `axis_index` and constants are.

Working them out shows, for one, that `axis_index("i") // 2` is the same within pairs.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from numpy.typing import NDArray

from xlaops._check.collectives import Axes, Members, Permutation
from xlaops._check.facts import groupings
from xlaops._jaxpr import numpy_evaluator
from xlaops._jaxpr.device_arrays import Devices
from xlaops._jaxpr.jaxprs import type_of

#: The most elements that a table holds for one device, and for all.
MAX_ELEMENTS, MAX_TOTAL = 1 << 12, 1 << 16
#: The most elements of one operand, over all devices, that an equation may read.
MAX_READ = 1 << 24
Array = NDArray[Any]


class Table:
    def __init__(self, rows: Array, axes: Axes = ()) -> None:
        #: The value at each position of `axes`, in row-major order.
        self.rows, self.axes = rows, axes

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.axes, self.rows.shape, self.rows.dtype, self.rows.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._key == other._key


def fits(aval: Any, positions: int = 1) -> bool:
    if not isinstance(getattr(aval, "dtype", None), np.dtype) or aval.dtype.itemsize == 0:
        return False
    size = math.prod(aval.shape)
    return isinstance(size, int) and 0 < size <= MAX_ELEMENTS and size * positions <= MAX_TOTAL


def of_constant(value: Any, aval: Any) -> Table | None:
    if not fits(aval) or not _is_at_hand(value):
        return None
    return Table(np.asarray(value, aval.dtype)[None])


def _is_at_hand(value: Any) -> bool:
    if isinstance(value, jax.core.Tracer | jax.Ref):
        return False
    if not isinstance(value, jax.Array):
        # JAX wraps a literal in a class of its own.
        return isinstance(value, int | float) or hasattr(value, "__array__")
    return bool(value.is_fully_addressable) and not value.is_deleted()


def aligned(tables: Sequence[Table]) -> tuple[Axes, list[Array]]:
    """Returns the rows of each table, for the positions along the axes of all of them."""
    axes = tuple(dict.fromkeys(axis for table in tables for axis in table.axes))
    return axes, [groupings.spread(table.rows, table.axes, axes) for table in tables]


def permuted(table: Table, members: Members, permutation: Permutation) -> Table | None:
    others = tuple(axis for axis in table.axes if axis not in members.axes)
    if table.rows[0].size * members.size * Members(others).size > MAX_TOTAL:
        return None
    rows = groupings.spread(table.rows, table.axes, others + members.axes)
    moved = rows.reshape(-1, members.size, *rows.shape[1:])[:, permutation.sources]
    moved[:, permutation.sources < 0] = 0
    return Table(moved.reshape(rows.shape), others + members.axes)


def evaluate(equation: JaxprEqn, operands: Sequence[Table]) -> Table | None:
    """Returns the equation's one result, unless it is too large or NumPy cannot compute it."""
    aval = type_of(equation.outvars[0])
    positions = math.prod(size for _, size in {a for table in operands for a in table.axes})
    if len(equation.outvars) > 1 or not fits(aval, positions):
        return None
    if any(table.rows[0].size * positions > MAX_READ for table in operands):
        return None
    axes, inputs = aligned(operands)
    with np.errstate(all="ignore"):
        results = numpy_evaluator.evaluate(equation, Devices(("row",), (positions,)), inputs)
    return Table(np.broadcast_to(results[0], (positions, *aval.shape)), axes) if results else None
