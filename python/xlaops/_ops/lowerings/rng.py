"""Random bits. `lax.rng_bit_generator` does not take Philox's whole state of 192 bits."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir
from jax.sharding import PartitionSpec

from xlaops._jax import scans
from xlaops._ops.lowerings.registry import lowers
from xlaops._ops.types import Sizes

ALGORITHMS = {1: "PHILOX", 2: "THREE_FRY", 3: "DEFAULT"}

bits_p = Primitive("xlaops_rng_bit_generator")
bits_p.multiple_results = True


@lowers("XlaRngBitGenerator")
def rng_bit_generator(
    algorithm: int, initial_state: Array, shape: Sizes, dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    if 0 in shape:
        return initial_state, lax.full(shape, 0, dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    state, bits = bits_p.bind(initial_state, algorithm=algorithm, shape=shape, dtype=unsigned)
    return state, lax.bitcast_convert_type(bits, dtype)


def _abstract_eval(state: Any, *, algorithm: int, shape: Sizes, dtype: np.dtype[Any]) -> Any:
    whole = state.update(sharding=state.sharding.update(spec=PartitionSpec()))
    return whole, whole.update(
        shape=shape, dtype=dtype, sharding=state.sharding.update(spec=PartitionSpec())
    )


def _lower(context: Any, state: Any, *, algorithm: int, **_: Any) -> Any:
    own, bits = state.type, context.avals_out[1]
    word = ir.IntegerType.get_unsigned(64)
    count = own.shape[0] * own.element_type.width // 64
    if is_halved := own.element_type != word:
        halves = ir.RankedTensorType.get([count, 2], own.element_type)
        words = ir.RankedTensorType.get([count], word)
        state = stablehlo.bitcast_convert(words, stablehlo.reshape(halves, state))
    output = ir.RankedTensorType.get(bits.shape, mlir.dtype_to_ir_type(bits.dtype))
    named = stablehlo.RngAlgorithmAttr.get(ALGORITHMS[algorithm])
    state, drawn = stablehlo.RngBitGeneratorOp(state.type, output, named, state).results
    if is_halved:
        state = stablehlo.reshape(own, stablehlo.bitcast_convert(halves, state))
    return state, drawn


def _batch(values: Any, dimensions: Any, **parameters: Any) -> Any:
    states = jax.numpy.moveaxis(values[0], dimensions[0], 0)
    return scans.map_rows(functools.partial(bits_p.bind, **parameters), states), (0, 0)


def _eagerly(state: Array, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(bits_p.bind, **parameters))(state)


bits_p.def_impl(_eagerly)
bits_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(bits_p, _lower)
batching.primitive_batchers[bits_p] = _batch
