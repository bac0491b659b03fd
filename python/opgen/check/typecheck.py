"""From Python's syntax trees to the model's typed expressions."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from opgen.check import syntax
from opgen.check.signatures import BUILT_INS, KEYWORDS, result_type
from opgen.errors import Location, SpecError, unknown
from opgen.model import FALLIBLE, Apply, Comprehension, Constant, Expression, Loop, Variable
from opgen.types import INT, STRING, ListOf, Simple, TupleOf, Type, is_value

MAX_LITERAL = 2**63 - 1
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.USub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.In: "in",
}
NEGATIONS: dict[type[ast.AST], str] = {ast.NotEq: "==", ast.NotIn: "in"}


@dataclass(frozen=True)
class Scope:
    """The names that an expression at `location` can see."""

    names: Mapping[str, Constant | Variable]
    location: Location

    def parse(self, text: str, *wanted: Type) -> Expression:
        expression = self.typed(syntax.expression(text, self.location))
        if expression.type not in wanted:
            cause = f"`{syntax.one_line(text)}` must be {' or '.join(map(str, wanted))}"
            raise SpecError(self.location, f"{cause}, but is {expression.type}")
        return expression

    def typed(self, node: ast.expr, *, may_fail: bool = False) -> Expression:
        expression = self._convert(node)
        if isinstance(expression, Apply) and expression.function in FALLIBLE and not may_fail:
            raise self._error(node, "must be the whole value of a `let`, so that it runs once")
        return expression

    def enter(self, node: ast.comprehension) -> "tuple[Loop, Scope]":
        """A loop, and the scope of its body."""
        items = self.typed(node.iter)
        if node.ifs or node.is_async or not isinstance(items.type, ListOf):
            raise self._error(node.iter, "must be a list, with no `if`, to be looped over")
        item = items.type.item
        types = item.items if isinstance(item, TupleOf) else (item,)
        targets = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
        names = [syntax.name(ast.unparse(target), self.location) for target in targets]
        if len(names) != len(types) or len(set(names)) != len(names):
            raise self._error(node.target, f"must be {len(types)} different names, for {item}")
        variables = tuple(map(Variable, names, types))
        inner = {**self.names, **dict(zip(names, variables, strict=True))}
        return Loop(variables, items), replace(self, names=inner)

    def _error(self, node: ast.AST, complaint: str) -> SpecError:
        return SpecError(self.location, f"`{ast.unparse(node)}` {complaint}")

    def _apply(self, node: ast.expr, function: str, *operands: Expression) -> Expression:
        types = [operand.type for operand in operands]
        if (result := result_type(function, types)) is None:
            given = ", ".join(map(str, types))
            raise self._error(node, f"has the wrong types: `{function}` does not take ({given})")
        return Apply(function, operands, result, ast.unparse(node))

    def _convert(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int(value)) if type(value) is int and value <= MAX_LITERAL:
                return Constant(value, INT)
            case ast.Constant(value=str(text)) if text.isprintable():
                return Constant(text, STRING)
            case ast.Name(id=name):
                if name not in self.names:
                    raise unknown(self.location, "name", name, self.names)
                return self.names[name]
            case ast.Attribute(value=owner, attr=attribute):
                return self._apply(node, f".{attribute}", self.typed(owner))
            case ast.List(elts=items):
                return self._apply(node, "list", *map(self.typed, items))
            case ast.Subscript():
                return self._subscript(node)
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                return self._apply(node, "if", *map(self.typed, (test, then, otherwise)))
            case ast.UnaryOp(op=unary, operand=operand) if type(unary) in OPERATORS:
                return self._apply(node, OPERATORS[type(unary)], self.typed(operand))
            case ast.BinOp(left=left, op=binary, right=right) if type(binary) in OPERATORS:
                return self._apply(node, OPERATORS[type(binary)], *map(self.typed, (left, right)))
            case ast.BoolOp(op=joiner, values=parts):
                return self._join(node, OPERATORS[type(joiner)], list(map(self.typed, parts)))
            case ast.Compare():
                return self._compare(node)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(node, name)
            case ast.ListComp(elt=element_node, generators=[generator]):
                loop, inner = self.enter(generator)
                element = inner.typed(element_node)
                if is_value(element.type):
                    return Comprehension(element, loop, ListOf(element.type))
        raise self._error(node, "is not in the spec language")

    def _subscript(self, node: ast.Subscript) -> Expression:
        items = self.typed(node.value)
        match node.slice:
            case ast.Slice(lower=lower, upper=upper, step=None):
                start = self.typed(lower) if lower else Constant(0, INT)
                if upper is None:
                    return self._apply(node, "slice_from", items, start)
                return self._apply(node, "slice", items, start, self.typed(upper))
            case ast.Slice():
                raise self._error(node, "has a step, which no slice takes; `reversed` reverses")
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=count) as written) if count:
                return self._apply(node, "index_from_end", items, self.typed(written))
        return self._apply(node, "index", items, self.typed(node.slice))

    def _join(self, node: ast.expr, joiner: str, parts: list[Expression]) -> Expression:
        if len(parts) > syntax.MAX_EXPRESSION_DEPTH:
            raise self._error(node, f"has more than {syntax.MAX_EXPRESSION_DEPTH} parts")
        return reduce(lambda left, right: self._apply(node, joiner, left, right), parts)

    def _compare(self, node: ast.Compare) -> Expression:
        sides = [self.typed(side) for side in (node.left, *node.comparators)]
        links = []
        for operator, left, right in zip(map(type, node.ops), sides, sides[1:], strict=False):
            if not (function := OPERATORS.get(operator) or NEGATIONS.get(operator)):
                raise self._error(node, "is not in the spec language")
            link = self._apply(node, function, left, right)
            links.append(self._apply(node, "not", link) if operator in NEGATIONS else link)
        return self._join(node, "and", links)

    def _call(self, node: ast.Call, name: str) -> Expression:
        by_keyword = {keyword.arg: keyword.value for keyword in node.keywords}
        allowed = KEYWORDS.get(name, ())
        expected = allowed[max(len(allowed) - len(node.keywords), 0) :]
        if set(by_keyword) != set(expected) or len(by_keyword) != len(node.keywords):
            raise self._error(node, f"has keywords that {name} does not take")
        operands = list(map(self.typed, [*node.args, *(by_keyword[key] for key in expected)]))
        callee = self.names.get(name)
        if callee is not None and callee.type is Simple.FUNCTION:
            return self._apply(node, "call", callee, *operands)
        if name not in BUILT_INS:
            raise unknown(self.location, "function", name, BUILT_INS)
        return self._apply(node, name, *operands)
