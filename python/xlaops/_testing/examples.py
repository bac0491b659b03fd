"""Checks the offsets of each example of a `vmap`.

JAX makes one exchange of them all, in which a slice that leaves its own example's rows is valid.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from xlaops._jax.lowering import lower_for_cpu_alone
from xlaops._ops.collectives.ragged_kernels import Slices
from xlaops._testing import exchange

#: Gives its four vectors back, on CPU after checking them. `dimensions` has each vector's batch
#: dimension, or None, for each `vmap` from the outermost in.
guard_p: Any = Primitive("xlaops_check_examples")
guard_p.multiple_results = True
guard_p.bind = functools.partial(exchange.bind_with_origin, guard_p.bind)


def batch_exchange(
    rule: Callable[..., Any], axis: Any, operands: Any, dimensions: Any, **parameters: Any
) -> Any:
    if (
        any(dimension is not None for dimension in dimensions)
        and axis.name not in parameters["axis_name"]
    ):
        arrays = zip(operands[:2], dimensions[:2], strict=True)
        rows = tuple(x.shape[1 if dimension == 0 else 0] for x, dimension in arrays)
        layers = (tuple(dimensions[2:]),)
        vectors = guard_p.bind(*operands[2:], rows=rows, dimensions=layers, **parameters)
        operands = (*operands[:2], *vectors)
    return rule(axis, operands, dimensions, **parameters)


def _batch(vectors: Any, outer: Any, *, dimensions: Any, **parameters: Any) -> Any:
    return guard_p.bind(*vectors, dimensions=(tuple(outer), *dimensions), **parameters), outer


def _lower(context: Any, *vectors: Any, rows: Any, dimensions: Any, **parameters: Any) -> Any:
    lowered = exchange.Exchange.at(context, parameters)

    def check(*vectors: Array) -> Array:
        return lowered.is_valid(Slices(*vectors), rows, is_counted=False)

    for layer in reversed(dimensions):
        if any(dimension is not None for dimension in layer):
            check = jax.vmap(check, layer)

    def guarded(*vectors: Array) -> Slices:
        return exchange.awaiting(check(*vectors).all(), Slices(*vectors))

    return mlir.lower_fun(guarded)(context, *vectors)


guard_p.def_abstract_eval(lambda *vectors, **parameters: vectors)
mlir.register_lowering(guard_p, lambda context, *vectors, **parameters: vectors)
lower_for_cpu_alone(guard_p, _lower)
batching.primitive_batchers[guard_p] = _batch
