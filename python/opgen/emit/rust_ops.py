"""One Rust module per op: its parameters, its checks and its movement."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from opgen.emit import prose
from opgen.emit.rust_expressions import (
    COPIED,
    KEYWORDS,
    Mode,
    Writer,
    camel_case,
    dtype_set,
    identifier,
    string,
)
from opgen.model import FALLIBLE, Apply, Check, Expression, Implied, Let, Op, Parameter, free_names
from opgen.types import (
    BOOL,
    DTYPE,
    DTYPES,
    INT,
    INTS,
    STRING,
    TENSOR,
    TENSORS,
    Message,
    Simple,
    Type,
)

KINDS: dict[Type, str] = {
    TENSOR: "Tensor",
    TENSORS: "Tensors",
    INT: "Int",
    INTS: "Ints",
    Simple.INT_ARRAY: "IntArray",
    BOOL: "Bool",
    Simple.FLOAT: "Float",
    STRING: "Text",
    DTYPE: "DType",
    DTYPES: "DTypes",
    Simple.FUNCTION: "Function",
}


def module_name(op: Op) -> str:
    stem = PurePosixPath(op.location.file).stem
    return f"{stem}_" if stem in (*KEYWORDS, "dtypes", "messages") else stem


def static_name(message: Message) -> str:
    return re.sub("(?<=.)([A-Z])", r"_\1", message.name).upper()


def emit_index(ops: Sequence[Op]) -> str:
    ops = sorted(ops, key=lambda op: op.name)
    modules = "\n".join(f"mod {module_name(op)};" for op in ops)
    arms = "\n".join(f'"{op.name}" => &{module_name(op)}::OP,' for op in ops)
    return f"""// {prose.notice("specs/ops")}

        // Dtype variables keep the names that they have in the specs.
        #![allow(non_snake_case)]

        pub mod dtypes;
        pub mod messages;
        {modules}

        use crate::op::Op;

        pub static OPS: &[&Op] = &[{", ".join(f"&{module_name(op)}::OP" for op in ops)}];

        pub fn find_op(name: &str) -> Option<&'static Op> {{
            Some(match name {{ {arms} _ => return None, }})
        }}
    """


def emit_op(op: Op) -> str:
    parameters = ", ".join(_parameter(parameter, op) for parameter in op.parameters)
    return f"""// {prose.notice(op.location.file)}

        use crate::prelude::*;

        pub(super) static OP: Op = Op {{
            name: "{op.name}",
            parameters: &[{parameters}],
            public: {str(op.public).lower()},
            check,
            movement: {"Some(movement)" if op.movement else "None"},
        }};

        {_check_function(op)}

        {_movement_function(op)}
    """


def _parameter(parameter: Parameter, op: Op) -> str:
    names = [other.name for other in op.parameters]
    partner = f"Some({names.index(parameter.partner)})" if parameter.partner else "None"
    if isinstance(parameter.type, Message):
        schema = f"&messages::{static_name(parameter.type)}"
        kind = f"Message {{ schema: {schema}, indices: {partner} }}"
    elif parameter.type == TENSOR:
        variable = f'Some("{parameter.dtypes}")' if parameter.dtypes in op.dtypes else "None"
        kind = f"Tensor {{ variable: {variable}, like: {partner} }}"
    elif parameter.type == TENSORS:
        kind = f"Tensors {{ like: {partner} }}"
    elif parameter.type == INT:
        pairs = ", ".join(f'("{name}", {value})' for name, value in parameter.names)
        kind = f"Int {{ names: &[{pairs}] }}"
    else:
        kind = KINDS[parameter.type]
    default = "None" if parameter.default is None else f"Some(Fallback::{_fallback(parameter)})"
    fields = f'name: "{parameter.name}", kind: Kind::{kind}, default: {default}'
    return f"Parameter {{ {fields}, is_attr: {str(parameter.is_attr).lower()} }}"


def _fallback(parameter: Parameter) -> str:
    match parameter.default:
        case Implied() as implied:
            return camel_case(implied.value)
        case str(text):
            is_dtype = parameter.type is DTYPE
            return f"DType(DType::{camel_case(text)})" if is_dtype else f"Text({string(text)})"
        case value:
            return f"{KINDS[parameter.type]}({str(value).lower()})"


def _is_fallible(let: Let) -> bool:
    return isinstance(let.value, Apply) and let.value.function in FALLIBLE


def _names_in(check: Check) -> set[str]:
    return set().union(*map(free_names, check.expressions()))


class _Body:
    """The statements of one function. Shared rules name values that some ops never use."""

    def __init__(self, op: Op, steps: Sequence[Let | Check], ends: Sequence[Expression]) -> None:
        self.op = op
        self.used: set[str] = set().union(*map(free_names, ends))
        self.steps: list[Let | Check] = []
        for step in reversed(steps):
            if isinstance(step, Let):
                if step.name not in self.used and not (
                    _is_fallible(step) and steps is op.constraints
                ):
                    continue
                self.used |= free_names(step.value)
            elif step.loop:
                bound = {variable.name for variable in step.loop.variables}
                self.used |= free_names(step.loop.items) | (_names_in(step) - bound)
            else:
                self.used |= _names_in(step)
            self.steps.insert(0, step)
        borrowed = (p for p in op.parameters if p.type not in COPIED)
        self.writer = Writer(frozenset(parameter.name for parameter in borrowed))

    def lines(self) -> Iterator[str]:
        yield from self._arguments()
        yield from self._dtypes()
        for step in self.steps:
            yield self._let(step) if isinstance(step, Let) else self._check(step)

    def _arguments(self) -> Iterator[str]:
        patterns, views = [], []
        for parameter in self.op.parameters:
            name, type_ = identifier(parameter.name), parameter.type
            kind = "Message" if isinstance(type_, Message) else KINDS[type_]
            if parameter.name not in self.used and type_ != TENSOR:
                patterns.append(f"Argument::{kind}(_)")
                continue
            patterns.append(f"Argument::{kind}({'' if type_ in COPIED else 'ref '}{name})")
            if isinstance(type_, Message):
                views.append(f"let {name} = messages::{type_.name}::of({name})?;")
            elif type_ == TENSORS:
                views.append(f"let {name} = {name}.as_ref();")
        yield f"let [{', '.join(patterns)}] = *arguments else {{ return Err(wrong_kinds()) }};"
        yield from views

    def _dtypes(self) -> Iterator[str]:
        sharing: dict[str, list[Parameter]] = {}
        for parameter in self.op.parameters:
            if parameter.dtypes:
                shared = parameter.dtypes in self.op.dtypes
                key = parameter.dtypes if shared else f".{parameter.name}"
                sharing.setdefault(key, []).append(parameter)
        for key, tensors in sharing.items():
            allowed = self.op.dtypes.get(key) or (str(tensors[0].dtypes),)
            pairs = ", ".join(f'("{tensor.name}", {identifier(tensor.name)})' for tensor in tensors)
            call = (
                f"shared_dtype(&[{pairs}], {dtype_set(allowed)}, {string(prose.any_of(allowed))})"
            )
            yield f"let {identifier(key)} = {call}?;" if key in self.used else f"{call}?;"

    def _let(self, let: Let) -> str:
        code = self.writer.write(let.value)
        value = f"{code.text}?" if _is_fallible(let) else code.text
        if let.name not in self.used:
            return f"{value};"
        if code.mode is not Mode.TEMPORARY and code.type not in COPIED:
            self.writer = Writer(self.writer.references | {let.name})
            value = code.borrowed()
        return f"let {identifier(let.name)} = {value};"

    def _check(self, check: Check) -> str:
        pattern, writer = "", self.writer
        if check.loop:
            pattern, writer = writer.inside(check.loop, _names_in(check))
        condition, message = writer.write(check.condition).text, writer.message(check.error)
        code = f'require("{check.id}", {condition}, || {message})?;'
        if check.loop:
            items = self.writer.write(check.loop.items).borrowed()
            code = f'for {pattern} in each("{check.id}", {items})? {{ {code} }}'
        return f"\n// {check.location}\n{code}\n"

    def source(self) -> str:
        return "\n".join(self.lines())


def _check_function(op: Op) -> str:
    body = _Body(op, op.constraints, [output.spec for output in op.outputs])
    statements = body.source()
    results = [body.writer.write(output.spec) for output in op.outputs]
    if results and results[0].type == TENSORS:
        ending = f"list_of_results({results[0].borrowed()})"
    else:
        ending = f"results([{', '.join(result.owned() for result in results)}])"
    cited = f"// {op.outputs[0].location}\n" if op.outputs else ""
    replicas = "num_replicas" if "num_replicas" in body.used else "_"
    return f"""fn check(arguments: &[Argument], {replicas}: Int) -> Result<Tensors> {{
        {statements}\n\n{cited}{ending}
    }}"""


def _movement_function(op: Op) -> str:
    if not (movement := op.movement):
        return ""
    lets = [step for step in op.constraints if isinstance(step, Let)]
    body = _Body(op, lets, [movement.groups, movement.concat, *filter(None, [movement.split])])
    statements = body.source()
    write = body.writer.write
    replicas = "num_replicas" if "num_replicas" in body.used else "_"
    return f"""fn movement(arguments: &[Argument], {replicas}: Int) -> Result<Movement> {{
        {statements}

        // {movement.location}
        Ok(Movement {{
            groups: {write(movement.groups).owned()},
            split: {f"Some({write(movement.split).text})" if movement.split else "None"},
            concat: {write(movement.concat).text},
        }})
    }}"""
