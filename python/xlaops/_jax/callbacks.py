"""Calls Python from a running program, with arrays of any size.

JAX's own callbacks first copy their arguments to a CPU device. A large copy needs a thread from the
pool that also runs the replicas, so replicas that all wait for such a copy deadlock. On CPU this
module hands XLA's buffers straight to the callback.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from xlaops._jax import scans

call_p = Primitive("xlaops_call_host")
call_p.multiple_results = True


def ask_host(question: Callable[..., bool], *arrays: Any) -> Array:
    """Calls `question` with NumPy arrays on each device, even if its answer is never used."""
    answer: Array = call_p.bind(*arrays, function=question, ordered=False)[0]
    return answer


def tell_host(listener: Callable[..., None], *arrays: Any) -> None:
    """Calls `listener` with NumPy arrays, in order with the program's other effects."""
    call_p.bind(*arrays, function=listener, ordered=True)


def _through_jax(*arrays: Any, function: Callable[..., Any], ordered: bool) -> list[Any]:
    def with_numpy(*arrays: Any) -> Any:
        answer = function(*map(np.asarray, arrays))
        return [] if ordered else [np.bool_(answer)]

    if ordered:
        return list(io_callback(with_numpy, [], *arrays, ordered=True))
    return list(io_callback(with_numpy, [jax.ShapeDtypeStruct((), bool)], *arrays))


def _abstract_eval(*avals: Any, **parameters: Any) -> Any:
    jaxpr = jax.make_jaxpr(functools.partial(_through_jax, **parameters))()
    # A debug callback's effect keeps an unused question from being removed, and every transform
    # accepts that effect.
    debugging = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))()
    return jaxpr.out_avals, set((jaxpr if parameters["ordered"] else debugging).effects)


def _lower_for_cpu(context: Any, *arrays: Any, function: Any, ordered: bool) -> Any:
    axes = context.module_context.axis_context
    if not getattr(axes, "manual_axes", None) and getattr(axes, "num_devices", 1) > 1:
        # In a partitioned program one device makes the call. Only JAX's callback can arrange that.
        return _lower(context, *arrays, function=function, ordered=ordered)

    def callback(*arrays: Any) -> tuple[Any, ...]:
        answer = function(*arrays)
        return () if ordered else (np.bool_(answer),)

    effects = list(context.tokens_in.effects())
    results, token, _ = mlir.emit_python_callback(
        context,
        callback,
        context.tokens_in.get(effects[0]) if ordered else None,
        list(arrays),
        context.avals_in,
        context.avals_out,
        has_side_effect=True,
        returns_token=ordered,
    )
    if ordered:
        context.set_tokens_out(type(context.tokens_in)({effects[0]: token}))
    return results


def _batch(values: Any, dimensions: Any, **parameters: Any) -> Any:
    pairs = list(zip(values, dimensions, strict=True))

    def call_once(mapped: list[Array]) -> Any:
        remaining = iter(mapped)
        return call_p.bind(*(x if d is None else next(remaining) for x, d in pairs), **parameters)

    if parameters["ordered"]:
        raise ValueError("Cannot `vmap` ordered IO callback.")
    batched = [jax.numpy.moveaxis(x, d, 0) for x, d in pairs if d is not None]
    return scans.map_rows(call_once, batched), [0]


_lower = mlir.lower_fun(_through_jax, multiple_results=True)
call_p.def_impl(_through_jax)
call_p.def_effectful_abstract_eval(_abstract_eval)
mlir.register_lowering(call_p, _lower, cacheable=False)
mlir.register_lowering(call_p, _lower_for_cpu, platform="cpu", cacheable=False)
batching.primitive_batchers[call_p] = _batch
