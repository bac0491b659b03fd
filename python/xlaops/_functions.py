"""The ops as functions with defaults. `docs/ops.md` has each op's rules."""

from typing import Any

from xlaops import _run, raw_ops
from xlaops._types import (
    Array,
    AxisName,
    DType,
    Function,
    Int,
    IntArray,
    Ints,
    Message,
    Tensor,
    Tensors,
)

MAX_RANK = 64


def all_to_all(
    x: Tensor,
    *,
    split_dimension: Int,
    concat_dimension: Int,
    split_count: Int | None = None,
    group_assignment: IntArray | None = None,
    axis_name: AxisName | None = None,
) -> Array:
    """Cuts `x` into one block for each member of the group, and joins the blocks that arrive.

    The dimensions are keywords because TensorFlow and `lax` order them differently.
    """
    return raw_ops.AllToAll(
        x, group_assignment, concat_dimension, split_dimension, split_count, axis_name=axis_name
    )


def all_to_all_tuple(
    inputs: Tensors, group_assignment: IntArray | None = None, *, axis_name: AxisName | None = None
) -> tuple[Array, ...]:
    """Sends tensor `k` to member `k` of the group. Result `k` came from member `k`."""
    return raw_ops.AllToAllTuple(inputs, group_assignment, axis_name=axis_name)


def all_gather(
    x: Tensor,
    group_assignment: IntArray | None = None,
    concat_dimension: Int = 0,
    *,
    axis_name: AxisName | None = None,
) -> Array:
    """Joins the `x` of all members of the group, in the group's order."""
    return raw_ops.AllGather(x, group_assignment, concat_dimension, axis_name=axis_name)


def reduce_scatter(
    x: Tensor,
    group_assignment: IntArray | None = None,
    scatter_dimension: Int = 0,
    reduce_op: str = "Add",
    *,
    axis_name: AxisName | None = None,
) -> Array:
    """Reduces `x` over the group, and gives member `k` block `k` of the result."""
    return raw_ops.XlaReduceScatter(
        x, group_assignment, scatter_dimension, reduce_op, axis_name=axis_name
    )


def cross_replica_sum(
    x: Tensor, group_assignment: IntArray | None = None, *, axis_name: AxisName | None = None
) -> Array:
    """Sums `x` over the members of the group."""
    return raw_ops.CrossReplicaSum(x, group_assignment, axis_name=axis_name)


def collective_permute(
    x: Tensor, source_target_pairs: IntArray, *, axis_name: AxisName | None = None
) -> Array:
    """Sends each source's `x` to its target. A replica that nobody sends to gets zeros."""
    return raw_ops.CollectivePermute(x, source_target_pairs, axis_name=axis_name)


def ragged_all_to_all(
    operand: Tensor,
    output: Tensor,
    input_offsets: Tensor,
    send_sizes: Tensor,
    output_offsets: Tensor,
    recv_sizes: Tensor,
    group_assignment: IntArray | None = None,
    *,
    axis_name: AxisName | None = None,
) -> Array:
    """Sends slices of `operand`'s rows into the `output` of each member of the group."""
    vectors = input_offsets, send_sizes, output_offsets, recv_sizes
    return raw_ops.RaggedAllToAll(operand, output, *vectors, group_assignment, axis_name=axis_name)


def replica_id(*, axis_name: AxisName | None = None) -> Array:
    """This replica's position, or 0 outside any replicated program."""
    return raw_ops.XlaReplicaId(axis_name=axis_name)


def broadcast_helper(x: Tensor, y: Tensor, broadcast_dims: Ints = ()) -> tuple[Array, ...]:
    """Gives the operand of lower rank the other's rank, with its dimensions at `broadcast_dims`."""
    return raw_ops.XlaBroadcastHelper(x, y, broadcast_dims)


