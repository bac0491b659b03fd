"""Lowering rules that are written in JAX, for operands that may be sharded along explicit axes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir


def lower_with(function: Callable[..., jax.Array]) -> Callable[..., Any]:
    """Returns a rule that lowers a primitive of one result as `function`.

    Much that `function` may call has no sharding rule in JAX, so it runs under `auto_axes`, and its
    result gets the sharding in the equation's type.
    """

    def rule(context: Any, *operands: Any, **parameters: Any) -> Any:
        run, sharding = functools.partial(function, **parameters), context.avals_out[0].sharding
        if not any(any(aval.sharding.spec) for aval in (*context.avals_in, *context.avals_out)):
            return mlir.lower_fun(run, multiple_results=False)(context, *operands)
        with jax.sharding.use_abstract_mesh(sharding.mesh):
            run = jax.sharding.auto_axes(
                run, axes=sharding.mesh.explicit_axes, out_sharding=sharding
            )
            return mlir.lower_fun(run, multiple_results=False)(context, *operands)

    return rule
