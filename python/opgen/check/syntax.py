"""The text of a spec's names, expressions and messages, as Python syntax trees."""

import ast
import keyword
import re
import warnings
from collections.abc import Iterator

from opgen.errors import Location, SpecError

MAX_EXPRESSION_CHARS = 2000
MAX_EXPRESSION_DEPTH = 32
# Emitters add a trailing underscore to a name that their language reserves.
NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_]{0,62}[A-Za-z0-9])?")
TEMPLATE_PART = re.compile(r"""\{\{|\}\}|\{((?:[^{}"']|"[^"]*"|'[^']*')*)\}|[^{}]+|.""")


def name(text: str, location: Location) -> str:
    if not NAME.fullmatch(text):
        rule = "up to 64 letters, digits and inner underscores, starting with a letter"
        raise SpecError(location, f"{text!r} is not a name: {rule}")
    if keyword.iskeyword(text):
        raise SpecError(location, f"{text!r} is a Python keyword, so it cannot be a name")
    return text


def one_line(text: str) -> str:
    return " ".join(text.split())


def expression(text: str, location: Location) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARS:
        raise SpecError(location, f"an expression is past {MAX_EXPRESSION_CHARS} characters")
    too_deep = SpecError(location, f"an expression nests past {MAX_EXPRESSION_DEPTH} levels")
    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(f"({text}\n)", mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise SpecError(location, f"cannot parse `{one_line(text)}`: {cause}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_EXPRESSION_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


def loop(text: str, location: Location) -> ast.comprehension:
    match expression(f"[0 for {text}\n]", location):
        case ast.ListComp(generators=[generator]):
            return generator
    raise SpecError(location, f"`for` must read `names in list`, got `{one_line(text)}`")


def template(text: str, location: Location) -> Iterator[str | ast.expr]:
    for part in TEMPLATE_PART.finditer(one_line(text)):
        if part[1] is not None:
            yield expression(part[1], location)
        elif part[0] in ("{", "}"):
            raise SpecError(location, f"a lone {part[0]} in an error; write {part[0] * 2} for one")
        else:
            yield part[0][0] if part[0] in ("{{", "}}") else part[0]
