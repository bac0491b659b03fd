"""A spec's expressions as Rust, over the types of `rust/core/src/values`."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from opgen.check.signatures import BUILT_INS
from opgen.model import Apply, Comprehension, Constant, Expression, Loop, Variable, free_names
from opgen.types import BOOL, DTYPE, FAMILIES, INT, ListOf, Message, Simple, Type

KEYWORDS = """
    abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    Self static struct super trait true try type typeof unsafe unsized use virtual where while yield
""".split()  # noqa: SIM905
IN_SCOPE = """
    arguments each Err is_in Items Known list list_of_results messages None Ok OP require results
    shared_dtype Some text Text wrong_kinds zip3 zip4
""".split()  # noqa: SIM905
RESERVED = {*KEYWORDS, *IN_SCOPE, *BUILT_INS} - {"len"}
COPIED: tuple[Type, ...] = (INT, BOOL, DTYPE, Simple.FAMILY)
METHODS = {
    "//": "floor_div",
    "<": "below",
    "<=": "at_most",
    ">": "above",
    ">=": "at_least",
    "and": "and",
    "or": "or",
    "==": "equals",
    "if": "choose",
    "index": "at",
    "index_from_end": "at_from_end",
    "slice": "slice",
    "slice_from": "slice_from",
    "len": "length",
    "call": "call",
    ".rank": "rank",
    ".rows": "rows",
    ".columns": "columns",
}
#: These take even a small value by reference, since they are generic.
BY_REFERENCE = ("==", "if", "first_known")
SUM, PRODUCT, PREFIX, ATOM = range(4)
LITERAL_WIDTH = 76


class Mode(Enum):
    TEMPORARY = auto()
    PLACE = auto()
    REFERENCE = auto()


@dataclass(frozen=True)
class Code:
    text: str
    type: Type
    mode: Mode = Mode.TEMPORARY
    precedence: int = ATOM

    def binding(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def borrowed(self) -> str:
        return self.text if self.mode is Mode.REFERENCE else f"&{self.binding(PREFIX)}"

    def owned(self) -> str:
        free = self.mode is Mode.TEMPORARY or self.type in COPIED
        return self.text if free else f"{self.text}.clone()"

    def argument(self) -> str:
        return self.text if self.type in COPIED else self.borrowed()


def identifier(name: str) -> str:
    return f"{name}_" if name in RESERVED else name


def string(text: str) -> str:
    """A literal, wrapped here because rustfmt leaves strings as they are."""
    escaped = "".join(map(_escape, text))
    lines = textwrap.wrap(
        escaped,
        LITERAL_WIDTH,
        drop_whitespace=False,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for index in range(1, len(lines)):
        # Rust skips the spaces that start a continued line.
        bare = lines[index].lstrip(" ")
        lines[index - 1] += lines[index].removesuffix(bare)
        lines[index] = bare
    return '"' + "\\\n             ".join(filter(None, lines)) + '"'


def _escape(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if " " <= character <= "~" else f"\\u{{{ord(character):x}}}"


def dtype_set(names: Sequence[str]) -> str:
    sets = [f"DTypeSet::{name.upper()}" for name in names if name in FAMILIES]
    if dtypes := [_dtype(name) for name in names if name not in FAMILIES]:
        sets.append(f"DTypeSet::of(&[{', '.join(dtypes)}])")
    return sets[0] + "".join(f".union({other})" for other in sets[1:])


def camel_case(name: str) -> str:
    return "".join(part.capitalize() for part in name.split("_"))


def _dtype(name: str) -> str:
    return f"DType::{camel_case(name)}"


@dataclass(frozen=True)
class Writer:
    #: The variables that hold a reference and not the value.
    references: frozenset[str]

    def inside(self, loop: Loop, used: Iterable[str]) -> "tuple[str, Writer]":
        """The pattern for a loop's variables, and the writer of its body."""
        names, used = [variable.name for variable in loop.variables], set(used)
        parts = [identifier(name) if name in used else "_" for name in names]
        pattern = parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
        return pattern, Writer(self.references - set(names))

    def write(self, expression: Expression) -> Code:
        match expression:
            case Constant(value, type_):
                return Code(_constant(value, type_), type_)
            case Variable(name, type_):
                mode = Mode.REFERENCE if name in self.references else Mode.PLACE
                return Code(identifier(name), type_, mode)
            case Comprehension(element, loop, type_):
                pattern, inner = self.inside(loop, free_names(element))
                body, items = inner.write(element).owned(), self.write(loop.items).binding(ATOM)
                return Code(f"{items}.map(|{pattern}| {body})", type_)
            case Apply("-", (Constant(int(value)),)):
                return Code(f"Known({-value})", INT)
            case Apply(function, operands, type_):
                return _apply(function, [self.write(operand) for operand in operands], type_)

    def message(self, parts: Sequence[str | Expression]) -> str:
        if all(isinstance(part, str) for part in parts):
            return f"{string(''.join(map(str, parts)))}.into()"
        template, holes = "", []
        for part in parts:
            if isinstance(part, str):
                template += part.replace("{", "{{").replace("}", "}}")
            elif isinstance(part, Variable):
                template += f"{{{identifier(part.name)}}}"
            else:
                template += "{}"
                holes.append(self.write(part).text)
        return f"format!({', '.join([string(template), *holes])})"


def _constant(value: int | str, type_: Type) -> str:
    if isinstance(value, int):
        return f"Known({value}{'i64' if value >= 2**31 else ''})"
    if type_ is Simple.FAMILY:
        return dtype_set([value])
    return f"Known({_dtype(value)})" if type_ is DTYPE else f"text({string(value)})"


def _apply(function: str, operands: list[Code], type_: Type) -> Code:
    def passed(codes: list[Code]) -> str:
        by_reference = function in BY_REFERENCE
        return ", ".join(code.borrowed() if by_reference else code.argument() for code in codes)

    match function, operands:
        case "list", []:
            return Code("List::<Int>::empty()", type_)
        case "list", items:
            return Code(f"list([{', '.join(item.owned() for item in items)}])", type_)
        case "not" | "-", [operand]:
            sign = "!" if function == "not" else "-"
            return Code(sign + operand.binding(ATOM), type_, precedence=PREFIX)
        case "+", [left, right] if isinstance(type_, ListOf):
            return Code(f"{left.binding(ATOM)}.concat({right.borrowed()})", type_)
        case "+" | "-" | "*" | "%", [left, right]:
            level = SUM if function in "+-" else PRODUCT
            text = f"{left.binding(level)} {function} {right.binding(level + 1)}"
            return Code(text, type_, precedence=level)
        case "in", [wanted, among] if among.type is not Simple.FAMILY:
            return Code(f"{among.binding(ATOM)}.contains({wanted.borrowed()})", type_)
        case _, [owner] if isinstance(owner.type, Message):
            mode = Mode.PLACE if type_ is INT else Mode.REFERENCE
            return Code(f"{owner.text}.{identifier(function[1:])}", type_, mode)
        case ".shape" | ".dtype" | ".values", [owner]:
            return Code(owner.binding(ATOM) + function, type_, Mode.PLACE)
        case _, [owner, *others] if function in METHODS:
            return Code(f"{owner.binding(ATOM)}.{METHODS[function]}({passed(others)})", type_)
    if function == "zip" and len(operands) > 2:
        function += str(len(operands))
    return Code(f"{'is_in' if function == 'in' else function}({passed(operands)})", type_)