def conv(
    lhs: Tensor,
    rhs: Tensor,
    window_strides: Ints,
    padding: IntArray,
    lhs_dilation: Ints,
    rhs_dilation: Ints,
    dimension_numbers: Message,
    feature_group_count: Int = 1,
    precision_config: Message = None,
    preferred_element_type: DType | None = None,
    batch_group_count: Int = 1,
) -> Array:
    """XLA's general convolution. Operands of two dtypes need a `preferred_element_type`."""
    window = window_strides, padding, lhs_dilation, rhs_dilation
    rest = feature_group_count, dimension_numbers, precision_config
    if preferred_element_type is None:
        if type(batch_group_count) is int and batch_group_count == 1:
            return raw_ops.XlaConv(lhs, rhs, *window, *rest)
        preferred_element_type = _run.checked("XlaConv", lhs, rhs, *window, *rest)[0].dtype
    return raw_ops.XlaConvV2(lhs, rhs, *window, *rest, preferred_element_type, batch_group_count)


def dot_general(
    lhs: Tensor,
    rhs: Tensor,
    dimension_numbers: Message,
    precision_config: Message = None,
    preferred_element_type: DType | None = None,
) -> Array:
    """XLA's general product. Operands of two dtypes need a `preferred_element_type`."""
    if preferred_element_type is None:
        return raw_ops.XlaDot(lhs, rhs, dimension_numbers, precision_config)
    return raw_ops.XlaDotV2(lhs, rhs, dimension_numbers, precision_config, preferred_element_type)


def einsum(a: Tensor, b: Tensor, equation: str) -> Array:
    """Multiplies two tensors and sums over the labels that the result lacks."""
    return raw_ops.XlaEinsum(a, b, equation)


def dequantize(
    input: Tensor,
    min_range: float,
    max_range: float,
    mode: str = "MIN_COMBINED",
    transpose_output: bool = False,
) -> Array:
    """Unpacks each uint32 into four bytes, and maps them onto a range in bfloat16."""
    return raw_ops.XlaDequantize(input, min_range, max_range, mode, transpose_output)


def reduce_precision(operand: Tensor, exponent_bits: Int, mantissa_bits: Int) -> Array:
    """Rounds floats as if to a narrower format, and keeps their dtype."""
    return raw_ops.XlaReducePrecision(operand, exponent_bits, mantissa_bits)


def dynamic_slice(input: Tensor, start_indices: Tensor, size_indices: Ints) -> Array:
    """Cuts out a slice. The start is clamped so that it fits."""
    return raw_ops.XlaDynamicSlice(input, start_indices, size_indices)


def dynamic_update_slice(input: Tensor, update: Tensor, indices: Tensor) -> Array:
    """Overwrites a slice. The start is clamped so that it fits."""
    return raw_ops.XlaDynamicUpdateSlice(input, update, indices)


def pad(
    input: Tensor,
    padding_value: Tensor,
    padding_low: Ints,
    padding_high: Ints,
    padding_interior: Ints | None = None,
) -> Array:
    """Surrounds a tensor with a value. Negative edge padding trims."""
    interior = _each(padding_interior, 0, like=padding_low)
    return raw_ops.XlaPad(input, padding_value, padding_low, padding_high, interior)


def gather(
    operand: Tensor,
    start_indices: Tensor,
    dimension_numbers: Message,
    slice_sizes: Ints,
    indices_are_sorted: bool = False,
) -> Array:
    """Cuts one slice out of `operand` for each index vector. Starts are clamped."""
    return raw_ops.XlaGather(
        operand, start_indices, slice_sizes, dimension_numbers, indices_are_sorted
    )


def scatter(
    operand: Tensor,
    scatter_indices: Tensor,
    updates: Tensor,
    update_computation: Function,
    dimension_numbers: Message,
    indices_are_sorted: bool = False,
) -> Array:
    """Combines windows of `updates` into `operand`. One that does not fit is dropped."""
    return raw_ops.XlaScatter(
        operand, scatter_indices, updates, update_computation, dimension_numbers, indices_are_sorted
    )


def reduce(
    input: Tensor, init_value: Tensor, dimensions_to_reduce: Ints, reducer: Function
) -> Array:
    """Folds dimensions of a tensor with `reducer`."""
    return raw_ops.XlaReduce(input, init_value, dimensions_to_reduce, reducer)


def variadic_reduce(
    inputs: Tensors, init_values: Tensors, dimensions_to_reduce: Ints, reducer: Function
) -> tuple[Array, ...]:
    """Folds dimensions of several tensors together."""
    return raw_ops.XlaVariadicReduceV2(inputs, init_values, dimensions_to_reduce, reducer)


