"""The exchange that a routing has laid out. The way out and the way home transpose each other."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax import explicit
from xlaops._jax.sharded_rules import lower_with
from xlaops._native import refusal
from xlaops._ops.collectives.axes import batch_first, effects_of, is_replica_axis, with_shared_axes
from xlaops._ops.collectives.ragged import Overlap, ragged
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.experts.lanes import exchange_in_lanes, packed_rows
from xlaops._ops.experts.rows import take_rows
from xlaops._ops.types import Rows

#: Its three tensors may have leading dimensions from a `vmap`, as many as `slices` has past two.
deliver_p = Primitive("xlaops_deliver")


def deliver(
    rows: Array,
    addresses: Array,
    slices: Array,
    *,
    capacity: int,
    homeward: bool,
    groups: Rows,
    axis_name: Hashable,
    in_lanes: bool = False,
) -> Array:
    """Moves one row for each choice to `capacity` rows at the receivers, or the other way.

    Rows that nothing lands on are zero. Devices read only `slices`, and replicas that share a
    device only `addresses`, whose size follows the tokens and not the experts. With `in_lanes`,
    devices pack rows that are single numbers, where that takes less room.
    """
    result: Array = deliver_p.bind(
        *with_shared_axes([rows, addresses, slices], axis_name),
        capacity=capacity,
        homeward=homeward,
        groups=groups,
        axis_name=axis_name,
        in_lanes=in_lanes,
    )
    return result


def require_fixed(op: str, **tensors: Any) -> None:
    """A symbolic size passes every spec, and jaxlib 0.10 crashes on an exchange that has one."""
    for name, x in tensors.items():
        if x is not None and any(map(jax.export.is_symbolic_dim, x.shape)):
            rule = "a routing needs fixed sizes; pad the tokens to a fixed number, with ids of -1"
            raise refusal(op, "symbolic_size", f"{name} has the shape {x.shape}, but {rule}")


def _abstract_eval(
    rows: Any, addresses: Any, slices: Any, *, capacity: int, homeward: bool, **rest: Any
) -> Any:
    shape = list(rows.shape)
    shape[slices.ndim - 2] = addresses.shape[-1] if homeward else capacity
    return rows.update(shape=tuple(shape), weak_type=False), effects_of(rest["axis_name"])


def _on_devices(rows: Array, addresses: Array, slices: Array, **parameters: Any) -> Array:
    if slices.ndim > 2:
        return jax.vmap(lambda *arrays: _on_devices(*arrays, **parameters))(rows, addresses, slices)
    *outward, landings, origins = jnp.unstack(slices)
    way, length = Slices(*outward), parameters["capacity"]
    back = Slices(landings, way.recv_sizes, origins, way.send_sizes)
    if homeward := parameters["homeward"]:
        way, back, length = back, way, addresses.shape[1]
    among = parameters["groups"], parameters["axis_name"]
    if parameters["in_lanes"] and rows.ndim == 1 and packed_rows(length, len(origins)) < length:
        return exchange_in_lanes(rows, way, back, length, homeward, *among)
    return ragged(rows, jnp.zeros((length, *rows.shape[1:]), rows.dtype), way, *among, Overlap.NONE)


def _on_stacked(
    rows: Array, addresses: Array, *, capacity: int, homeward: bool, groups: Rows, **_: Any
) -> Array:
    replicas, choices = addresses.shape[::2]
    if replicas * max(capacity, choices) >= 2**31:
        message = (
            f"{replicas} replicas that share a device would hold {max(capacity, choices)} rows "
            "each, and together they may hold at most 2147483647; give a smaller capacity"
        )
        raise refusal("dispatch", "limit", message)
    members, landings = jnp.unstack(addresses, axis=1)
    ids, size = np.ravel(groups), len(groups[0])
    first_members = (np.argsort(ids) // size * size).astype(np.int32)[:, None]
    receivers = jnp.asarray(ids, np.int32).at[first_members + members].get(mode="clip")
    there = jnp.where(landings < 0, -1, receivers * capacity + landings).ravel()
    back = jnp.full(replicas * capacity, -1, np.int32)
    back = back.at[there].set(
        jnp.arange(len(there), dtype=np.int32), mode="drop", wrap_negative_indices=False
    )
    sources, targets = (there, back) if homeward else (back, there)
    moved = take_rows(lax.collapse(rows, 0, 2), sources[None], targets[None], has_gaps=True)
    return moved.reshape(replicas, choices if homeward else capacity, *rows.shape[2:])


def _jvp(tangent: Array, rows: Array, addresses: Array, slices: Array, **parameters: Any) -> Array:
    return deliver(tangent, addresses, slices, **parameters)


def _transpose(cotangent: Any, rows: Any, *plan: Array, homeward: bool, **parameters: Any) -> Any:
    back = deliver(ad.instantiate_zeros(cotangent), *plan, homeward=not homeward, **parameters)
    return [back, None, None]


def _batch(axis_data: Any, values: Any, dimensions: Any, **parameters: Any) -> Any:
    is_ours = is_replica_axis(axis_data, parameters["axis_name"])
    require_fixed("dispatch", vmap=jax.ShapeDtypeStruct((axis_data.size,), bool))
    if not is_ours and dimensions[1] is dimensions[2] is None:
        if dimensions[0] is None:
            return deliver_p.bind(*values, **parameters), None
        # With one plan for the whole batch, the batch is part of each row.
        place = values[2].ndim - 1
        rows = jnp.moveaxis(values[0], dimensions[0], place)
        return deliver(rows, *values[1:], **parameters), place
    rows, addresses, slices = map(batch_first, values, dimensions, [axis_data.size] * 3)
    if not is_ours:
        return deliver(rows, addresses, slices, **parameters), 0
    move: Callable[..., Array] = functools.partial(_on_stacked, **parameters)
    for _ in range(slices.ndim - 3):
        move = jax.vmap(move, 1, 1)
    return explicit.by_compiler(move, axis_data, rows, addresses), 0


deliver_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(deliver_p, lower_with(_on_devices))
ad.defjvp(deliver_p, _jvp, None, None)
ad.primitive_transposes[deliver_p] = _transpose
batching.fancy_primitive_batchers[deliver_p] = _batch
