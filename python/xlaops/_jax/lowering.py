"""Tells a lowering rule which control flow surrounds its equation.

JAX does not pass that to the rule, so it is read from the frames of JAX's own lowering functions.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Primitive
from jax.interpreters import mlir

from xlaops._jaxpr import walk


def lower_for_cpu_alone(primitive: Primitive, rule: Callable[..., Any]) -> Callable[[], None]:
    """Registers an uncached `rule` for programs that are lowered for CPU and no other platform.

    `platform="cpu"` cannot be used: JAX fails to lower a program for several platforms if one of
    them has an uncached rule. Returns a function that restores the rule from before.
    """
    usual = mlir._lowerings[primitive]

    def either(context: Any, *operands: Any, **parameters: Any) -> Any:
        is_for_cpu = tuple(context.module_context.platforms) == ("cpu",)
        return (rule if is_for_cpu else usual.rule)(context, *operands, **parameters)

    mlir.register_lowering(primitive, either, cacheable=False)
    return lambda: mlir._lowerings.update({primitive: usual})


def _arguments(name: str) -> Iterator[Any]:
    """Yields the argument of that name from each calling frame that has one, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
            yield frame.f_locals.get(name)


def enclosing_primitives() -> list[str]:
    """Returns the primitives of the equations that are being lowered, innermost first."""
    contexts = (ctx for ctx in _arguments("ctx") if isinstance(ctx, mlir.LoweringRuleContext))
    names = [ctx.primitive.name for ctx in contexts if ctx.primitive]
    # One equation appears in several frames in a row.
    return [name for k, name in enumerate(names) if k == 0 or name != names[k - 1]]


def may_be_skipped() -> bool:
    """Whether the equation is in a conditional, or in a loop of unknown length.

    JAX lowers a jitted function once for all its calls, so it is enough that one call is.
    """
    names = enclosing_primitives()
    inside = names[: names.index("shard_map")] if "shard_map" in names else names
    # JAX lowers a scan as a `while`, but its length is known.
    outer = [*inside[1:], None]
    if any(
        name == "cond" or (name == "while" and parent != "scan")
        for name, parent in zip(inside, outer, strict=False)
    ):
        return True
    around = [jaxpr for jaxpr in _arguments("jaxpr") if isinstance(jaxpr, Jaxpr)]
    if not around:
        return False
    enclosing = {id(equation) for jaxpr in around for equation in jaxpr.eqns}
    everywhere = walk.with_context(around[-1], _Position(), _enter)
    return any(where.is_skippable and id(equation) in enclosing for equation, where in everywhere)


class _Position(NamedTuple):
    is_in_shard_map: bool = False
    #: Whether some devices of the `shard_map` may get here and others not.
    is_skippable: bool = False


def _enter(equation: JaxprEqn, outer: _Position) -> _Position:
    name = equation.primitive.name
    may_diverge = outer.is_in_shard_map and name in ("cond", "while")
    return _Position(
        outer.is_in_shard_map or name == "shard_map", outer.is_skippable or may_diverge
    )
