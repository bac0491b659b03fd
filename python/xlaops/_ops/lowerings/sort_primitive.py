"""XLA's sort with any comparator, which `lax.sort` does not take."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir

from xlaops._ops.collectives.axes import batch_first, with_shared_axes
from xlaops._ops.workarounds.regions import always_stable

sort_p = Primitive("xlaops_sort")
sort_p.multiple_results = True


def sort_by(
    tensors: Sequence[Array], comparator: ClosedJaxpr, dimension: int, is_stable: bool
) -> Sequence[Array]:
    """Tensors beyond those that `comparator` takes are only carried along."""
    results: Sequence[Array] = sort_p.bind(
        *with_shared_axes(tensors), comparator=comparator, dimension=dimension, is_stable=is_stable
    )
    return results


def _eagerly(*tensors: Array, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(sort_p.bind, **parameters))(*tensors)


def _lower(
    context: Any, *tensors: Any, comparator: ClosedJaxpr, dimension: int, is_stable: bool
) -> Any:
    sort = stablehlo.SortOp(
        [tensor.type for tensor in tensors], tensors, dimension=dimension, is_stable=is_stable
    )
    scalars = [ir.RankedTensorType.get([], tensor.type.element_type) for tensor in tensors]
    block = sort.comparator.blocks.append(*(scalar for scalar in scalars for _ in "ab"))
    avals = comparator.in_avals
    inner = context.replace(
        primitive=None, avals_in=avals, avals_out=[jax.core.ShapedArray((), np.bool_)]
    )
    with ir.InsertionPoint(block):
        compare = mlir.lower_fun(jaxpr_as_fun(comparator), multiple_results=True)
        stablehlo.return_(list(compare(inner, *list(block.arguments)[: len(avals)])))
    return sort.results


def _batch(values: Any, dimensions: Any, *, dimension: int, **parameters: Any) -> Any:
    size = next(x.shape[d] for x, d in zip(values, dimensions, strict=True) if d is not None)
    tensors = list(map(batch_first, values, dimensions, [size] * len(values)))
    return sort_by(tensors, dimension=dimension + 1, **parameters), [0] * len(values)


sort_p.def_impl(_eagerly)
sort_p.def_abstract_eval(lambda *avals, **_: avals)
mlir.register_lowering(sort_p, _lower)
mlir.register_lowering(sort_p, always_stable(_lower), platform="cpu")
batching.primitive_batchers[sort_p] = _batch
