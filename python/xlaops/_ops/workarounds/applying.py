"""Applies the table's workarounds where our ops and their gradients are lowered, and only there."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from jax import lax

from xlaops._jax import marks
from xlaops._jax.partitioning import is_partitioned
from xlaops._ops.workarounds.sites import Run, Site
from xlaops._ops.workarounds.table import WORKAROUNDS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def with_workarounds(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, whose equations stay JAX's own but are lowered with the workarounds."""

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with marks.marking():
            return function(*args, **kwargs)

    return run


def _choose(primitive: Any, context: Any, parameters: Any) -> Run | None:
    def plain(*tensors: Any) -> list[Any]:
        results = primitive.bind(*tensors, **parameters)
        return list(results) if primitive.multiple_results else [results]

    runs: dict[str, Any] = {}
    for platform in context.platforms or context.module_context.platforms:
        types = context.avals_in, context.avals_out
        site = Site(primitive, parameters, *types, platform, is_partitioned(context))
        runs[platform] = plain
        for workaround, primitives in WORKAROUNDS.items():
            if primitive in primitives:
                runs[platform] = workaround(site, runs[platform])
    if set(runs.values()) == {plain}:
        return None
    return functools.partial(lax.platform_dependent, **runs) if len(runs) > 1 else runs[platform]


for _primitive in set[Any]().union(*WORKAROUNDS.values()):
    marks.lower_marked(_primitive, functools.partial(_choose, _primitive))
