"""Reads a folder of specs into the model, or says which line is wrong."""

import doctest
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opgen.check import syntax
from opgen.check.guards import check_guards
from opgen.check.typecheck import Scope
from opgen.errors import Location, SpecError, unknown
from opgen.load import document
from opgen.load.document import Node
from opgen.load.dtypes import load_dtypes
from opgen.load.first_format import implied_traits
from opgen.load.functions import load_function
from opgen.load.messages import load_messages
from opgen.load.parameters import load_dtype_set, load_parameter
from opgen.model import (
    Check,
    Constant,
    Expression,
    Function,
    Let,
    Movement,
    Op,
    Output,
    Parameter,
    Specs,
    Trait,
    Variable,
    Vocabulary,
)
from opgen.types import (
    BOOL,
    DTYPE,
    FAMILIES,
    INT,
    INTS,
    TENSOR,
    TENSORS,
    ListOf,
    Simple,
    is_value,
)

# Each is the required keys, then the optional ones.
OP_KEYS = (
    ("op", "doc"),
    (
        *("function", "stablehlo", "public", "traits", "dtypes", "inputs", "attrs"),
        *("constraints", "outputs", "movement", "example"),
    ),
)
RULE_KEYS = (("doc", "constraints"), ())
CHECK_KEYS = (("id", "require", "error"), ("for",))
OUTPUT_KEYS = (("spec", "doc"), ())
MOVEMENT_KEYS = (("from", "groups", "concat"), ("split",))
MAX_USE_DEPTH = 16
OWN_SPECS = Path(__file__).parents[3] / "specs"


def _files(folder: Path, kind: str) -> Iterator[tuple[str, Node]]:
    for path in sorted((folder / kind).glob("[!.]*.y*ml")):
        # Its name goes into comments, and is that of a Rust module.
        if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?\.yaml", path.name):
            cause = "a spec's file name must be like some_op.yaml"
            raise SpecError(Location(f"specs/{kind}/{path.name!a}", 1), cause)
        yield path.stem, document.read(path, f"specs/{kind}/{path.name}")


def load_rules(folder: Path) -> dict[str, Node]:
    return {name: root.fields(*RULE_KEYS)["constraints"] for name, root in _files(folder, "rules")}


def load_vocabulary(folder: Path) -> Vocabulary:
    """A folder with no table of dtypes has the project's."""
    table = (folder if (folder / "dtypes.yaml").exists() else OWN_SPECS) / "dtypes.yaml"
    return Vocabulary(
        load_dtypes(document.read(table, "specs/dtypes.yaml")),
        load_messages(document.read(folder / "messages.yaml", "specs/messages.yaml")),
    )


def load_specs(folder: Path) -> Specs:
    vocabulary, rules = load_vocabulary(folder), load_rules(folder)
    ops: dict[str, Op] = {}
    for _, root in _files(folder, "ops"):
        op = load_op(root, vocabulary, rules)
        if twin := ops.get(op.name):
            raise SpecError(op.location, f"the op {op.name} is also in {twin.location.file}")
        ops[op.name] = op
    _require_one_source([op.function for op in ops.values() if op.function])
    return Specs(vocabulary, tuple(ops.values()))


def _require_one_source(functions: list[Function]) -> None:
    """Ops may share a function only if it is written by hand."""
    for function, other in itertools.permutations(functions, 2):
        if function.name == other.name and function.parameters is not None:
            cause = f"the function {function.name} is also in {other.location.file}"
            raise SpecError(function.location, cause)


def load_op(root: Node, vocabulary: Vocabulary, rules: Mapping[str, Node]) -> Op:
    op = _OpLoader(vocabulary, rules).load(root)
    check_guards(op)
    if (traits := root.entries().get("traits")) is None:
        return replace(op, traits=implied_traits(op))
    if op.reads("num_replicas") and not op.takes_axis:
        raise traits.error("an op that reads num_replicas must be collective or per_replica")
    return op


def _trait(node: Node) -> Trait:
    known = [trait.value for trait in Trait]
    if node.text() not in known:
        raise unknown(node.location, "trait", node.text(), known)
    return Trait(node.text())


