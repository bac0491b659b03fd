"""Collectives, transposes and resharding on NumPy's arrays, in Rust."""

from __future__ import annotations as _annotations

import math as _math
import os as _os
import typing as _typing

from xlaops import _native
from xlaops._native import (
    all_gather,
    all_to_all,
    num_threads,
    ragged_all_to_all,
    set_max_threads,
    transpose,
)

if _typing.TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeVar

    from jax.sharding import NamedSharding
    from numpy.typing import ArrayLike, NDArray

    _Out = TypeVar("_Out", bound=NDArray[Any] | Sequence[NDArray[Any] | None])

__all__ = [
    "all_gather",
    "all_to_all",
    "num_threads",
    "ragged_all_to_all",
    "reshard",
    "set_max_threads",
    "transpose",
]


@_typing.overload
def reshard(
    shards: ArrayLike | Sequence[ArrayLike],
    source: NamedSharding,
    target: NamedSharding,
    *,
    out: None = None,
) -> NDArray[Any]: ...
@_typing.overload
def reshard(
    shards: ArrayLike | Sequence[ArrayLike],
    source: NamedSharding,
    target: NamedSharding,
    *,
    out: _Out,
) -> _Out: ...
def reshard(
    shards: ArrayLike | Sequence[ArrayLike],
    source: NamedSharding,
    target: NamedSharding,
    *,
    out: object = None,
) -> Any:
    """The shards of an array that is sharded as `source`, laid out for `target`.

    `shards` has an array for each position of the source's mesh, in row-major order, stacked or as
    a list. The result is stacked in the same order for the target's mesh, which may be abstract
    and of another size. `out` may be stacked or a list too, and is returned. `None` in that
    list skips a position. The whole array is never put together, so both sides can be memory maps.
    """
    return _native.reshard(
        shards, _as_numbers("source", source), _as_numbers("target", target), out
    )


def _as_numbers(name: str, sharding: object) -> tuple[list[int], list[int], list[int]]:
    """The sizes of the mesh, the parts of each entry of the spec, and the axes that it names."""
    # Only now, since the rest of this module runs without JAX.
    from jax.sharding import NamedSharding, PartitionSpec

    if not isinstance(sharding, NamedSharding):
        rule = f"{name} must be a NamedSharding, got a value of type {type(sharding).__name__}"
        raise _native.refusal("HostReshard", "type", rule)
    spec, mesh = sharding.spec, sharding.mesh
    if spec.unreduced:
        rule = f"{name} must not be unreduced, since a copy adds up no partial sums, got {spec}"
        raise _native.refusal("HostReshard", "sharding_is_a_layout", rule)
    entries = list(spec.update(reduced=frozenset()))
    if any(entry is PartitionSpec.UNCONSTRAINED for entry in entries):
        rule = f"{name} must say how each dimension is cut, got {spec}"
        raise _native.refusal("HostReshard", "sharding_is_a_layout", rule)
    cuts = [() if e is None else e if isinstance(e, tuple) else (e,) for e in entries]
    parts = [_math.prod(mesh.shape[axis] for axis in cut) for cut in cuts]
    return list(mesh.axis_sizes), parts, [mesh.axis_names.index(a) for cut in cuts for a in cut]


def _limit_threads(setting: str) -> None:
    if not (setting.isdecimal() and len(setting) < 10 and int(setting) >= 1):
        rule = f"XLAOPS_NUM_THREADS must be a positive integer, got {setting!r}"
        raise _native.refusal("set_max_threads", "type", rule)
    set_max_threads(int(setting))


if _setting := _os.environ.get("XLAOPS_NUM_THREADS", "").strip():
    _limit_threads(_setting)
