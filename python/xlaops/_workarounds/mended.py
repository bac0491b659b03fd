"""Defers the choice of a workaround until a program is lowered.

Only then are the platform, the partitioning and the sizes under `vmap` known. One primitive stands
in for each of JAX's that has a fault. Its rules are JAX's own, with their results mended in turn,
so a gradient is as safe as its value. Where no workaround applies it lowers to what it stands for.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.core.primitives import copy_p
from jax.interpreters import ad, batching, mlir

from xlaops._jax.partitioning import is_partitioned
from xlaops._jax.rewriting import rewritten
from xlaops._workarounds.workarounds import WATCHED, WORKAROUNDS, Site

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
MAX_PROGRAMS = 1024

mended_p = Primitive("xlaops_mended")
mended_p.multiple_results = True


def mended(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with the workarounds for each of JAX's primitives in it."""

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        results = jaxpr_as_fun(rewritten(jaxpr, _stand_in))()
        result: Result = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return result

    return run


def marked(x: Any) -> Any:
    """`x`, with the workarounds that concern a result."""
    return mended_p.bind(x, original=copy_p)[0]


def _stand_in(equation: Any) -> Any:
    if equation.primitive.name not in WATCHED:
        return equation
    parameters = {**equation.params, "original": equation.primitive}
    return equation.replace(primitive=mended_p, params=parameters)


def _plain(*tensors: Any, original: Primitive, **parameters: Any) -> list[Any]:
    results = original.bind(*tensors, **parameters)
    return list(results) if original.multiple_results else [results]


def _of_some(places: Sequence[int], tensors: Sequence[Any], parameters: Any) -> Any:
    """The original, as a function of the tensors at `places` alone."""

    def function(*values: Any) -> list[Any]:
        given = dict(zip(places, values, strict=True))
        return _plain(*(given.get(at, x) for at, x in enumerate(tensors)), **parameters)

    return function


def _abstract_eval(*avals: Any, original: Primitive, **parameters: Any) -> Any:
    results, _ = original.abstract_eval(*avals, **parameters)
    return results if original.multiple_results else [results]


def _jvp(primals: Any, tangents: Any, **parameters: Any) -> Any:
    places = [at for at, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    points, steps = ([each[at] for at in places] for each in (primals, tangents))
    return mended(jax.jvp)(_of_some(places, primals, parameters), points, steps)


def _transpose(cotangents: Any, *tensors: Any, original: Primitive, **parameters: Any) -> Any:
    places = [at for at, x in enumerate(tensors) if ad.is_undefined_primal(x)]
    linear = _of_some(places, tensors, {**parameters, "original": original})
    transposed = jax.linear_transpose(linear, *(_like(tensors[at].aval) for at in places))
    results = mended(transposed)(list(map(ad.instantiate_zeros, cotangents)))
    return list(map(dict(zip(places, results, strict=True)).get, range(len(tensors))))


def _like(aval: Any) -> jax.ShapeDtypeStruct:
    placement = {"sharding": aval.sharding, "manual_axis_type": aval.manual_axis_type}
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, **placement)


def _batch(tensors: Any, dimensions: Any, /, **parameters: Any) -> Any:
    results = mended(jax.vmap(functools.partial(_plain, **parameters), tuple(dimensions)))(*tensors)
    return results, [0] * len(results)


@functools.lru_cache(MAX_PROGRAMS)
def _program(**parameters: Any) -> Any:
    return jax.jit(lambda *tensors: mended_p.bind(*tensors, **parameters))


def _eagerly(*tensors: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _program(**parameters)(*tensors)


def _lower(platform: str | None, context: Any, *values: Any, **parameters: Any) -> Any:
    name, types = parameters["original"].name, (context.avals_in, context.avals_out)
    site = Site(name, parameters, *types, platform, is_partitioned(context))
    run: Callable[..., Any] = functools.partial(_plain, **parameters)
    for workaround in WORKAROUNDS:
        run = workaround(site, run)
    return mlir.lower_fun(run, multiple_results=True)(context, *values)


mended_p.def_impl(_eagerly)
mended_p.def_abstract_eval(_abstract_eval)
ad.primitive_jvps[mended_p] = _jvp
ad.primitive_transposes[mended_p] = _transpose
batching.primitive_batchers[mended_p] = _batch
for _platform in (None, "cpu", "tpu"):
    mlir.register_lowering(mended_p, functools.partial(_lower, _platform), platform=_platform)
