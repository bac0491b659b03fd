"""Ops among replicas."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._lowerings.registry import Kind, lowers
from xlaops._native import InvalidArgumentError, check_offsets
from xlaops._primitives import patterns
from xlaops._primitives.collective import collective
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_kernels import Slices
from xlaops._replicas.axes import DEFAULT_AXIS, Axis, require_replicas
from xlaops._types import Rows


@lowers("XlaReplicaId", kind=Kind.REPLICA)
def replica_id(axis: Axis) -> Array:
    if axis.size is None and axis.name == DEFAULT_AXIS:
        return jnp.zeros((), np.int32)
    require_replicas("XlaReplicaId", axis)
    return lax.axis_index(axis.name)


@lowers("AllToAll", kind=Kind.COLLECTIVE)
def all_to_all(
    input: Array, group_assignment: Rows, concat_dimension: int, split_dimension: int, axis: Axis
) -> Array:
    pattern = patterns.AllToAll(group_assignment, (split_dimension, concat_dimension))
    return collective(input, pattern, axis.name)


@lowers("AllToAllTuple", kind=Kind.COLLECTIVE)
def all_to_all_tuple(inputs: list[Array], group_assignment: Rows, axis: Axis) -> Any:
    return jnp.unstack(all_to_all(jnp.stack(inputs), group_assignment, 0, 0, axis))


@lowers("AllGather", kind=Kind.COLLECTIVE)
def all_gather(input: Array, group_assignment: Rows, concat_dimension: int, axis: Axis) -> Array:
    return collective(input, patterns.AllGather(group_assignment, (concat_dimension,)), axis.name)


@lowers("CrossReplicaSum", kind=Kind.COLLECTIVE)
def cross_replica_sum(input: Array, group_assignment: Rows, axis: Axis) -> Any:
    mesh = jax.typeof(input).sharding.mesh
    # Only lax.psum tells shard_map that every replica now has the same value. Under a vmap on a
    # mesh with explicit axes, it fails in some versions of JAX.
    if len(group_assignment) == 1 and input.size and (mesh.manual_axes or not mesh.explicit_axes):
        return lax.psum(jnp.asarray(input), axis.name)
    return collective(input, patterns.Sum(group_assignment), axis.name)


@lowers("CollectivePermute", kind=Kind.COLLECTIVE)
def collective_permute(input: Array, source_target_pairs: Rows, axis: Axis) -> Array:
    return collective(input, patterns.Permute(source_target_pairs), axis.name)


@lowers("XlaReduceScatter", kind=Kind.COLLECTIVE)
def reduce_scatter(
    input: Array, group_assignment: Rows, scatter_dimension: int, reduce_op: str, axis: Axis
) -> Array:
    d, count = scatter_dimension, len(group_assignment[0])
    if reduce_op in ("Add", "Mean"):
        pattern = patterns.ReduceScatter(group_assignment, (d,))
        total = collective(input, pattern, axis.name, purpose=reduce_op)
        return total if reduce_op == "Add" else _divided(total, count)
    # JAX's reduce-scatter only adds. This moves as many bytes, and has a gradient.
    exchange = patterns.AllToAll(group_assignment, (d, d))
    blocks = patterns.cut(collective(input, exchange, axis.name, purpose=reduce_op), d, count)
    reducer = {"Min": lax.reduce_min, "Max": lax.reduce_max, "Mul": lax.reduce_prod}[reduce_op]
    return reducer(blocks, (d,))


def _divided(total: Array, count: int) -> Array:
    # A narrow dtype may not hold the count.
    wide = np.int32 if jnp.issubdtype(total.dtype, jnp.integer) else np.float32
    dividend = total.astype(wide) if total.dtype.itemsize < 4 else total
    return lax.div(dividend, np.array(count, dividend.dtype)).astype(total.dtype)


@lowers("RaggedAllToAll", kind=Kind.COLLECTIVE)
def ragged_all_to_all(
    operand: Array,
    output: Array,
    input_offsets: Array,
    send_sizes: Array,
    output_offsets: Array,
    recv_sizes: Array,
    group_assignment: Rows,
    axis: Axis,
) -> Array:
    slices = Slices(input_offsets, send_sizes, output_offsets, recv_sizes)
    if axis.debugger:
        slices = _checked(slices, (len(operand), len(output)), group_assignment, axis)
    return ragged(operand, output, slices, group_assignment, axis.name, Overlap.READS)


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
