"""Where in its program an equation is, for a lowering rule. JAX tells the rule only part."""

import inspect
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr
from jax.interpreters import mlir

from xlaops._jaxpr import jaxprs


def lower_for_cpu_alone(primitive: Any, rule: Any) -> None:
    """Programs for CPU and no other platform get this rule, at each equation anew.

    JAX fails on a program for several platforms if an uncached rule is registered for one of them.
    """
    usual = mlir._lowerings[primitive].rule

    def either(context: Any, *operands: Any, **parameters: Any) -> Any:
        is_for_cpu = tuple(context.module_context.platforms) == ("cpu",)
        return (rule if is_for_cpu else usual)(context, *operands, **parameters)

    mlir.register_lowering(primitive, either, cacheable=False)


def _arguments(name: str) -> Iterator[Any]:
    """The arguments of that name in the stack, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
            yield frame.f_locals.get(name)


def enclosing_primitives() -> list[str]:
    """The names of the equations that are being lowered, innermost first."""
    rules = (each for each in _arguments("ctx") if isinstance(each, mlir.LoweringRuleContext))
    names = [each.primitive.name for each in rules if each.primitive]
    # Several frames share each equation.
    return [name for k, name in enumerate(names) if k == 0 or name != names[k - 1]]


def may_be_skipped() -> bool:
    """Whether the equation is in a conditional, or in a loop of unknown length.

    JAX lowers a function once for all its calls, so any of those counts.
    """
    names = enclosing_primitives()
    inside = names[: names.index("shard_map")] if "shard_map" in names else names
    # A scan is lowered as a loop.
    outer = [*inside[1:], None]
    if any(
        name == "cond" or (name == "while" and parent != "scan")
        for name, parent in zip(inside, outer, strict=False)
    ):
        return True
    around = [each for each in _arguments("jaxpr") if isinstance(each, Jaxpr)]
    return bool(around) and not _skippable(around[-1]).isdisjoint(map(id, around))


def _skippable(program: Any) -> set[int]:
    """The ids of the bodies that some devices of a `shard_map` may run and others not."""
    seen: set[tuple[int, bool, bool]] = set()

    def visit(jaxpr: Any, is_manual: bool, is_skippable: bool) -> None:
        if (key := (id(jaxpr), is_manual, is_skippable)) in seen:
            return
        seen.add(key)
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            chooses = is_manual and name in ("cond", "while")
            for body in jaxprs.bodies(equation.params):
                inner = jaxprs.opened(body)[0]
                visit(inner, is_manual or name == "shard_map", is_skippable or chooses)

    visit(program, False, False)
    return {body for body, _, is_skippable in seen if is_skippable}
