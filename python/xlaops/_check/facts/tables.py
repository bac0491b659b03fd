"""Small values that are known on every device, as those made from `axis_index` and constants are.

Working them out shows, for one, that `axis_index("i") // 2` is agreed within pairs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import primitives as p
from numpy.typing import NDArray

from xlaops._check.collectives import Axes, Members, Permutation
from xlaops._check.facts import groupings

#: For one device, and for all.
MAX_ELEMENTS, MAX_TOTAL = 1 << 12, 1 << 16
#: For all devices, in an operand.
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
    """The rows of each table, for the positions along the axes of all of them."""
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


def _divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _logical_shift(x: Array, count: Array) -> Any:
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return x.astype(unsigned) >> count.astype(unsigned)


def _select(which: Array, *cases: Array) -> Any:
    return np.select([which == index for index in range(len(cases))], cases, cases[-1])


_ELEMENTWISE: dict[Any, Callable[..., Any]] = {
    p.abs_p: np.abs,
    p.add_p: np.add,
    p.and_p: np.bitwise_and,
    p.ceil_p: np.ceil,
    p.clamp_p: lambda low, x, high: np.clip(x, low, high),
    p.convert_element_type_p: np.asarray,
    p.div_p: _divide,
    p.eq_p: np.equal,
    p.floor_p: np.floor,
    p.ge_p: np.greater_equal,
    p.gt_p: np.greater,
    p.le_p: np.less_equal,
    p.lt_p: np.less,
    p.max_p: np.maximum,
    p.min_p: np.minimum,
    p.mul_p: np.multiply,
    p.ne_p: np.not_equal,
    p.neg_p: np.negative,
    p.not_p: np.invert,
    p.or_p: np.bitwise_or,
    p.pow_p: np.power,
    p.rem_p: np.fmod,
    p.select_n_p: _select,
    p.shift_left_p: np.left_shift,
    p.shift_right_arithmetic_p: np.right_shift,
    p.shift_right_logical_p: _logical_shift,
    p.sign_p: np.sign,
    p.square_p: np.square,
    p.sub_p: np.subtract,
    p.xor_p: np.bitwise_xor,
}


def _broadcast(parameters: Any, x: Array) -> Array:
    sizes = dict(zip(parameters["broadcast_dimensions"], x.shape[1:], strict=True))
    placed = x.reshape(len(x), *(sizes.get(d, 1) for d in range(len(parameters["shape"]))))
    return np.broadcast_to(placed, (len(x), *parameters["shape"]))


def _dynamic_slice(parameters: Any, x: Array, *starts: Array) -> Array:
    for d, (start, size) in enumerate(zip(starts, parameters["slice_sizes"], strict=True), 1):
        window = np.clip(start.astype(np.int64), 0, x.shape[d] - size)[:, None] + np.arange(size)
        others = [k for k in range(1, x.ndim) if k != d]
        x = np.take_along_axis(x, np.expand_dims(window, others), d)
    return x


def _gather(parameters: Any, x: Array, indices: Array) -> Array | None:
    is_lookup = x.ndim == 2 and parameters["slice_sizes"] == (1,) and indices.shape[-1:] == (1,)
    if not is_lookup or ((indices < 0) | (indices >= x.shape[1])).any():
        return None
    return np.take_along_axis(x, indices.reshape(len(x), -1).astype(np.int64), 1)


def _slice(parameters: Any, x: Array) -> Array:
    strides = parameters["strides"] or [1] * x.ndim
    return x[:, *map(slice, parameters["start_indices"], parameters["limit_indices"], strides)]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda parameters, x: function(x, tuple(d + 1 for d in parameters["axes"]))


#: Each takes the parameters, and the rows of the operands. None means that it cannot tell.
_OTHERS: dict[Any, Callable[..., Any]] = {
    p.broadcast_in_dim_p: _broadcast,
    p.concatenate_p: lambda a, *xs: np.concatenate(xs, a["dimension"] + 1),
    p.cumsum_p: lambda a, x: None if a["reverse"] else np.cumsum(x, a["axis"] + 1),
    p.dynamic_slice_p: _dynamic_slice,
    p.gather_p: _gather,
    p.integer_pow_p: lambda a, x: x ** a["y"],
    p.iota_p: lambda a: np.indices(a["shape"])[a["dimension"]],
    p.reduce_and_p: _reduction(np.bitwise_and.reduce),
    p.reduce_max_p: _reduction(np.max),
    p.reduce_min_p: _reduction(np.min),
    p.reduce_or_p: _reduction(np.bitwise_or.reduce),
    p.reduce_sum_p: _reduction(np.sum),
    p.reshape_p: lambda a, x: x if a["dimensions"] is None else None,
    p.slice_p: _slice,
    p.squeeze_p: lambda a, x: x,
    p.transpose_p: lambda a, x: x.transpose(0, *(d + 1 for d in a["permutation"])),
    "stack": lambda a, *xs: np.stack(xs, a["axis"] + 1),
}


def evaluate(equation: Any, operands: Sequence[Table]) -> Table | None:
    """The equation's one result, unless it is too large or of a primitive that is not listed."""
    primitive, aval = equation.primitive, equation.outvars[0].aval
    rule = _ELEMENTWISE.get(primitive) or _OTHERS.get(primitive) or _OTHERS.get(primitive.name)
    positions = math.prod(size for _, size in {a for table in operands for a in table.axes})
    if rule is None or not fits(aval, positions):
        return None
    if any(table.rows[0].size * positions > MAX_READ for table in operands):
        return None
    axes, inputs = aligned(operands)
    with np.errstate(all="ignore"):
        if primitive in _ELEMENTWISE:
            ranked = (x.reshape(-1, *[1] * len(aval.shape)) if x.ndim == 1 else x for x in inputs)
            rows = rule(*ranked)
        else:
            rows = rule(equation.params, *inputs)
        if rows is None or np.iscomplexobj(rows):
            return None
        return Table(rows.reshape(positions, *aval.shape).astype(aval.dtype), axes)