def _name(node: Node) -> str:
    return syntax.name(node.text(), node.location)


def _entries(node: Node | None) -> dict[str, Node]:
    return node.entries() if node else {}


def _example(node: Node) -> str:
    try:
        if doctest.DocTestParser().get_examples(node.text()):
            return node.text()
    except ValueError as error:
        raise node.error(f"example is not a doctest: {error}") from None
    raise node.error("example must be a doctest, with lines that start with >>>")


class _OpLoader:
    def __init__(self, vocabulary: Vocabulary, rules: Mapping[str, Node]) -> None:
        self.vocabulary = vocabulary
        self.rules = rules
        self.used_rules: set[str] = set()
        self.ids: set[str] = set()
        self.names: dict[str, Constant | Variable] = {"num_replicas": Variable("num_replicas", INT)}
        self.names |= {name: Constant(name, DTYPE) for name in vocabulary.dtypes}
        self.names |= {name: Constant(name, Simple.FAMILY) for name in FAMILIES}
        for values in vocabulary.messages.enums.values():
            self.names |= {name: Constant(number, INT) for number, name in enumerate(values)}

    def scope(self, node: Node) -> Scope:
        return Scope(self.names, node.location)

    def define(self, variable: Variable, location: Location) -> None:
        if variable.name in self.names or variable.name == "axis_name":
            raise SpecError(location, f"the name {variable.name!r} is taken")
        self.names[syntax.name(variable.name, location)] = variable

    def load(self, root: Node) -> Op:
        fields = root.fields(*OP_KEYS)
        public = fields["public"].text().lower() if "public" in fields else "true"
        if public not in ("true", "false"):
            raise fields["public"].error(f"public must be true or false, got {public!r}")
        dtypes, parameters = self.parameters(fields)
        nodes = fields["constraints"].items() if "constraints" in fields else []
        constraints = tuple(self.constraints(nodes, depth=0))
        function = fields.get("function")
        return Op(
            name=_name(fields["op"]),
            function=load_function(function, parameters, self.vocabulary.dtypes)
            if function
            else None,
            stablehlo=_name_or_keyword(fields["stablehlo"]) if "stablehlo" in fields else None,
            public=public == "true",
            doc=fields["doc"].text(),
            example=_example(fields["example"]) if "example" in fields else None,
            dtypes=dtypes,
            parameters=parameters,
            constraints=constraints,
            outputs=self.outputs(_entries(fields.get("outputs"))),
            movement=self.movement(fields["movement"], parameters)
            if "movement" in fields
            else None,
            traits=frozenset(map(_trait, fields["traits"].items() if "traits" in fields else [])),
            location=fields["op"].location,
        )

    def parameters(
        self, fields: Mapping[str, Node]
    ) -> tuple[dict[str, tuple[str, ...]], tuple[Parameter, ...]]:
        variables = _entries(fields.get("dtypes"))
        dtypes = {name: load_dtype_set(node, self.vocabulary) for name, node in variables.items()}
        parameters: list[Parameter] = []
        for section in ("inputs", "attrs"):
            for name, node in _entries(fields.get(section)).items():
                loaded = load_parameter(name, node, dtypes, self.vocabulary, parameters)
                parameters.append(replace(loaded, is_attr=section == "attrs"))
                self.define(Variable(name, parameters[-1].type), node.location)
        for name, node in variables.items():
            self.define(Variable(name, DTYPE), node.location)
            if all(parameter.dtypes != name for parameter in parameters):
                raise node.error(f"no tensor has the dtype {name}")
        return dtypes, tuple(parameters)

    def constraints(self, nodes: list[Node], depth: int) -> Iterator[Let | Check]:
        for node in nodes:
            if "use" in node.entries():
                yield from self.use(node.fields(["use"])["use"], depth)
            elif "let" in node.entries():
                yield self.let(node.fields(["let"])["let"])
            else:
                yield self.check(node.fields(*CHECK_KEYS))

    def use(self, node: Node, depth: int) -> Iterator[Let | Check]:
        if (name := node.text()) not in self.rules:
            raise unknown(node.location, "rule", name, self.rules)
        if name in self.used_rules:
            raise node.error(f"the rule {name} is used twice, or uses itself")
        if depth >= MAX_USE_DEPTH:
            raise node.error(f"rules nest past the limit of {MAX_USE_DEPTH} levels")
        self.used_rules.add(name)
        try:
            yield from self.constraints(self.rules[name].items(), depth + 1)
        except SpecError as error:
            raise SpecError(error.location, f"{error.cause} (used at {node.location})") from None

    def let(self, node: Node) -> Let:
        name, equals, text = (part.strip() for part in node.text().partition("="))
        if not equals:
            raise node.error("`let` must read `name = value`")
        value = self.scope(node).typed(syntax.expression(text, node.location), may_fail=True)
        if not is_value(value.type) and not isinstance(value.type, ListOf):
            raise node.error(f"`let` cannot name a {value.type}")
        self.define(Variable(name, value.type), node.location)
        return Let(name, value, syntax.one_line(text), node.location)

    def check(self, fields: Mapping[str, Node]) -> Check:
        if (id_ := _name(fields["id"])) in self.ids:
            raise fields["id"].error(f"the id {id_!r} is repeated")
        self.ids.add(id_)
        loop, names, spelling = None, self.scope(fields["id"]).names, fields["require"].text()
        if node := fields.get("for"):
            loop, inner = self.scope(node).enter(syntax.loop(node.text(), node.location))
            names, spelling = inner.names, f"{spelling} for {node.text()}"
        condition = Scope(names, fields["require"].location).parse(fields["require"].text(), BOOL)
        error = tuple(_error_parts(Scope(names, fields["error"].location), fields["error"].text()))
        return Check(id_, loop, condition, error, syntax.one_line(spelling), fields["id"].location)

    def outputs(self, entries: Mapping[str, Node]) -> tuple[Output, ...]:
        outputs = []
        for name, node in entries.items():
            fields = node.fields(*OUTPUT_KEYS)
            text, doc = fields["spec"].text(), syntax.one_line(fields["doc"].text())
            spec = self.scope(fields["spec"]).parse(text, TENSOR, TENSORS)
            if spec.type == TENSORS and len(entries) > 1:
                raise node.error("a list of tensors must be the op's only output")
            name = syntax.name(name, node.location)
            outputs.append(Output(name, spec, syntax.one_line(text), doc, fields["spec"].location))
        return tuple(outputs)

    def movement(self, node: Node, parameters: tuple[Parameter, ...]) -> Movement:
        fields = node.fields(*MOVEMENT_KEYS)
        tensors = [
            parameter.name for parameter in parameters if parameter.type in (TENSOR, TENSORS)
        ]
        source = self.scope(fields["from"]).parse(fields["from"].text(), TENSOR)
        if not isinstance(source, Variable) or tensors != [source.name]:
            raise fields["from"].error("`from` must name the op's only tensor")
        groups = self.scope(fields["groups"]).parse(fields["groups"].text(), ListOf(INTS))
        split, concat = fields.get("split"), fields["concat"]
        return Movement(
            source=source,
            groups=groups,
            split=self.scope(split).parse(split.text(), INT) if split else None,
            concat=self.scope(concat).parse(concat.text(), INT),
            location=node.location,
        )


def _name_or_keyword(node: Node) -> str:
    if not syntax.NAME.fullmatch(node.text()):
        raise node.error(f"{node.label} must be a name, got {node.text()!r}")
    return node.text()


def _error_parts(scope: Scope, text: str) -> Iterator[str | Expression]:
    for part in syntax.template(text, scope.location):
        if isinstance(part, str):
            yield part
            continue
        hole = scope.typed(part)
        printable = is_value(hole.type) or hole.type in (Simple.INT_ARRAY, Simple.HINT)
        if not printable:
            raise SpecError(scope.location, f"an error cannot show a {hole.type}")
        yield hole
