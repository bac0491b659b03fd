"""Lowering rules, written in JAX, for operands that may be sharded by type."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import mlir


def lower_with(function: Callable[..., jax.Array]) -> Callable[..., Any]:
    """The rule for a primitive with one result, whose own type says how it is sharded.

    JAX has no rule for the sharding of much that `function` may call, so the compiler finds it.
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
