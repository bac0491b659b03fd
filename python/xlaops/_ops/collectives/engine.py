"""An exchange among replicas that share a device, which the copy engine may carry out.

Whether it does is decided when the program is lowered. Otherwise XLA gets its own form of it.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xlaops._jax.fusion import Origin
from xlaops._native import MAX_REPLICAS
from xlaops._ops import ffi
from xlaops._ops.types import Sizes

#: Below this the engine never wins, so JAX is given XLA's form at once.
MIN_BYTES = 64 << 10

Origins = tuple[Origin, ...]
exchange_p = Primitive("xlaops_stacked_exchange")


class Exchange(ABC):
    """Its arrays have one replica after another along their first dimension."""

    #: It is linear in this many of its first operands. The others are integers.
    linear_operands: ClassVar[int] = 1

    @abstractmethod
    def result_shape(self, *shapes: Sizes) -> Sizes: ...

    @abstractmethod
    def by_xla(self, *arrays: Array) -> Array: ...

    @abstractmethod
    def by_engine(self, origins: Origins, *arrays: Array) -> Array: ...

    @abstractmethod
    def engine_wins(self, types: Sequence[Any], origins: Origins, is_kept: bool) -> bool: ...

    @abstractmethod
    def repeated(self, count: int) -> "Exchange":
        """The same among each of `count` sets of replicas, one set after another."""

    def transposed(self) -> "Exchange | None":
        """The exchange that takes a cotangent back, if that is a copy too."""
        return None

    def __call__(
        self, *arrays: Array, origins: Origins | None = None, is_kept: bool = False
    ) -> Array:
        types = list(map(jax.typeof, arrays))
        shape = self.result_shape(*(aval.shape for aval in types))
        if not all(map(_is_plain, types)) or bytes_of(shape, types[0].dtype) < MIN_BYTES:
            return self.by_xla(*arrays)
        origins = origins or (Origin.FUSED,) * len(arrays)
        result: Array = exchange_p.bind(*arrays, exchange=self, origins=origins, is_kept=is_kept)
        return result


def bytes_of(shape: Sizes, dtype: Any) -> int:
    return int(math.prod(shape) * dtype.itemsize)


def _is_plain(aval: Any) -> bool:
    """Whether it is on no mesh, and has a known shape and elements of whole bytes."""
    return bool(
        aval.sharding.mesh.empty
        and jax.sharding.get_abstract_mesh().empty
        and all(isinstance(size, int) for size in aval.shape)
        and aval.dtype in ffi.DTYPES
    )


def _by_xla(*arrays: Array, exchange: Exchange, **_: Any) -> Array:
    return exchange.by_xla(*arrays)


def _abstract_eval(*types: Any, exchange: Exchange, **_: Any) -> Any:
    shape = exchange.result_shape(*(aval.shape for aval in types))
    return types[0].update(shape=shape, weak_type=False)


def _lower(context: Any, *values: Any, exchange: Exchange, origins: Origins, is_kept: bool) -> Any:
    run: Any = exchange.by_xla
    if exchange.engine_wins(context.avals_in, origins, is_kept) and ffi.may_call(context):
        run = functools.partial(exchange.by_engine, origins)
    return mlir.lower_fun(run, multiple_results=False)(context, *values)


def _jvp(primals: Any, tangents: Any, *, exchange: Exchange, **neighbours: Any) -> Any:
    count = exchange.linear_operands
    operands = *map(ad.instantiate_zeros, tangents[:count]), *primals[count:]
    return exchange(*primals, **neighbours), exchange(*operands, **neighbours)


def _transpose(cotangent: Any, *operands: Any, exchange: Exchange, **neighbours: Any) -> list[Any]:
    cotangent, count = ad.instantiate_zeros(cotangent), exchange.linear_operands
    if back := exchange.transposed():
        return [back(cotangent, **neighbours)]
    linear, integers = operands[:count], operands[count:]
    types = [x.aval if ad.is_undefined_primal(x) else x for x in linear]
    zeros = (jnp.zeros(aval.shape, aval.dtype) for aval in types)
    gradients = jax.vjp(lambda *x: exchange.by_xla(*x, *integers), *zeros)[1](cotangent)
    pairs = zip(linear, gradients, strict=True)
    return [g if ad.is_undefined_primal(x) else None for x, g in pairs] + [None] * len(integers)


def _batch(values: Any, dimensions: Any, *, exchange: Exchange, **neighbours: Any) -> Any:
    count, replicas = values[0].shape[:2]
    are_alike = set(dimensions) == {0} and all(_is_plain(jax.typeof(x)) for x in values)
    if not (are_alike and 0 < count * replicas <= MAX_REPLICAS):
        return jax.vmap(exchange.by_xla, tuple(dimensions))(*values), 0
    result = exchange.repeated(count)(*(lax.collapse(x, 0, 2) for x in values), **neighbours)
    return result.reshape(count, replicas, *result.shape[1:]), 0


exchange_p.def_impl(_by_xla)
exchange_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(exchange_p, _lower)
ad.primitive_jvps[exchange_p] = _jvp
ad.primitive_transposes[exchange_p] = _transpose
batching.primitive_batchers[exchange_p] = _batch
