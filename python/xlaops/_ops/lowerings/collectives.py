"""Ops among replicas."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._native import refusal
from xlaops._ops.collectives import patterns
from xlaops._ops.collectives.axes import varying
from xlaops._ops.collectives.collective import collective
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.replicas.axes import DEFAULT_AXIS, require_replicas
from xlaops._ops.types import Rows
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.wire import in_summable_dtype, without_two_bits


@lowers("XlaReplicaId")
def replica_id(context: Context, /) -> Array:
    if context.axis.size is None and context.axis.name == DEFAULT_AXIS:
        if axes := jax.sharding.get_abstract_mesh().manual_axes:
            fact = f"no axis is named {DEFAULT_AXIS!r}, so every device would get 0"
            raise refusal(context.op, "no_replicas", f"{fact}; give axis_name, from among {axes}")
        return jnp.zeros((), np.int32)
    require_replicas("XlaReplicaId", context.axis)
    return lax.axis_index(context.axis.name)


def _require_blocks(context: Context, x: Array, dimension: int, count: int) -> None:
    """To a spec a symbolic size is unknown, and passes."""
    if (size := x.shape[dimension]) % count != 0:
        rule = f"must be a multiple of {count}, the group's size, whatever its symbols stand for"
        message = f"dimension {dimension} of input {x.shape} has the size {size}, which {rule}"
        raise refusal(context.op, "symbolic_size_divisible", message)


@lowers("AllToAll", ignores=["split_count"])
def all_to_all(
    context: Context,
    /,
    input: Array,
    group_assignment: Rows,
    concat_dimension: int,
    split_dimension: int,
) -> Array:
    _require_blocks(context, input, split_dimension, len(group_assignment[0]))
    pattern = patterns.AllToAll(group_assignment, (split_dimension, concat_dimension))
    return collective(input, pattern, context.axis.name)


@lowers("AllToAllTuple")
def all_to_all_tuple(context: Context, /, inputs: list[Array], group_assignment: Rows) -> Any:
    return jnp.unstack(all_to_all(context, jnp.stack(inputs), group_assignment, 0, 0))


@lowers("AllGather")
def all_gather(
    context: Context, /, input: Array, group_assignment: Rows, concat_dimension: int
) -> Array:
    return collective(
        input, patterns.AllGather(group_assignment, (concat_dimension,)), context.axis.name
    )


@lowers("CrossReplicaSum")
def cross_replica_sum(context: Context, /, input: Array, group_assignment: Rows) -> Array:
    name = context.axis.name
    # Only lax.psum tells shard_map that every replica now has the same value.
    if len(group_assignment) == 1 and input.size and _is_of_a_mesh(name):
        return jnp.asarray(in_summable_dtype(lambda x: lax.psum(x, name), jnp.asarray(input)))
    return collective(input, patterns.Sum(group_assignment), name)


def _is_of_a_mesh(axis_name: Any) -> bool:
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return (
        isinstance(axis_name, tuple)
        or axis_name in manual
        or bool(varying(lax.axis_index(axis_name)))
    )


@lowers("CollectivePermute")
def collective_permute(context: Context, /, input: Array, source_target_pairs: Rows) -> Array:
    return collective(input, patterns.Permute(source_target_pairs), context.axis.name)


@lowers("XlaReduceScatter")
def reduce_scatter(
    context: Context,
    /,
    input: Array,
    group_assignment: Rows,
    scatter_dimension: int,
    reduce_op: str,
) -> Array:
    d, count, axis = scatter_dimension, len(group_assignment[0]), context.axis.name
    _require_blocks(context, input, d, count)
    if reduce_op in ("Add", "Mean"):
        pattern = patterns.ReduceScatter(group_assignment, (d,))
        add = functools.partial(collective, pattern=pattern, axis_name=axis, purpose=reduce_op)
        return add(input) if reduce_op == "Add" else _mean(add, input, count)
    # JAX's reduce-scatter only adds. This moves as many bytes, and has a gradient.
    exchange = patterns.AllToAll(group_assignment, (d, d))
    blocks = patterns.cut(collective(input, exchange, axis, purpose=reduce_op), d, count)
    reducer = {"Min": lax.reduce_min, "Max": lax.reduce_max, "Mul": lax.reduce_prod}[reduce_op]
    return with_workarounds(reducer)(blocks, (d,))


@lowers("XlaAllReduce", ignores=["mode"])
def all_reduce(context: Context, /, input: Array, group_assignment: Rows, reduce_op: str) -> Array:
    add = functools.partial(cross_replica_sum, context, group_assignment=group_assignment)
    count = len(group_assignment[0])
    if reduce_op in ("Add", "Mean"):
        return add(input) if reduce_op == "Add" else _mean(add, input, count)
    # Each member reduces one block, so the traffic is that of a sum.
    flat = jnp.pad(input.ravel(), (0, -input.size % count), mode="edge" if input.size else "empty")
    block = reduce_scatter(context, flat, group_assignment, 0, reduce_op)
    if len(group_assignment) == 1 and block.size and varying(block):
        # Only this tells shard_map that every replica now has the same value.
        gather = functools.partial(lax.all_gather, axis_name=context.axis.name, to="invarying")
        by_replica = without_two_bits(gather, block)
        whole: Array = by_replica[np.array(group_assignment[0])].ravel()
    else:
        whole = all_gather(context, block, group_assignment, 0)
    return whole[: input.size].reshape(input.shape)


def _mean(add: Callable[[Array], Array], x: Array, count: int) -> Array:
    """The mean always fits the dtype, but the sum and the count may not."""
    if jnp.issubdtype(x.dtype, jnp.inexact):
        wide = x if jnp.finfo(x.dtype).nexp >= 8 and x.dtype.itemsize > 1 else x.astype(np.float32)
        # A power of two changes no digit.
        scale = 0.5 ** (count - 1).bit_length()
        total = add(wide * scale)
        return (total.astype(jnp.promote_types(total, np.float32)) / (count * scale)).astype(
            x.dtype
        )
    if x.dtype.itemsize < 4:
        wide = x.astype(np.int32 if jnp.iinfo(x.dtype).min else np.uint32)
        return lax.div(add(wide), np.array(count, wide.dtype)).astype(x.dtype)
    shares, rests = jnp.divmod(x, count)
    carried, rest = jnp.divmod(add(rests.astype(np.uint32)), count)
    floor = add(shares) + carried.astype(x.dtype)
    return floor + ((floor < 0) & (rest > 0)).astype(x.dtype)
