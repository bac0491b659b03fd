"""The checks of data that `debug=True` turns on."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.callbacks import ask_host
from xlaops._native import InvalidArgumentError, check_offsets, refusal
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.replicas.axes import Axis
from xlaops._ops.types import Rows


def _passes(check: Callable[..., None], axis: Axis, *arrays: Any) -> Array:
    """Runs `check` on every replica's arrays, stacked, and tells the debugger if it raises."""

    def answer(*stacked: Any) -> bool:
        try:
            check(*stacked)
        except InvalidArgumentError as error:
            assert axis.debugger
            axis.debugger.report(error)
            return False
        return True

    # Every replica checks all of them, so none goes on to wait for one that has stopped.
    return ask_host(answer, *(lax.all_gather(jnp.asarray(x), axis.name) for x in arrays))


def checked_slices(
    slices: Slices, rows: tuple[int, int], groups: Rows, axis: Axis, *, disjoint: bool
) -> Slices:
    """`slices`, or empty ones if they break a rule."""

    def check(*vectors: Any) -> None:
        check_offsets(vectors, groups, *rows)
        if disjoint:
            _check_reads(*(vector.astype(np.int64) for vector in vectors[:2]))

    if not axis.debugger:
        return slices
    is_valid = _passes(check, axis, *slices)
    return Slices(*(jnp.where(is_valid, vector, 0) for vector in slices))


def _check_reads(offsets: Any, sizes: Any) -> None:
    replicas, slices = np.nonzero(sizes)
    order = np.lexsort((offsets[replicas, slices], replicas))
    at = replicas, slices = replicas[order], slices[order]
    firsts, ends = offsets[at], offsets[at] + sizes[at]
    for i in np.flatnonzero((replicas[:-1] == replicas[1:]) & (ends[:-1] > firsts[1:])):
        message = (
            f"disjoint=True, but slices {slices[i]} and {slices[i + 1]} of replica {replicas[i]} "
            f"both send row {firsts[i + 1]} of operand"
        )
        raise refusal("RaggedAllToAll", "reads_disjoint", message)


def check_expert_ids(ids: Array, is_invalid: Array, num_experts: int, axis: Axis) -> None:
    shape = ids.shape

    def check(counts: Any, firsts: Any, values: Any) -> None:
        for replica in np.flatnonzero(counts):
            index = ", ".join(map(str, np.unravel_index(firsts[replica], shape)))
            message = (
                f"expert_ids must be -1 or from 0 to {num_experts - 1}, but expert_ids[{index}] "
                f"of replica {replica} is {values[replica]} (stray id 1 of {counts.sum()})"
            )
            raise refusal("MoeRoute", "ids_in_range", message)

    if axis.debugger and ids.size:
        first = is_invalid.argmax()
        _passes(check, axis, is_invalid.sum(), first, ids.ravel()[first])
