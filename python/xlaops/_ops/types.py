"""What callers may pass for each type of the spec language."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import jax
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = jax.Array
Tensor: TypeAlias = jax.typing.ArrayLike | Sequence[Any]
Tensors: TypeAlias = Sequence[Tensor]
Int: TypeAlias = SupportsIndex
Ints: TypeAlias = Sequence[SupportsIndex] | NDArray[Any] | jax.Array
IntArray: TypeAlias = Sequence[Ints] | NDArray[Any] | jax.Array
DType: TypeAlias = DTypeLike
DTypes: TypeAlias = Sequence[DType]
Function: TypeAlias = Callable[..., Any]
#: Bytes, a protobuf object, a dict of fields, or JAX's own form of the message.
Message: TypeAlias = object
AxisName: TypeAlias = Hashable

#: Checked rows of replica ids, or of padding.
Rows: TypeAlias = tuple[tuple[int, ...], ...]
Sizes: TypeAlias = tuple[int, ...]
