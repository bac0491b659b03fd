"""What the package must know of the specs at run time."""

from collections.abc import Iterable, Sequence

from opgen.emit import prose
from opgen.emit.python_text import bracketed, literal, module
from opgen.model import DType, Op, Trait
from opgen.types import Simple

OP_CLASS = """\
class Op(NamedTuple):
    parameters: list[str]
    #: Whether it has function attributes, which are traced anew in each call.
    has_functions: bool
""" + "".join(f"    {trait.value}: bool\n" for trait in Trait)


def emit_ops(ops: Sequence[Op]) -> str:
    def entry(op: Op) -> str:
        flags = {
            "has_functions": any(parameter.type is Simple.FUNCTION for parameter in op.parameters)
        }
        flags |= {trait.value: trait in op.traits for trait in Trait}
        names = [literal(parameter.name) for parameter in op.parameters]
        return "".join(
            [
                f"    {literal(op.name)}: Op(\n",
                bracketed("[", names, "],", indent=" " * 8),
                *(f"        {name}={value},\n" for name, value in flags.items()),
                "    ),\n",
            ]
        )

    table = "".join(map(entry, sorted(ops, key=lambda op: op.name)))
    blocks = "from typing import NamedTuple\n", OP_CLASS, f"OPS = {{\n{table}}}\n"
    return module("specs/ops", "Each op's parameters and traits.", *blocks)


def emit_exports(ops: Sequence[Op]) -> str:
    homes = {
        op.function.name: "_ops.functions"
        if op.function.parameters is None
        else "_ops.generated.functions"
        for op in prose.public(ops)
        if op.function and "." not in op.function.name
    }
    names = sorted(homes)
    imports = "".join(
        f"    from xlaops.{homes[name]} import {name}\n"
        for name in sorted(names, key=homes.__getitem__)
    )
    text = "\n".join(
        [
            "from typing import TYPE_CHECKING\n",
            f"if TYPE_CHECKING:\n{imports or '    pass'}",
            bracketed("__all__ = [", list(map(literal, names)), "]"),
            bracketed("HOMES = {", [f'"{name}": "{homes[name]}"' for name in names], "}"),
        ]
    )
    return module("specs/ops", "The functions that `xlaops` exports, and where each is.", text)


def emit_dtypes(dtypes: Iterable[DType]) -> str:
    names = [f'"{dtype.name}": "{dtype.xla}"' for dtype in dtypes]
    doc = "Every dtype, and its name in XLA's text."
    return module("specs/dtypes.yaml", doc, bracketed("XLA_NAMES = {", names, "}"))