def reduce_window(
    operand: Tensor,
    init: Tensor,
    reducer: Function,
    window_dimensions: Ints,
    window_strides: Ints | None = None,
    base_dilations: Ints | None = None,
    window_dilations: Ints | None = None,
    padding: IntArray | None = None,
) -> Array:
    """Reduces the elements under a window at each of its positions."""
    return raw_ops.XlaReduceWindow(
        operand,
        init,
        window_dimensions,
        _each(window_strides, 1, like=window_dimensions),
        _each(base_dilations, 1, like=window_dimensions),
        _each(window_dilations, 1, like=window_dimensions),
        _each(padding, (0, 0), like=window_dimensions),
        reducer,
    )


def select_and_scatter(
    operand: Tensor,
    window_dimensions: Ints,
    window_strides: Ints,
    padding: IntArray,
    source: Tensor,
    init_value: Tensor,
    select: Function,
    scatter: Function,
) -> Array:
    """Selects one element under each window, and scatters a value of `source` to its place."""
    return raw_ops.XlaSelectAndScatter(
        operand, window_dimensions, window_strides, padding, source, init_value, select, scatter
    )


def sort(input: Tensor) -> Array:
    """Sorts along the last dimension, with floats in their total order."""
    return raw_ops.XlaSort(input)


def key_value_sort(keys: Tensor, values: Tensor) -> tuple[Array, ...]:
    """Sorts `keys` along the last dimension, and moves `values` with them."""
    return raw_ops.XlaKeyValueSort(keys, values)


def variadic_sort(
    inputs: Tensors, dimension: Int, comparator: Function, is_stable: bool = True
) -> tuple[Array, ...]:
    """Sorts several tensors together, by any comparator."""
    return raw_ops.XlaVariadicSort(inputs, dimension, comparator, is_stable)


def self_adjoint_eig(
    a: Tensor, lower: bool = True, max_iter: Int = 100, epsilon: float = 1e-6
) -> tuple[Array, ...]:
    """Gives `(w, v)`: ascending eigenvalues, and eigenvectors as columns."""
    return raw_ops.XlaSelfAdjointEig(a, lower, max_iter, epsilon)


def svd(
    a: Tensor, max_iter: Int = 100, epsilon: float = 1e-6, precision_config: Message = None
) -> tuple[Array, ...]:
    """Gives `(s, u, v)`, with `u` and `v` square and `a == u @ diag(s) @ v.T`."""
    return raw_ops.XlaSvd(a, max_iter, epsilon, precision_config)


def cond(
    pred: Tensor, inputs: Tensors, then_branch: Function, else_branch: Function
) -> tuple[Array, ...]:
    """Applies one of two functions to a list of tensors."""
    return raw_ops.XlaIf(pred, inputs, then_branch, else_branch)


def while_loop(input: Tensors, cond: Function, body: Function) -> tuple[Array, ...]:
    """Replaces a list of tensors with `body` of them for as long as `cond` of them is true."""
    return raw_ops.XlaWhile(input, cond, body)


def send(tensor: Tensor, tensor_name: str, *, timeout: float | None = None) -> None:
    """Puts a tensor on a channel. If that is full, waits for up to `timeout` seconds."""
    _run.for_effect("XlaSend", tensor, tensor_name, timeout=timeout)


def recv(dtype: DType, tensor_name: str, shape: Ints, *, timeout: float | None = None) -> Array:
    """Takes the oldest tensor from a channel. If it is empty, waits up to `timeout` seconds."""
    return _run.for_array("XlaRecv", dtype, tensor_name, shape, timeout=timeout)


def sharding(input: Tensor, sharding: Message = None, unspecified_dims: Ints = ()) -> Array:
    """Gives back `input`, with a constraint on how it is laid out over devices."""
    return raw_ops.XlaSharding(input, sharding, unspecified_dims)


def _each(given: Any, default: object, like: Any) -> Any:
    """`given`, or `default` for each entry of `like`. If `like` is no list, the op will say so."""
    if given is not None:
        return given
    try:
        return [default] * min(len(like), MAX_RANK)
    except (TypeError, OverflowError):
        return []
