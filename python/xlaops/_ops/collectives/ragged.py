"""The ragged all-to-all as a primitive, with a gradient that is right for any valid offsets."""

import functools
from collections.abc import Hashable
from enum import Enum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax import explicit
from xlaops._ops.collectives import ragged_kernels as kernels
from xlaops._ops.collectives import ragged_tpu
from xlaops._ops.collectives.axes import batch_first, effects_of, is_replica_axis, with_shared_axes
from xlaops._ops.collectives.collective import collective
from xlaops._ops.collectives.patterns import AllToAll
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._ops.collectives.runs import by_row
from xlaops._ops.collectives.stacked import Ragged
from xlaops._ops.types import Rows

ragged_p = Primitive("xlaops_ragged_all_to_all")


class Overlap(Enum):
    """Where slices may share rows. The transpose of shared reads is writes that add up."""

    NONE = 0
    READS = 1
    WRITES = -1


def ragged(
    operand: Array,
    output: Array,
    slices: Slices,
    groups: Rows,
    axis_name: Hashable,
    overlap: Overlap,
) -> Array:
    if operand.size == 0 or output.size == 0:
        return output
    vectors = [jnp.asarray(vector).astype(np.int32) for vector in slices]
    tensors = with_shared_axes([operand, output, *vectors], axis_name)
    result: Array = ragged_p.bind(*tensors, groups=groups, axis_name=axis_name, overlap=overlap)
    return result


def _abstract_eval(operand: Any, output: Any, *vectors: Any, axis_name: Hashable, **_: Any) -> Any:
    return output.update(weak_type=False), effects_of(axis_name)


def _on_devices(
    write: kernels.Write,
    operand: Array,
    output: Array,
    *vectors: Array,
    groups: Rows,
    axis_name: Hashable,
    overlap: Overlap,
) -> Array:
    kernel = functools.partial(kernels.add_in_rounds, write) if overlap is Overlap.WRITES else write
    return kernel(operand, output, Slices(*vectors), groups, axis_name)


def _jvp(primals: Any, tangents: Any, **parameters: Any) -> Any:
    operand, output = map(ad.instantiate_zeros, tangents[:2])
    tangent = ragged(operand, output, Slices(*primals[2:]), **parameters)
    return ragged_p.bind(*primals, **parameters), tangent


def _transpose(
    cotangent: Any,
    operand: Any,
    output: Any,
    *vectors: Array,
    groups: Rows,
    axis_name: Hashable,
    overlap: Overlap,
) -> list[Any]:
    cotangent = ad.instantiate_zeros(cotangent)
    back = Slices(*vectors).reversed(lambda x: collective(x, AllToAll(groups, (0, 0)), axis_name))
    gradients: list[Any] = [None] * 6
    if ad.is_undefined_primal(operand):
        zeros = jnp.zeros(operand.aval.shape, cotangent.dtype)
        gradients[0] = ragged(cotangent, zeros, back, groups, axis_name, Overlap(-overlap.value))
    if ad.is_undefined_primal(output):
        gradients[1] = cotangent
        if overlap is not Overlap.WRITES:
            is_written = back.trace_rows(len(cotangent))[0]
            gradients[1] = by_row(is_written, jnp.zeros_like(cotangent), cotangent)
    return gradients


def _batch(axis_data: Any, values: Any, dimensions: Any, **parameters: Any) -> Any:
    is_ours = is_replica_axis(axis_data, parameters["axis_name"])
    if not is_ours and all(d is None for d in dimensions):
        return ragged_p.bind(*values, **parameters), None
    count, groups = axis_data.size, parameters["groups"]
    operand, output, *vectors = map(batch_first, values, dimensions, [count] * len(values))
    slices = Slices(*vectors)
    if is_ours:

        def exchange(operand: Array, output: Array, *vectors: Array) -> Any:
            if parameters["overlap"] is Overlap.WRITES:
                return kernels.add_stacked(operand, output, Slices(*vectors), groups)
            return Ragged(groups)(operand, output, *vectors)

        return explicit.by_compiler(exchange, axis_data, operand, output, *slices), 0

    # A foreign batch becomes more rows, and more slices for each member.
    def merged(vector: Array, rows: int) -> Array:
        shifted = vector + rows * jnp.arange(count, dtype=np.int32)[:, None]
        size = len(groups[0])
        return shifted.reshape(count, size, vector.shape[1] // size).swapaxes(0, 1).ravel()

    slices = Slices(*map(merged, slices, (operand.shape[1], 0, output.shape[1], 0)))
    tensors = (x.reshape(count * x.shape[1], *x.shape[2:]) for x in (operand, output))
    return ragged(next(tensors), next(tensors), slices, **parameters).reshape(output.shape), 0


def _lowering(write: kernels.Write) -> Any:
    return mlir.lower_fun(functools.partial(_on_devices, write), multiple_results=False)


def _lower_for_tpu(context: Any, *tensors: Any, **parameters: Any) -> Any:
    write = functools.partial(ragged_tpu.write, context.module_context.axis_context.mesh)
    return _lowering(write)(context, *tensors, **parameters)


ragged_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(ragged_p, _lowering(kernels.write_with_xla))
mlir.register_lowering(ragged_p, _lowering(kernels.write_in_chunks), platform="cpu")
mlir.register_lowering(ragged_p, _lower_for_tpu, platform="tpu")
ad.primitive_jvps[ragged_p] = _jvp
ad.primitive_transposes[ragged_p] = _transpose
batching.fancy_primitive_batchers[ragged_p] = _batch
