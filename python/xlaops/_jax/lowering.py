"""Where in its program an equation is, for a lowering rule. JAX tells the rule only part."""

import inspect
from typing import Any

from jax.interpreters import mlir


def enclosing_primitives() -> list[str]:
    """The names of the equations that are being lowered, innermost first."""
    contexts: list[Any] = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if "ctx" in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
            contexts.append(frame.f_locals.get("ctx"))
    rules = (each for each in contexts if isinstance(each, mlir.LoweringRuleContext))
    names = [each.primitive.name for each in rules if each.primitive]
    # Several frames share each equation.
    return [name for k, name in enumerate(names) if k == 0 or name != names[k - 1]]


def may_be_skipped() -> bool:
    """Whether the equation is in a conditional, or in a loop of unknown length."""
    names = enclosing_primitives()
    inside = names[: names.index("shard_map")] if "shard_map" in names else names
    # A scan is lowered as a loop.
    outer = [*inside[1:], None]
    return any(
        name == "cond" or (name == "while" and parent != "scan")
        for name, parent in zip(inside, outer, strict=False)
    )
