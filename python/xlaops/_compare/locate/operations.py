"""The commonest primitives in NumPy, for all devices at once. Compiling each would take longer.

A function takes the `Devices`, the operands and the parameters. It may give `NotImplemented`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlaops._compare.locate.devices import Array, Devices

Operation = Callable[..., Any]


def evaluate(equation: Any, devices: Devices, operands: Sequence[Array]) -> list[Array] | None:
    """None if the equation is not one of these."""
    types = [atom.aval.dtype for atom in (*equation.invars, *equation.outvars)]
    name = equation.primitive.name
    if not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types):
        return None
    if name in _ELEMENTWISE:
        rank = devices.rank + equation.outvars[0].aval.ndim
        results = _ELEMENTWISE[name](
            *(x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in operands)
        )
    elif name in _OTHERS:
        results = _OTHERS[name](devices, *operands, **equation.params)
    else:
        return None
    if results is NotImplemented:
        return None
    results = results if equation.primitive.multiple_results else [results]
    arrays = map(np.asarray, results, types[len(operands) :])
    return [
        _with_shape(array, devices.rank, variable.aval.shape)
        for array, variable in zip(arrays, equation.outvars, strict=True)
    ]


def _with_shape(array: Array, rank: int, shape: tuple[int, ...]) -> Array:
    is_whole = array.shape[rank:] == shape
    return array if is_whole else np.broadcast_to(array, array.shape[:rank] + shape)


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return x / y
    return (x - np.fmod(x, y)) // y if y.all() else NotImplemented


def _select(which: Array, *cases: Array) -> Any:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else NotImplemented


_ELEMENTWISE: dict[str, Operation] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "max": np.maximum,
    "min": np.minimum,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "square": np.square,
    "floor": np.floor,
    "ceil": np.ceil,
    "is_finite": np.isfinite,
    "select_n": _select,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "rem": lambda x, y: np.fmod(x, y) if y.all() else NotImplemented,
    "pow": lambda x, y: np.power(x, y) if x.dtype.kind == "f" else NotImplemented,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}


def _after(on: Devices, dimensions: Sequence[int]) -> tuple[int, ...]:
    return tuple(on.rank + d for d in dimensions)


def _shaped(on: Devices, x: Array, shape: Sequence[int]) -> Array:
    return x.reshape((*x.shape[: on.rank], *shape))


def _transpose(on: Devices, x: Array, *, permutation: Sequence[int]) -> Array:
    return x.transpose((*range(on.rank), *_after(on, permutation)))


def _reshape(on: Devices, x: Array, *, new_sizes: Any, dimensions: Any, **_: Any) -> Array:
    return _shaped(on, _transpose(on, x, permutation=dimensions) if dimensions else x, new_sizes)


def _broadcast(on: Devices, x: Array, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    if list(broadcast_dimensions) != sorted(broadcast_dimensions):
        return NotImplemented
    sizes = dict(zip(broadcast_dimensions, x.shape[on.rank :], strict=True))
    return _shaped(on, x, [sizes.get(d, 1) for d in range(len(shape))])


def _iota(on: Devices, *, shape: Any, dimension: int, **_: Any) -> Array:
    sizes = [n if d == dimension else 1 for d, n in enumerate(shape)]
    return on.on_all(np.arange(shape[dimension]).reshape(sizes))


def _convert(on: Devices, x: Array, *, new_dtype: Any, **_: Any) -> Any:
    # XLA saturates where a float does not fit an integer.
    return NotImplemented if x.dtype.kind == "f" and new_dtype.kind in "iu" else x.astype(new_dtype)


def _integer_power(on: Devices, x: Array, *, y: int) -> Any:
    if not 0 < abs(y) <= 8 or (y < 0 and x.dtype.kind != "f"):
        return NotImplemented
    power = functools.reduce(np.multiply, [x] * abs(y))
    return power if y > 0 else 1 / power


def _slice(on: Devices, x: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    steps = strides or [1] * len(start_indices)
    window: Any = (..., *map(slice, start_indices, limit_indices, steps))
    return np.asarray(x[window])


def _alike(on: Devices, arrays: Sequence[Array]) -> list[Array]:
    leading = np.broadcast_shapes(*(x.shape[: on.rank] for x in arrays))
    return [np.broadcast_to(x, leading + x.shape[on.rank :]) for x in arrays]


def _windows(on: Devices, x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Any:
    """Each device, and its window."""
    for device in np.ndindex(x.shape[: on.rank]):
        parts = zip(starts, sizes, x.shape[on.rank :], strict=True)
        firsts = [min(max(int(start[device]), 0), n - size) for start, size, n in parts]
        yield device, (*device, *(slice(a, a + n) for a, n in zip(firsts, sizes, strict=True)))


def _dynamic_slice(on: Devices, *operands: Array, slice_sizes: tuple[int, ...]) -> Array:
    x, *starts = _alike(on, operands)
    result = np.empty(x.shape[: on.rank] + slice_sizes, x.dtype)
    for device, window in _windows(on, x, starts, slice_sizes):
        result[device] = x[window]
    return result


def _dynamic_update_slice(on: Devices, *operands: Array) -> Array:
    x, update, *starts = _alike(on, operands)
    result = x.copy()
    for device, window in _windows(on, x, starts, update.shape[on.rank :]):
        result[window] = update[device]
    return result


def _pad(on: Devices, *operands: Array, padding_config: Any) -> Any:
    if any(low < 0 or high < 0 or between for low, high, between in padding_config):
        return NotImplemented
    x, value = _alike(on, operands)
    parts = list(zip(padding_config, x.shape[on.rank :], strict=True))
    sizes = tuple(low + n + high for (low, high, _), n in parts)
    result = _with_shape(_shaped(on, value, [1] * len(sizes)), on.rank, sizes).copy()
    window: Any = (..., *(slice(low, low + n) for (low, _, _), n in parts))
    result[window] = x
    return result


def _reduction(function: Any) -> Operation:
    def reduce(on: Devices, x: Array, *, axes: Sequence[int], **_: Any) -> Any:
        return function(x, axis=_after(on, axes)) if x.size else NotImplemented

    return reduce


def _dot(on: Devices, x: Array, y: Array, *, dimension_numbers: Any, **parameters: Any) -> Any:
    if x.dtype.kind != "f" or x.dtype != y.dtype:
        return NotImplemented

    def matrices(z: Array, summed: Any, batch: Any) -> tuple[Array, list[int]]:
        shape = z.shape[on.rank :]
        free = [d for d in range(len(shape)) if d not in (*summed, *batch)]
        sizes = [math.prod(shape[d] for d in part) for part in (batch, free, summed)]
        moved = _transpose(on, z, permutation=(*batch, *free, *summed))
        return _shaped(on, moved, sizes), [shape[d] for d in free]

    sums, batches = dimension_numbers
    (left, rows), (right, columns) = map(matrices, (x, y), sums, batches)
    batch = [x.shape[on.rank + d] for d in batches[0]]
    return _shaped(on, left @ right.swapaxes(-1, -2), [*batch, *rows, *columns])


def _names(axes: Any) -> tuple[Any, ...]:
    return axes if isinstance(axes, tuple) else (axes,)


def _all_reduce(function: Any) -> Operation:
    def reduce(on: Devices, x: Array, *, axes: Any, axis_index_groups: Any = None) -> Any:
        if axis_index_groups or not on.manual.issuperset(axes):
            return NotImplemented
        return function(on.spread(x, on.at(axes)), axis=tuple(on.at(axes)), keepdims=True)

    return reduce


def _axis_index(on: Devices, *, axis_name: Any) -> Array:
    axes = on.at(_names(axis_name))
    return on.cut(on.on_all(np.arange(on.count(axes))), axes, 0)[..., 0]


def _all_gather(on: Devices, x: Array, *, all_gather_dimension: int, **rest: Any) -> Any:
    if rest.get("axis_index_groups"):
        return NotImplemented
    x = x if rest["tiled"] else np.expand_dims(x, on.rank + all_gather_dimension)
    return on.joined(x, on.at(_names(rest["axis_name"])), all_gather_dimension)


def _reduce_scatter(on: Devices, x: Array, *, scatter_dimension: int, **rest: Any) -> Any:
    if rest.get("axis_index_groups"):
        return NotImplemented
    axes = on.at(_names(rest["axis_name"]))
    part = on.cut(on.spread(x, axes).sum(tuple(axes), keepdims=True), axes, scatter_dimension)
    return part if rest["tiled"] else part.squeeze(on.rank + scatter_dimension)


def _all_to_all(on: Devices, x: Array, *, split_axis: int, concat_axis: int, **rest: Any) -> Any:
    if rest["axis_index_groups"]:
        return NotImplemented
    axes, shape = on.at(_names(rest["axis_name"])), x.shape[on.rank :]
    count = on.count(axes)
    x = _shaped(
        on, x, [*shape[:split_axis], count, shape[split_axis] // count, *shape[split_axis + 1 :]]
    )
    x = on.joined(x, axes, concat_axis + (concat_axis >= split_axis))
    return on.cut(x, axes, split_axis).squeeze(on.rank + split_axis)


_OTHERS: dict[str, Operation] = {
    "transpose": _transpose,
    "reshape": _reshape,
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    # What it would hold is arbitrary. Rows of zeros leave the sketch of a buffer alone.
    "empty": lambda on, *, shape, **_: on.on_all(np.zeros([1] * len(shape))),
    "convert_element_type": _convert,
    "integer_pow": _integer_power,
    "slice": _slice,
    "pad": _pad,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "max", "min")},
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    **dict.fromkeys(("psum", "psum_invariant", "unreduced_psum"), _all_reduce(np.sum)),
    "pmax": _all_reduce(np.max),
    "pmin": _all_reduce(np.min),
    "axis_index": _axis_index,
    **dict.fromkeys(("all_gather", "all_gather_invariant", "all_gather_reduced"), _all_gather),
    **dict.fromkeys(("reduce_scatter", "unreduced_reduce_scatter"), _reduce_scatter),
    "all_to_all": _all_to_all,
    "squeeze": lambda on, x, *, dimensions: x.squeeze(_after(on, dimensions)),
    "rev": lambda on, x, *, dimensions: np.flip(x, _after(on, dimensions)),
    "concatenate": lambda on, *xs, dimension: np.concatenate(_alike(on, xs), on.rank + dimension),
    "stack": lambda on, *xs, axis: np.stack(_alike(on, xs), on.rank + axis),
    "unstack": lambda on, x, *, axis: list(np.moveaxis(x, on.rank + axis, 0)),
    "split": lambda on, x, *, sizes, axis: np.split(
        x, np.cumsum(sizes[:-1], dtype=int), on.rank + axis
    ),
    "cumsum": lambda on, x, *, axis, reverse: (
        NotImplemented if reverse else x.cumsum(on.rank + axis)
    ),
}
