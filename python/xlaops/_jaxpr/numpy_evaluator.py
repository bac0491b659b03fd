"""Evaluates common primitives in NumPy, for all devices at once, which is faster than compiling.

An elementwise rule takes the operands. Any other takes the `Devices`, the operands and the
equation's parameters. A rule returns `NotImplemented` for a case that it leaves to XLA.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Primitive
from jax.extend.core import primitives as p
from jax.lax import GatherScatterMode

from xlaops._jaxpr.device_arrays import Array, Devices
from xlaops._jaxpr.primitives import ALL_GATHERS, PSUM_SCATTERS, PSUMS

Rule = Callable[..., Any]


def has_rule(primitive: Primitive) -> bool:
    return any(
        key in table for table in (_ELEMENTWISE, _OTHERS) for key in (primitive, primitive.name)
    )


def evaluate(equation: JaxprEqn, devices: Devices, operands: Sequence[Array]) -> list[Array] | None:
    """Returns the results, or None if no rule covers the equation. They may be read-only views."""
    primitive = equation.primitive
    avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    dtypes = [getattr(aval, "dtype", None) for aval in avals]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    outputs = avals[len(operands) :]
    if rule := _ELEMENTWISE.get(primitive) or _ELEMENTWISE.get(primitive.name):
        if equation.params.get("out_dtype") is not None:
            return None
        rank = devices.rank + outputs[0].ndim
        results = rule(*(x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in operands))
    elif rule := _OTHERS.get(primitive) or _OTHERS.get(primitive.name):
        results = rule(devices, *operands, **equation.params)
    else:
        return None
    if results is NotImplemented:
        return None
    return [
        _with_shape(np.asarray(result, aval.dtype), devices.rank, aval.shape)
        for result, aval in zip(
            results if primitive.multiple_results else [results], outputs, strict=True
        )
    ]


def _with_shape(array: Array, rank: int, shape: tuple[int, ...]) -> Array:
    is_whole = array.shape[rank:] == shape
    return array if is_whole else np.broadcast_to(array, array.shape[:rank] + shape)


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return x / y
    return (x - np.fmod(x, y)) // y if y.all() else NotImplemented


def _select(which: Array, *cases: Array) -> Any:
    if len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    return np.select([which == index for index in range(len(cases))], cases, cases[-1])


def _shift_right(kind: str) -> Rule:
    """An unsigned shift fills with zeros, and a signed one with the sign."""
    return lambda x, by: x.astype(f"{kind}{x.itemsize}") >> by.astype(f"{kind}{x.itemsize}")


_ELEMENTWISE: dict[Primitive | str, Rule] = {
    p.add_p: np.add,
    p.add_jaxvals_p: np.add,
    p.sub_p: np.subtract,
    p.mul_p: np.multiply,
    p.div_p: _divide,
    p.neg_p: np.negative,
    p.abs_p: np.abs,
    p.sign_p: np.sign,
    p.max_p: np.maximum,
    p.min_p: np.minimum,
    p.exp_p: np.exp,
    p.exp2_p: np.exp2,
    p.expm1_p: np.expm1,
    p.log_p: np.log,
    p.log1p_p: np.log1p,
    p.sin_p: np.sin,
    p.cos_p: np.cos,
    p.tanh_p: np.tanh,
    p.sqrt_p: np.sqrt,
    p.square_p: np.square,
    p.floor_p: np.floor,
    p.ceil_p: np.ceil,
    p.is_finite_p: np.isfinite,
    p.select_n_p: _select,
    p.eq_p: np.equal,
    p.ne_p: np.not_equal,
    p.lt_p: np.less,
    p.le_p: np.less_equal,
    p.gt_p: np.greater,
    p.ge_p: np.greater_equal,
    p.not_p: np.invert,
    p.and_p: np.bitwise_and,
    p.or_p: np.bitwise_or,
    p.xor_p: np.bitwise_xor,
    p.shift_left_p: np.left_shift,
    p.shift_right_arithmetic_p: _shift_right("i"),
    p.shift_right_logical_p: _shift_right("u"),
    p.rem_p: lambda x, y: np.fmod(x, y) if y.all() else NotImplemented,
    p.pow_p: lambda x, y: np.power(x, y) if x.dtype.kind == "f" else NotImplemented,
    p.rsqrt_p: lambda x: 1 / np.sqrt(x),
    p.logistic_p: lambda x: 1 / (1 + np.exp(-x)),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    p.clamp_p: lambda low, x, high: np.minimum(np.maximum(x, low), high),
}


def _after(on: Devices, dimensions: Sequence[int]) -> tuple[int, ...]:
    """Turns dimensions of a value into those of the array that holds it for all devices."""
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
    return on.replicate(_along(dimension, shape[dimension], len(shape)))


def _convert(on: Devices, x: Array, *, new_dtype: Any, **_: Any) -> Any:
    if x.dtype.kind == "f" and new_dtype.kind in "iu":
        limits = np.iinfo(new_dtype)
        # XLA saturates where a float does not fit.
        if not ((x >= limits.min) & (x < limits.max)).all():
            return NotImplemented
    return x.astype(new_dtype)


def _integer_power(on: Devices, x: Array, *, y: int) -> Any:
    if not 0 < abs(y) <= 8 or (y < 0 and x.dtype.kind != "f"):
        return NotImplemented
    power = functools.reduce(np.multiply, [x] * abs(y))
    return power if y > 0 else 1 / power


def _slice(on: Devices, x: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    steps = strides or [1] * len(start_indices)
    window: Any = (..., *map(slice, start_indices, limit_indices, steps))
    return np.asarray(x[window])


def _aligned(on: Devices, arrays: Sequence[Array]) -> list[Array]:
    """Gives all arrays the same leading dimensions."""
    leading = np.broadcast_shapes(*(x.shape[: on.rank] for x in arrays))
    return [np.broadcast_to(x, leading + x.shape[on.rank :]) for x in arrays]


def _along(dimension: int, size: int, rank: int) -> Array:
    """Returns an array of this rank that counts up along one dimension."""
    return np.arange(size).reshape([size if d == dimension else 1 for d in range(rank)])


def _device_index(on: Devices, x: Array, rank: int) -> list[Array]:
    return [_along(k, x.shape[k], rank) for k in range(on.rank)]


def _window(on: Devices, x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Any:
    """Returns the index of a dynamic slice. Its start is clamped, as in XLA."""
    limits = [n - size for n, size in zip(x.shape[on.rank :], sizes, strict=True)]
    firsts = [np.clip(s.astype(np.int64), 0, n) for s, n in zip(starts, limits, strict=True)]
    if all(first.size == 1 for first in firsts):
        return ..., *(slice(a.item(), a.item() + n) for a, n in zip(firsts, sizes, strict=True))
    return *_device_index(on, x, x.ndim), *(
        _shaped(on, first, [1] * len(sizes)) + _along(on.rank + d, sizes[d], x.ndim)
        for d, first in enumerate(firsts)
    )


def _dynamic_slice(on: Devices, x: Array, *starts: Array, slice_sizes: Sequence[int]) -> Any:
    return x[_window(on, x, starts, slice_sizes)]


def _dynamic_update_slice(on: Devices, x: Array, update: Array, *starts: Array) -> Array:
    result = _aligned(on, [x, update, *starts])[0].copy()
    result[_window(on, result, starts, update.shape[on.rank :])] = update
    return result


def _slices(
    on: Devices, x: Array, indices: Array, numbers: Any, sizes: Sequence[int]
) -> tuple[tuple[Array, ...], Any]:
    """Returns the index into `x` of a gather or a scatter, and which slices are within bounds.

    The dimension numbers of the two have the same five fields, under different names.
    """
    window_dims, collapsed, indexed, batched, batched_in_indices = numbers
    rank = indices.ndim - 1 + len(window_dims)
    windows = iter(_after(on, window_dims))
    batch_dims = [d for d in range(on.rank, rank) if d - on.rank not in window_dims]
    index, is_inside = _device_index(on, x, rank), np.True_
    for d, length in enumerate(x.shape[on.rank :]):
        position = np.zeros([1] * rank, np.int64)
        if d in batched:
            position = _along(batch_dims[batched_in_indices[batched.index(d)]], length, rank)
        if d in indexed:
            start = np.expand_dims(indices[..., indexed.index(d)], _after(on, window_dims))
            position = np.clip(start.astype(np.int64), 0, length - sizes[d])
            is_inside = is_inside & (position == start)
        if d not in (*collapsed, *batched):
            position = position + _along(next(windows), sizes[d], rank)
        index.append(position)
    return tuple(index), is_inside


def _gather(on: Devices, x: Array, indices: Array, **parameters: Any) -> Any:
    if not x.size:
        return NotImplemented
    numbers, sizes = parameters["dimension_numbers"], parameters["slice_sizes"]
    index, is_inside = _slices(on, x, indices, numbers, sizes)
    if is_inside.all() or parameters["mode"] == GatherScatterMode.CLIP:
        return x[index]
    if parameters["mode"] == GatherScatterMode.FILL_OR_DROP:
        return np.where(is_inside, x[index], np.asarray(parameters["fill_value"], x.dtype))
    return NotImplemented


def _scatter(write: Callable[[Array, Any, Array], None]) -> Rule:
    def scatter(on: Devices, x: Array, indices: Array, updates: Array, **parameters: Any) -> Any:
        numbers = parameters["dimension_numbers"]
        if not x.size or x.dtype.kind == "b":
            return NotImplemented
        x, indices, updates = _aligned(on, [x, indices, updates])
        lengths = (updates.shape[d] for d in _after(on, numbers.update_window_dims))
        lone = *numbers.inserted_window_dims, *numbers.operand_batching_dims
        sizes = [1 if d in lone else next(lengths) for d in range(x.ndim - on.rank)]
        index, is_inside = _slices(on, x, indices, numbers, sizes)
        is_kept = is_inside | (parameters["mode"] == GatherScatterMode.CLIP)
        is_kept, updates, *positions = np.broadcast_arrays(is_kept, updates, *index)
        result = x.copy()
        write(result, tuple(position[is_kept] for position in positions), updates[is_kept])
        return result

    return scatter


def _sort(on: Devices, *operands: Array, dimension: int, num_keys: int, **_: Any) -> Any:
    arrays = _aligned(on, operands)
    order = np.lexsort(arrays[:num_keys][::-1], on.rank + dimension)
    return [np.take_along_axis(x, order, on.rank + dimension) for x in arrays]


def _pad(on: Devices, *operands: Array, padding_config: Any) -> Any:
    if any(low < 0 or high < 0 or between for low, high, between in padding_config):
        return NotImplemented
    x, value = _aligned(on, operands)
    parts = list(zip(padding_config, x.shape[on.rank :], strict=True))
    sizes = tuple(low + n + high for (low, high, _), n in parts)
    result = _with_shape(_shaped(on, value, [1] * len(sizes)), on.rank, sizes).copy()
    window: Any = (..., *(slice(low, low + n) for (low, _, _), n in parts))
    result[window] = x
    return result


def _reduction(function: Any) -> Rule:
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


def _all_reduce(function: Any) -> Rule:
    def reduce(on: Devices, x: Array, *, axes: Any, axis_index_groups: Any = None) -> Any:
        if axis_index_groups or not on.manual.issuperset(axes):
            return NotImplemented
        return function(
            on.expand(x, on.positions(axes)), axis=tuple(on.positions(axes)), keepdims=True
        )

    return reduce


def _axis_index(on: Devices, *, axis_name: Any) -> Any:
    if not on.manual.issuperset(_names(axis_name)):
        return NotImplemented
    axes = on.positions(_names(axis_name))
    return on.shard(on.replicate(np.arange(on.count(axes))), axes, 0)[..., 0]


def _all_gather(on: Devices, x: Array, *, all_gather_dimension: int, **rest: Any) -> Any:
    if rest.get("axis_index_groups"):
        return NotImplemented
    x = x if rest["tiled"] else np.expand_dims(x, on.rank + all_gather_dimension)
    return on.gather(x, on.positions(_names(rest["axis_name"])), all_gather_dimension)


def _reduce_scatter(on: Devices, x: Array, *, scatter_dimension: int, **rest: Any) -> Any:
    if rest.get("axis_index_groups"):
        return NotImplemented
    axes = on.positions(_names(rest["axis_name"]))
    part = on.shard(on.expand(x, axes).sum(tuple(axes), keepdims=True), axes, scatter_dimension)
    return part if rest["tiled"] else part.squeeze(on.rank + scatter_dimension)


def _all_to_all(on: Devices, x: Array, *, split_axis: int, concat_axis: int, **rest: Any) -> Any:
    if rest["axis_index_groups"]:
        return NotImplemented
    axes, shape = on.positions(_names(rest["axis_name"])), x.shape[on.rank :]
    count = on.count(axes)
    x = _shaped(
        on, x, [*shape[:split_axis], count, shape[split_axis] // count, *shape[split_axis + 1 :]]
    )
    x = on.gather(x, axes, concat_axis + (concat_axis >= split_axis))
    return on.shard(x, axes, split_axis).squeeze(on.rank + split_axis)


def _ppermute(on: Devices, x: Array, *, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    # Versions of JAX differ in how they number the devices of several axes.
    if len(axes := on.positions(_names(axis_name))) > 1:
        return NotImplemented
    if not axes:
        return x if perm else np.zeros_like(x)
    sent = np.moveaxis(on.expand(x, axes), axes[0], 0)
    received = np.zeros(sent.shape, x.dtype)
    for source, target in perm:
        received[target] = sent[source]
    return np.moveaxis(received, 0, axes[0])


_OTHERS: dict[Primitive | str, Rule] = {
    p.transpose_p: _transpose,
    p.reshape_p: _reshape,
    p.broadcast_in_dim_p: _broadcast,
    p.iota_p: _iota,
    p.convert_element_type_p: _convert,
    p.integer_pow_p: _integer_power,
    p.slice_p: _slice,
    p.pad_p: _pad,
    p.dot_general_p: _dot,
    p.dynamic_slice_p: _dynamic_slice,
    p.dynamic_update_slice_p: _dynamic_update_slice,
    p.gather_p: _gather,
    p.scatter_p: _scatter(np.ndarray.__setitem__),
    p.scatter_add_p: _scatter(np.add.at),
    p.sort_p: _sort,
    p.reduce_sum_p: _reduction(np.sum),
    p.reduce_max_p: _reduction(np.max),
    p.reduce_min_p: _reduction(np.min),
    p.reduce_and_p: _reduction(np.bitwise_and.reduce),
    p.reduce_or_p: _reduction(np.bitwise_or.reduce),
    p.argmax_p: _reduction(lambda x, axis: x.argmax(*axis)),
    p.argmin_p: _reduction(lambda x, axis: x.argmin(*axis)),
    p.squeeze_p: lambda on, x, *, dimensions: x.squeeze(_after(on, dimensions)),
    p.rev_p: lambda on, x, *, dimensions: np.flip(x, _after(on, dimensions)),
    p.concatenate_p: lambda on, *xs, dimension: np.concatenate(
        _aligned(on, xs), on.rank + dimension
    ),
    p.cumsum_p: lambda on, x, *, axis, reverse: (
        NotImplemented if reverse else x.cumsum(on.rank + axis)
    ),
    "stack": lambda on, *xs, axis: np.stack(_aligned(on, xs), on.rank + axis),
    "unstack": lambda on, x, *, axis: list(np.moveaxis(x, on.rank + axis, 0)),
    "split": lambda on, x, *, sizes, axis: np.split(
        x, np.cumsum(sizes[:-1], dtype=int), on.rank + axis
    ),
    p.axis_index_p: _axis_index,
    p.pmax_p: _all_reduce(np.max),
    p.pmin_p: _all_reduce(np.min),
    p.all_to_all_p: _all_to_all,
    p.ppermute_p: _ppermute,
    **dict.fromkeys(PSUMS.members, _all_reduce(np.sum)),
    **dict.fromkeys(ALL_GATHERS.members, _all_gather),
    **dict.fromkeys(PSUM_SCATTERS.members, _reduce_scatter),
}
