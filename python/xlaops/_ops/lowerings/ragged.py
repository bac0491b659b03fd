"""The ragged exchange, and the ragged product."""

from types import SimpleNamespace

import jax
from jax import Array
from jax.export import is_symbolic_dim

from xlaops._native import refusal
from xlaops._ops.collectives.ragged import Overlap, ragged
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.experts.ragged_dot import clamped, grouped_product
from xlaops._ops.experts.ragged_dot_kernels import Form
from xlaops._ops.lowerings.debugging import checked_slices
from xlaops._ops.lowerings.registry import Context, lowers
from xlaops._ops.types import Rows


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
    disjoint: bool,
) -> Array:
    slices, axis = Slices(input_offsets, send_sizes, output_offsets, recv_sizes), context.axis
    rows = len(operand), len(output)
    slices = checked_slices(slices, rows, group_assignment, axis, disjoint=disjoint)
    overlap = Overlap.NONE if disjoint else Overlap.READS
    return ragged(operand, output, slices, group_assignment, axis.name, overlap)


@lowers("RaggedDot", ignores=["preferred_element_type"])
def ragged_dot(
    context: Context,
    /,
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    precision_config: SimpleNamespace,
) -> Array:
    if (*group_sizes.shape, lhs.shape[1]) != rhs.shape[:2] or is_symbolic_dim(rhs.shape[0]):
        shapes = f"lhs {lhs.shape}, rhs {rhs.shape} and group_sizes {group_sizes.shape}"
        rule = "must be [m, k], [groups, k, n] and [groups], with one k and no symbol for groups"
        raise refusal(context.op, "symbolic_size", f"{shapes} {rule}")
    # JAX's default is read now, as lax reads it. It may be another when the program is lowered.
    precision = jax.default_matmul_precision.value
    if names := precision_config.operand_precision:
        precision = tuple(jax.lax.Precision[name] for name in (*names, "DEFAULT")[:2])
    # Rows stay sharded as they were, or else columns do.
    rows, columns = jax.typeof(lhs).sharding.spec[0], jax.typeof(rhs).sharding.spec[2]
    return grouped_product(
        lhs,
        rhs,
        clamped(group_sizes, lhs.shape[0]),
        form=Form.ROWS,
        dtype=context.results[0].dtype,
        precision=precision,
        spec=jax.P(rows, None if rows else columns) if rows or columns else None,
    )
