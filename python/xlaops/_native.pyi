from collections.abc import Callable, Sequence
from typing import Any, Self, SupportsIndex, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from xlaops._ops.types import IntArray, Ints

__all__ = [
    "HLO_SOURCE_DIGEST",
    "MAX_RANK",
    "MAX_REPLICAS",
    "VERSION",
    "Call",
    "InvalidArgumentError",
    "TensorSpec",
    "all_gather",
    "all_to_all",
    "check_offsets",
    "einsum_labels",
    "ffi_handlers",
    "infer",
    "num_threads",
    "prepare",
    "ragged_all_to_all",
    "refusal",
    "reshard",
    "set_max_threads",
    "set_tracer",
    "summarize_module",
    "transpose",
]

HLO_SOURCE_DIGEST: str
MAX_RANK: int
MAX_REPLICAS: int
VERSION: str

class InvalidArgumentError(ValueError):
    op: str
    constraint: str

@final
class TensorSpec:
    def __new__(cls, shape: Sequence[SupportsIndex | None] | None, dtype: DTypeLike) -> Self: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

@final
class Call:
    @property
    def op(self) -> str: ...
    @property
    def arguments(self) -> dict[str, Any]: ...
    @property
    def results(self) -> tuple[TensorSpec, ...]: ...

def infer(
    op: str, /, *, num_replicas: int | None = None, **arguments: Any
) -> tuple[TensorSpec, ...]: ...
def prepare(
    op: str,
    values: tuple[Any, ...],
    narrow: bool,
    num_replicas: int | None,
    tracer: Callable[..., object] | None,
) -> tuple[Call, list[Any], bool]: ...
def set_tracer(tracer: Callable[..., object]) -> None: ...
def refusal(op: str, constraint: str, message: str) -> InvalidArgumentError: ...
def einsum_labels(equation: str, ranks: tuple[int, int]) -> list[list[int]]: ...
def summarize_module(module: bytes, devices: int) -> dict[str, list[Any]]: ...
def ffi_handlers(major: int, minor: int) -> list[tuple[str, int]]: ...
def check_offsets(
    vectors: Sequence[NDArray[Any]],
    groups: Sequence[Sequence[int]],
    operand_rows: int,
    output_rows: int,
) -> None: ...
def all_to_all(
    stacked: ArrayLike,
    *,
    split_dimension: SupportsIndex,
    concat_dimension: SupportsIndex,
    split_count: SupportsIndex | None = None,
    group_assignment: IntArray | None = None,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]: ...
def all_gather(
    stacked: ArrayLike,
    group_assignment: IntArray | None = None,
    concat_dimension: SupportsIndex = 0,
    *,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]: ...
def ragged_all_to_all(
    operand: ArrayLike,
    output: ArrayLike,
    input_offsets: ArrayLike,
    send_sizes: ArrayLike,
    output_offsets: ArrayLike,
    recv_sizes: ArrayLike,
    group_assignment: IntArray | None = None,
    *,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]: ...
def transpose(
    x: ArrayLike, axes: Ints | None = None, *, out: NDArray[Any] | None = None
) -> NDArray[Any]: ...
def reshard(
    shards: object,
    source: tuple[Sequence[int], Sequence[int], Sequence[int]],
    target: tuple[Sequence[int], Sequence[int], Sequence[int]],
    out: object,
) -> Any: ...
def set_max_threads(limit: SupportsIndex | None) -> None: ...
def num_threads() -> int: ...
