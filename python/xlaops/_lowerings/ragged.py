"""The ragged exchange, and the check of its offsets."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from xlaops._jax.callbacks import ask_host
from xlaops._lowerings.registry import Context, lowers
from xlaops._native import InvalidArgumentError, check_offsets
from xlaops._primitives.ragged import Overlap, ragged
from xlaops._primitives.ragged_kernels import Slices
from xlaops._replicas.axes import Axis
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
) -> Array:
    slices = Slices(input_offsets, send_sizes, output_offsets, recv_sizes)
    if context.axis.debugger:
        slices = _checked(slices, (len(operand), len(output)), group_assignment, context.axis)
    return ragged(operand, output, slices, group_assignment, context.axis.name, Overlap.READS)


def _checked(slices: Slices, rows: tuple[int, int], groups: Rows, axis: Axis) -> Slices:
    """`slices`, or empty ones if they break a rule, which the debugger is then told of."""

    def are_valid(*vectors: Any) -> bool:
        try:
            check_offsets(vectors, groups, *rows)
        except InvalidArgumentError as error:
            assert axis.debugger
            axis.debugger.report(error)
            return False
        return True

    # Every replica checks all of them, so none goes on to wait for one that has stopped.
    everyones = [lax.all_gather(jnp.asarray(vector), axis.name) for vector in slices]
    is_valid = ask_host(are_valid, *everyones)
    return Slices(*(jnp.where(is_valid, vector, 0) for vector in slices))
