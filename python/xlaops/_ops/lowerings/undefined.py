"""The derivative of a decomposition's vectors, where it does not exist."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._ops.collectives.axes import batch_first

undefined_p = Primitive("xlaops_undefined")
undefined_p.multiple_results = True


@jax.custom_jvp
def without_derivative(vectors: Array, values: Array, where: Array) -> tuple[Array, Array]:
    """The same. A derivative that depends on the columns at `where` is NaN, and no other is."""
    return vectors, values


@without_derivative.defjvp
def _rule(primals: Any, tangents: Any) -> Any:
    return primals[:2], tuple(undefined_p.bind(*tangents[:2], primals[2]))


def _spoiled(vectors: Array, values: Array, where: Array) -> list[Array]:
    return [jnp.where(where[..., None, :], np.nan, vectors), values]


def _transpose(cotangents: Any, vectors: Any, values: Any, where: Array) -> Any:
    """A product with NaN would also spoil the gradient of a loss that uses only other columns."""
    if isinstance(cotangents[0], ad.Zero):
        return None, cotangents[1], None
    vectors, values = map(ad.instantiate_zeros, cotangents)
    # A column that is scaled by a value of zero gets no cotangent, but its value does.
    beyond = [(0, 0)] * (values.ndim - 1) + [(0, where.shape[-1] - values.shape[-1])]
    is_used = (vectors != 0).any(-2) | jnp.pad(values != 0, beyond)
    return *_spoiled(vectors, values, where & is_used), None


def _jvp(primals: Any, tangents: Any) -> Any:
    moved = map(ad.instantiate_zeros, tangents[:2])
    return undefined_p.bind(*primals), undefined_p.bind(*moved, primals[2])


def _batch(values: Any, dimensions: Any) -> Any:
    size = next(x.shape[d] for x, d in zip(values, dimensions, strict=True) if d is not None)
    return undefined_p.bind(*map(batch_first, values, dimensions, [size] * 3)), (0, 0)


undefined_p.def_impl(_spoiled)
undefined_p.def_abstract_eval(lambda vectors, values, where: (vectors, values))
mlir.register_lowering(undefined_p, mlir.lower_fun(_spoiled, multiple_results=True))
ad.primitive_jvps[undefined_p] = _jvp
ad.primitive_transposes[undefined_p] = _transpose
batching.primitive_batchers[undefined_p] = _batch
