"""`xlaops.raw_ops` and the functions: a typed, documented Python function for each op."""

import textwrap
from collections.abc import Iterator, Sequence

from opgen.emit import prose
from opgen.emit.python_text import WIDTH, bracketed, literal, module
from opgen.model import FunctionParameter, Implied, Op
from opgen.types import BOOL, DTYPE, DTYPES, INT, INTS, STRING, TENSOR, TENSORS, Simple, Type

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
IMPORTS = "from xlaops._ops import run as _run\nfrom xlaops._ops import types as _types\n"


def emit_raw_ops(ops: Sequence[Op]) -> str:
    ops = prose.public(ops)
    names = bracketed("__all__ = [", [literal(op.name) for op in ops], "]")
    functions = (
        _function(
            op,
            op.name,
            [FunctionParameter(parameter.name, parameter) for parameter in op.parameters],
        )
        for op in ops
    )
    doc = "Every op under TensorFlow's name and keywords."
    return module("specs/ops", doc, f"{IMPORTS}\n{names}", *functions)


def emit_functions(ops: Sequence[Op]) -> str:
    functions = (
        _function(op, op.function.name, op.function.parameters)
        for op in prose.public(ops)
        if op.function and op.function.parameters is not None
    )
    return module("specs/ops", "The ops as functions with defaults.", IMPORTS, *functions)


def _function(op: Op, name: str, parameters: Sequence[FunctionParameter]) -> str:
    if not op.outputs:
        result, runner = "None", "_run.for_effect("
    elif len(op.outputs) == 1 and op.outputs[0].spec.type == TENSOR:
        result, runner = "_types.Array", "return _run.for_array("
    else:
        result, runner = "tuple[_types.Array, ...]", "return _run.for_arrays("
    names = {parameter.source.name: parameter.name for parameter in parameters}
    passed = [literal(op.name), *(names.get(parameter.name, "None") for parameter in op.parameters)]
    passed += ["axis_name=axis_name"] * op.takes_axis
    return "".join(
        [
            bracketed(f"def {name}(", list(_signature(op, parameters)), f") -> {result}:"),
            _docstring(op, parameters),
            bracketed(runner, passed, ")", indent="    "),
        ]
    )


def _signature(op: Op, parameters: Sequence[FunctionParameter]) -> Iterator[str]:
    """Any parameter with a default takes None, but only the trailing ones can be left out."""
    positional = [parameter for parameter in parameters if not parameter.is_keyword]
    for index, parameter in enumerate(positional):
        yield _parameter(parameter, all(p.source.default is not None for p in positional[index:]))
    keywords = [_parameter(parameter, True) for parameter in parameters if parameter.is_keyword]
    keywords += ["axis_name: _types.AxisName | None = None"] * op.takes_axis
    yield from ["*", *keywords] if keywords else []


def _parameter(parameter: FunctionParameter, can_be_left_out: bool) -> str:
    text = f"{parameter.name}: {ANNOTATIONS.get(parameter.source.type, '_types.Message')}"
    if (default := parameter.source.default) is None:
        return text
    if not can_be_left_out:
        return f"{text} | None"
    return (
        f"{text} | None = None" if isinstance(default, Implied) else f"{text} = {literal(default)}"
    )


def _docstring(op: Op, parameters: Sequence[FunctionParameter]) -> str:
    def entry(name: str, doc: str) -> str:
        return textwrap.fill(
            f"{name}: {doc}", WIDTH - 4, initial_indent=" " * 4, subsequent_indent=" " * 8
        )

    arguments = [
        entry(parameter.name, prose.described(parameter.source)) for parameter in parameters
    ]
    if op.takes_axis:
        arguments.append(entry("axis_name", "The axis of replicas. Default: that of `replicate`."))
    results = [entry(output.name, output.doc) for output in op.outputs]
    sections = [op.doc]
    for heading, entries in ("Args:", arguments), ("Returns:", results):
        if entries:
            sections.append("\n".join([heading, *entries]))
    text = "\n\n".join(sections)
    for parameter in parameters:
        text = text.replace(f"`{parameter.source.name}`", f"`{parameter.name}`")
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return textwrap.indent(f'"""{text}\n"""\n', "    ")
