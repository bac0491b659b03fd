"""A derivative that does not exist, in some places."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._primitives.axes import batch_first

undefined_p = Primitive("xlaops_undefined")


@jax.custom_jvp
def without_derivative(x: Array, where: Array) -> Array:
    """`x`. A derivative that depends on `x[where]` is NaN, and no other is."""
    return x


@without_derivative.defjvp
def _jvp(primals: Any, tangents: Any) -> Any:
    x, where = primals
    return x, undefined_p.bind(tangents[0], jnp.broadcast_to(where, x.shape), is_forward=True)


def _apply(x: Array, where: Array, *, is_forward: bool) -> Array:
    # A product with NaN would also spoil the gradient of a loss that does not use these places.
    return jnp.where(where if is_forward else where & (x != 0), np.nan, x)


def _transpose(cotangent: Any, x: Any, where: Array, *, is_forward: bool) -> Any:
    return undefined_p.bind(ad.instantiate_zeros(cotangent), where, is_forward=not is_forward), None


def _batch(values: Any, dimensions: Any, **parameters: Any) -> Any:
    size = next(x.shape[d] for x, d in zip(values, dimensions, strict=True) if d is not None)
    return undefined_p.bind(*map(batch_first, values, dimensions, [size] * 2), **parameters), 0


undefined_p.def_impl(_apply)
undefined_p.def_abstract_eval(lambda x, where, **_: x)
mlir.register_lowering(undefined_p, mlir.lower_fun(_apply, multiple_results=False))
ad.defjvp(undefined_p, lambda t, x, where, **rest: undefined_p.bind(t, where, **rest), None)
ad.primitive_transposes[undefined_p] = _transpose
batching.primitive_batchers[undefined_p] = _batch
