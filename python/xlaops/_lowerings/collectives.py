"""Ops among replicas."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._lowerings.registry import Context, lowers
from xlaops._native import InvalidArgumentError, check_offsets
from xlaops._primitives import patterns
from xlaops._primitives.collective import collective
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_kernels import Slices
from xlaops._replicas.axes import DEFAULT_AXIS, Axis, require_replicas
from xlaops._types import Rows


@lowers("XlaReplicaId")
def replica_id(
    context: Context,
    /,
) -> Array:
    if context.axis.size is None and context.axis.name == DEFAULT_AXIS:
        return jnp.zeros((), np.int32)
    require_replicas("XlaReplicaId", context.axis)
    return lax.axis_index(context.axis.name)


@lowers("AllToAll", ignores=["split_count"])
def all_to_all(
    context: Context,
    /,
    input: Array,
    group_assignment: Rows,
    concat_dimension: int,
    split_dimension: int,
) -> Array:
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
def cross_replica_sum(context: Context, /, input: Array, group_assignment: Rows) -> Any:
    mesh = jax.typeof(input).sharding.mesh
    # Only lax.psum tells shard_map that every replica now has the same value. Under a vmap on a
    # mesh with explicit axes, it fails in some versions of JAX.
    if len(group_assignment) == 1 and input.size and (mesh.manual_axes or not mesh.explicit_axes):
        return lax.psum(jnp.asarray(input), context.axis.name)
    return collective(input, patterns.Sum(group_assignment), context.axis.name)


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
    d, count = scatter_dimension, len(group_assignment[0])
    if reduce_op in ("Add", "Mean"):
        pattern = patterns.ReduceScatter(group_assignment, (d,))
        total = collective(input, pattern, context.axis.name, purpose=reduce_op)
        return total if reduce_op == "Add" else _divided(total, count)
    # JAX's reduce-scatter only adds. This moves as many bytes, and has a gradient.
    exchange = patterns.AllToAll(group_assignment, (d, d))
    blocks = patterns.cut(
        collective(input, exchange, context.axis.name, purpose=reduce_op), d, count
    )
    reducer = {"Min": lax.reduce_min, "Max": lax.reduce_max, "Mul": lax.reduce_prod}[reduce_op]
    return reducer(blocks, (d,))


def _divided(total: Array, count: int) -> Array:
    # A narrow dtype may not hold the count.
    wide = np.int32 if jnp.issubdtype(total.dtype, jnp.integer) else np.float32
    dividend = total.astype(wide) if total.dtype.itemsize < 4 else total
    return lax.div(dividend, np.array(count, dividend.dtype)).astype(total.dtype)


@lowers("RaggedAllToAll")
def ragged_all_to_all(
    context: Context,
    /,
    operand: Array,
    output: Array,
    input_offsets: Array,
    send_sizes: Array,
    output_offsets: Array,
    recv_sizes: Array,
    group_assignment: Rows,
) -> Array:
    slices = Slices(input_offsets, send_sizes, output_offsets, recv_sizes)
    if context.axis.debugger:
        slices = _checked(slices, (len(operand), len(output)), group_assignment, context.axis)
    return ragged(operand, output, slices, group_assignment, context.axis.name, Overlap.READS)


def _checked(slices: Slices, rows: tuple[int, int], groups: Rows, axis: Axis) -> Slices:
    """`slices`, or empty ones if they break a rule, which the debugger is then told of."""

    def are_valid(*vectors: Any) -> np.bool_:
        try:
            check_offsets(list(map(np.asarray, vectors)), groups, *rows)
        except InvalidArgumentError as error:
            assert axis.debugger
            axis.debugger.report(error)
            return np.False_
        return np.True_

    # Every replica checks all of them, so none goes on to wait for one that has stopped.
    everyones = [lax.all_gather(jnp.asarray(vector), axis.name) for vector in slices]
    verdict = jax.ShapeDtypeStruct((), bool)
    is_valid = jax.pure_callback(are_valid, verdict, *everyones, vmap_method="sequential")
    return Slices(*(jnp.where(is_valid, vector, 0) for vector in slices))
