"""vmap for XLA's ops that take a scalar `init_value`, which cannot differ along a batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xlaops._jax import explicit, scans

Op = Callable[[Any, Any], Any]


def with_any_init(op: Op, widen: Callable[[Op], Op] | None = None) -> Op:
    """`op(tensors, init_values)`, which vmap turns into a loop if the init values are batched.

    `widen` gives the op for tensors with one more leading dimension. The default is JAX's own rule.
    """
    wrapped = jax.custom_batching.custom_vmap(op)

    @wrapped.def_vmap
    def rule(size: int, is_batched: Sequence[Any], tensors: Any, init_values: Any) -> Any:
        def batch(value: Any, batched: bool) -> Any:
            return value if batched else jnp.broadcast_to(value, (size, *value.shape))

        tensors = jax.tree.map(batch, tensors, is_batched[0])
        if any(jax.tree.leaves(is_batched[1])):
            init_values = jax.tree.map(batch, init_values, is_batched[1])
            results = scans.map_rows(lambda pair: wrapped(*pair), (tensors, init_values))
        else:
            wider = widen(op) if widen else jax.vmap(op, in_axes=(0, None))
            results = with_any_init(wider, widen)(tensors, init_values)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


def with_gradient_of(
    op: Callable[..., Any], equivalent: Callable[..., Any], *, keeps_value: bool = False
) -> Callable[..., Any]:
    """`op`, differentiated as `equivalent` is. That gives the value too, unless `keeps_value`."""
    wrapped = jax.custom_jvp(op)

    def rule(primals: Any, tangents: Any) -> Any:
        def run(*arguments: Any) -> Any:
            specs = functools.partial(explicit.like_those_of, op, arguments)
            return explicit.by_rule_or_by_compiler(equivalent, arguments, specs)

        values, changes = jax.jvp(run, primals, tangents)
        return wrapped(*primals) if keeps_value else values, changes

    wrapped.defjvp(rule)
    return wrapped
