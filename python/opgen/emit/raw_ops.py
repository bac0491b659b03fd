"""`xlaops.raw_ops`: a typed, documented Python function per op."""

import textwrap
from collections.abc import Iterator, Sequence

from opgen.emit import prose
from opgen.model import Op, Parameter
from opgen.types import BOOL, DTYPE, DTYPES, INT, INTS, STRING, TENSOR, TENSORS, Simple, Type

WIDTH = 100
ANNOTATIONS: dict[Type, str] = {
    TENSOR: "_types.Tensor",
    TENSORS: "_types.Tensors",
    INT: "_types.Int",
    INTS: "_types.Ints",
    Simple.INT_ARRAY: "_types.IntArray",
    BOOL: "bool",
    Simple.FLOAT: "float",
    STRING: "str",
    DTYPE: "_types.DType",
    DTYPES: "_types.DTypes",
    Simple.FUNCTION: "_types.Function",
}


def emit(ops: Sequence[Op]) -> str:
    ops = prose.public(ops)
    names = "".join(f'    "{op.name}",\n' for op in ops)
    head = (
        f"# {prose.notice('specs/ops')}\n"
        '"""Every op under TensorFlow\'s name and keywords."""\n\n'
        "from xlaops import _run, _types\n\n"
        f"__all__ = [\n{names}]\n"
    )
    return "\n\n".join([head, *map(_function, ops)])


def _function(op: Op) -> str:
    if not op.outputs:
        result, runner = "None", "for_effect"
    elif len(op.outputs) == 1 and op.outputs[0].spec.type == TENSOR:
        result, runner = "_types.Array", "for_array"
    else:
        result, runner = "tuple[_types.Array, ...]", "for_arrays"
    passed = [f'"{op.name}"', *(parameter.name for parameter in op.parameters)]
    passed += ["axis_name=axis_name"] * _takes_axis(op)
    return "".join(
        [
            _bracketed(f"def {op.name}", list(_signature(op)), f" -> {result}:", indent=""),
            _docstring(op),
            _bracketed(f"{'return ' * bool(op.outputs)}_run.{runner}", passed, "", indent="    "),
        ]
    )


def _takes_axis(op: Op) -> bool:
    return op.collective or op.stablehlo == "replica_id"


def _bracketed(head: str, items: list[str], tail: str, indent: str) -> str:
    if len(line := f"{indent}{head}({', '.join(items)}){tail}") <= WIDTH:
        return f"{line}\n"
    listed = "".join(f"{indent}    {item},\n" for item in items)
    return f"{indent}{head}(\n{listed}{indent}){tail}\n"


def _signature(op: Op) -> Iterator[str]:
    """Any parameter with a default takes None, but only the trailing ones can be left out."""
    for index, parameter in enumerate(op.parameters):
        annotation = ANNOTATIONS.get(parameter.type, "_types.Message")
        trailing = all(later.default is not None for later in op.parameters[index:])
        if isinstance(parameter.default, int) and trailing:
            annotation += f" = {parameter.default}"
        elif parameter.default is not None:
            annotation += " | None = None" if trailing else " | None"
        yield f"{parameter.name}: {annotation}"
    if _takes_axis(op):
        yield from ("*", "axis_name: _types.AxisName | None = None")


def _docstring(op: Op) -> str:
    def entry(name: str, doc: str) -> str:
        return textwrap.fill(
            f"{name}: {doc}", WIDTH - 4, initial_indent=" " * 4, subsequent_indent=" " * 8
        )

    def argument(parameter: Parameter) -> str:
        return entry(parameter.name, prose.described(parameter))

    arguments = list(map(argument, op.parameters))
    if _takes_axis(op):
        arguments.append(entry("axis_name", "The axis of replicas. Default: that of `replicate`."))
    results = [entry(output.name, output.doc) for output in op.outputs]
    sections = [op.doc]
    sections += ["\n".join(["Args:", *arguments])] * bool(arguments)
    sections += ["\n".join(["Returns:", *results])] * bool(results)
    text = "\n\n".join(sections).replace("\\", "\\\\").replace('"', '\\"')
    return textwrap.indent(f'"""{text}\n"""\n', "    ")
