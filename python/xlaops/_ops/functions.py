"""The functions that are more than their op's parameters renamed. The others are generated."""

from typing import Any

from xlaops import raw_ops
from xlaops._native import MAX_RANK
from xlaops._ops import run as _run
from xlaops._ops.lowerings.queues import seconds_to_wait
from xlaops._ops.types import Array, DType, Function, Int, IntArray, Ints, Message, Tensor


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
    *,
    use_v2: bool = False,
) -> Array:
    """XLA's general convolution. Operands of two dtypes need a `preferred_element_type`.

    `use_v2` is TensorFlow's, and changes nothing: XlaConvV2 runs whenever the call needs it.
    """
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
    *,
    use_v2: bool = False,
) -> Array:
    """XLA's general product. Operands of two dtypes need a `preferred_element_type`.

    `use_v2` is TensorFlow's, and changes nothing: XlaDotV2 runs whenever the call needs it.
    """
    if preferred_element_type is None:
        return raw_ops.XlaDot(lhs, rhs, dimension_numbers, precision_config)
    return raw_ops.XlaDotV2(lhs, rhs, dimension_numbers, precision_config, preferred_element_type)


def optimization_barrier(input: Tensor, *others: Tensor) -> tuple[Array, ...]:
    """Returns its tensors, and keeps the compiler from moving or merging work across this point.

    Give the tensors one by one, or as one list or tuple.
    """
    if not others and isinstance(input, list | tuple):
        return raw_ops.XlaOptimizationBarrier(input)
    return raw_ops.XlaOptimizationBarrier([input, *others])


def pad(
    input: Tensor,
    padding_value: Tensor,
    padding_low: Ints,
    padding_high: Ints,
    padding_interior: Ints | None = None,
) -> Array:
    """Surrounds a tensor with a value. Negative edge padding trims."""
    interior = _or_repeated(padding_interior, 0, like=padding_low)
    return raw_ops.XlaPad(input, padding_value, padding_low, padding_high, interior)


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
        _or_repeated(window_strides, 1, like=window_dimensions),
        _or_repeated(base_dilations, 1, like=window_dimensions),
        _or_repeated(window_dilations, 1, like=window_dimensions),
        _or_repeated(padding, (0, 0), like=window_dimensions),
        reducer,
    )


def send(tensor: Tensor, tensor_name: str, *, timeout: float | None = None) -> None:
    """Puts a tensor on a channel. If that is full, waits for up to `timeout` seconds."""
    raw_ops.XlaSend(tensor, tensor_name, seconds_to_wait("XlaSend", timeout))


def recv(dtype: DType, tensor_name: str, shape: Ints, *, timeout: float | None = None) -> Array:
    """Takes the oldest tensor from a channel. If it is empty, waits up to `timeout` seconds."""
    return raw_ops.XlaRecv(dtype, tensor_name, shape, seconds_to_wait("XlaRecv", timeout))


def _or_repeated(given: Any, default: object, like: Any) -> Any:
    """`given`, or `default` for each entry of `like`. If `like` is no list, the op will say so."""
    if given is not None:
        return given
    try:
        return [default] * min(len(like), MAX_RANK)
    except (TypeError, OverflowError):
        return []
