"""Small values that are known on every device, as those made from `axis_index` and constants are.

Working them out shows, for one, that `axis_index("i") // 2` is agreed within pairs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaops._analysis import causes
from xlaops._analysis.collectives import Axes

#: For one device, and for all.
MAX_ELEMENTS, MAX_TOTAL = 1 << 12, 1 << 16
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

    def causes(self) -> causes.Causes:
        return causes.from_rows(self.axes, self.rows)


def fits(aval: Any, positions: int = 1) -> bool:
    if not isinstance(getattr(aval, "dtype", None), np.dtype) or aval.dtype.itemsize == 0:
        return False
    size = math.prod(aval.shape)
    return isinstance(size, int) and 0 < size <= MAX_ELEMENTS and size * positions <= MAX_TOTAL


def aligned(tables: Sequence[Table]) -> tuple[Axes, list[Array]]:
    """The rows of each table, for the positions along the axes of all of them."""
    axes = tuple(dict.fromkeys(axis for table in tables for axis in table.axes))
    return axes, [causes.spread(table.rows, table.axes, axes) for table in tables]


def _divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _logical_shift(x: Array, count: Array) -> Any:
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return x.astype(unsigned) >> count.astype(unsigned)


def _select(which: Array, *cases: Array) -> Any:
    return np.select([which == index for index in range(len(cases))], cases, cases[-1])


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "convert_element_type": np.asarray,
    "div": _divide,
    "eq": np.equal,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rem": np.fmod,
    "select_n": _select,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": _logical_shift,
    "sign": np.sign,
    "square": np.square,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}


def _placed(x: Array, dimensions: Sequence[int], shape: Sequence[int]) -> Array:
    sizes = dict(zip(dimensions, x.shape, strict=True))
    return x.reshape([sizes.get(d, 1) for d in range(len(shape))])


def _dynamic_slice(parameters: Any, x: Array, *starts: Array) -> Array:
    windows = []
    for start, size, limit in zip(starts, parameters["slice_sizes"], x.shape, strict=True):
        first = max(0, min(int(start), limit - size))
        windows.append(slice(first, first + size))
    return x[tuple(windows)]


def _gather(parameters: Any, x: Array, indices: Array) -> Array | None:
    is_lookup = x.ndim == 1 and parameters["slice_sizes"] == (1,) and indices.shape[-1:] == (1,)
    return x[indices] if is_lookup and ((indices >= 0) & (indices < len(x))).all() else None


def _slice(p: Any, x: Array) -> Array:
    strides = p["strides"] or [1] * x.ndim
    return x[tuple(map(slice, p["start_indices"], p["limit_indices"], strides))]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda p, x: function(x, tuple(p["axes"]))


#: Each takes the parameters and the operands of one device. None means that it cannot tell.
PER_DEVICE: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda p, x: np.broadcast_to(
        _placed(x, p["broadcast_dimensions"], p["shape"]), p["shape"]
    ),
    "concatenate": lambda p, *xs: np.concatenate(xs, p["dimension"]),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "cumsum": lambda p, x: None if p["reverse"] else np.cumsum(x, p["axis"]),
    "integer_pow": lambda p, x: x ** p["y"],
    "iota": lambda p: np.indices(p["shape"])[p["dimension"]],
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "reduce_sum": _reduction(np.sum),
    "reshape": lambda p, x: x if p["dimensions"] is None else None,
    "slice": _slice,
    "squeeze": lambda p, x: x,
    "stack": lambda p, *xs: np.stack(xs, p["axis"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
}


def evaluate(equation: Any, operands: Sequence[Table]) -> Table | None:
    """The equation's one result, unless it is too large or of a primitive that is not listed."""
    name, aval = equation.primitive.name, equation.outvars[0].aval
    if name not in ELEMENTWISE and name not in PER_DEVICE:
        return None
    positions = math.prod(size for _, size in {a for table in operands for a in table.axes})
    if not fits(aval, positions):
        return None
    axes, inputs = aligned(operands)
    with np.errstate(all="ignore"):
        if name in ELEMENTWISE:
            ranked = (x.reshape(-1, *[1] * len(aval.shape)) if x.ndim == 1 else x for x in inputs)
            rows = np.broadcast_to(ELEMENTWISE[name](*ranked), (positions, *aval.shape))
        else:
            rule, parameters = PER_DEVICE[name], equation.params
            results = [rule(parameters, *(x[k] for x in inputs)) for k in range(positions)]
            if any(result is None for result in results):
                return None
            rows = np.array(results).reshape(positions, *aval.shape)
        if np.iscomplexobj(rows):
            return None
        return Table(rows.astype(aval.dtype), axes)
