"""The ragged exchange, and the ragged product."""

from types import SimpleNamespace
from typing import Any

import jax
from jax import Array

from xlaops._jax.explicit import is_sharded_by_type
from xlaops._lowerings.debugging import checked_slices
from xlaops._lowerings.registry import Context, lowers
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_dot import clamped, grouped_product
from xlaops._primitives.ragged_dot_kernels import Form
from xlaops._primitives.ragged_kernels import Slices
from xlaops._types import Rows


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
) -> Any:
    # JAX's default is read now, as lax reads it. It may be another when the program is lowered.
    precision = jax.default_matmul_precision.value
    if names := precision_config.operand_precision:
        precision = tuple(jax.lax.Precision[name] for name in (*names, "DEFAULT")[:2])

    def product(lhs: Array, rhs: Array, group_sizes: Array) -> Array:
        sizes, dtype = clamped(group_sizes, len(lhs)), context.results[0].dtype
        return grouped_product(lhs, rhs, sizes, form=Form.ROWS, dtype=dtype, precision=precision)

    if not (sharded := list(filter(is_sharded_by_type, (lhs, rhs, group_sizes)))):
        return product(lhs, rhs, group_sizes)
    # JAX has no rule for this. Rows stay sharded as they were, or else columns do.
    rows, columns = jax.typeof(lhs).sharding.spec[0], jax.typeof(rhs).sharding.spec[2]
    mesh = jax.typeof(sharded[0]).sharding.mesh
    sharding = jax.NamedSharding(mesh, jax.P(rows, None if rows else columns))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(product, out_sharding=sharding)(lhs, rhs, group_sizes)
