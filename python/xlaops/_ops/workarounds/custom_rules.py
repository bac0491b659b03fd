"""The rules of `custom_vjp` and `custom_jvp`, which JAX traces after `replicate` has returned."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend import linear_util
from jax.extend.core import jaxpr_as_fun

from xlaops._jaxpr import hijax
from xlaops._jaxpr.walk import rewritten

#: The parameters of their equations that give a jaxpr when they are called.
THUNKS = ("fwd_jaxpr_thunk", "jvp_jaxpr_fun")


def with_rules_among_replicas(jaxpr: Any, axis: tuple[Hashable, int], context: Any) -> Any:
    """`jaxpr`, whose rules will find `axis`, and the value that a user context has now."""
    return _Scope(functools.partial(context, context.value), axis).rewrite(jaxpr)


class _Scope:
    def __init__(self, restored: Callable[[], Any], axis: tuple[Hashable, int]) -> None:
        self.restored, self.axis = restored, axis

    def rewrite(self, value: Any) -> Any:
        return rewritten(value, self._edit)

    def _edit(self, equation: Any) -> Any:
        wrappers = {**dict.fromkeys(THUNKS, self._thunk), "bwd": self._backward}
        rules = {
            name: linear_util.wrap_init(
                functools.partial(wrappers[name], rule), debug_info=rule.debug_info
            )
            for name, rule in equation.params.items()
            if name in wrappers and isinstance(rule, linear_util.WrappedFun)
        }
        if rules:
            return equation.replace(params=equation.params | rules)
        return hijax.with_wrapped_rules(equation, self._restoring)

    def _restoring(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(rule)
        def run(*arguments: Any) -> Any:
            with self.restored():
                return rule(*arguments)

        return run

    def _trace(self, function: Callable[[], Any]) -> Any:
        """This is the one public way to name an axis without running along it."""
        with self.restored():
            return jax.make_jaxpr(function, axis_env=[self.axis])()

    def _thunk(self, rule: Any, *arguments: Any) -> Any:
        found = []
        self._trace(lambda: found.append(rule.call_wrapped(*arguments)))
        return self.rewrite(found[0])

    def _backward(self, rule: Any, *arguments: Any) -> Any:
        found: list[Any] = []

        def arrays() -> list[Any]:
            found.extend(jax.tree.flatten(rule.call_wrapped(*arguments)))
            return [leaf for leaf in found[0] if isinstance(leaf, jax.Array)]

        results = iter(jaxpr_as_fun(self.rewrite(self._trace(arrays)))())
        leaves, tree = found
        return tree.unflatten(next(results) if isinstance(x, jax.Array) else x for x in leaves)
