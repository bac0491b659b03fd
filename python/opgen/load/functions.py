"""Reads an op's `function`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opgen.check import syntax
from opgen.errors import unknown
from opgen.load.defaults import load_literal
from opgen.load.document import Node
from opgen.model import Function, FunctionParameter, Parameter

FUNCTION_KEYS = (("name",), ("order", "keywords", "rename", "defaults"))


def load_function(node: Node, parameters: Sequence[Parameter], dtypes: Collection[str]) -> Function:
    if isinstance(node.value, str):
        path = (syntax.name(part, node.location) for part in node.text().split("."))
        return Function(".".join(path), None, node.location)
    fields = node.fields(*FUNCTION_KEYS)
    by_name = {parameter.name: parameter for parameter in parameters}
    keywords = _listed(fields.get("keywords"), by_name)
    order = [name for name in by_name if name not in keywords]
    if "order" in fields:
        order = _listed(fields["order"], by_name)
    taken = {name: by_name[name] for name in order + keywords}
    renames, defaults = (_keyed(fields.get(key), taken) for key in ("rename", "defaults"))
    for name, default in defaults.items():
        taken[name] = replace(taken[name], default=load_literal(default, taken[name].type, dtypes))

    def parameter(name: str) -> FunctionParameter:
        new = renames.get(name)
        own = syntax.name(new.text(), new.location) if new else name
        return FunctionParameter(own, taken[name], is_keyword=name in keywords)

    signature = tuple(map(parameter, order + keywords))
    names = [*(parameter.name for parameter in signature), "axis_name"]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise node.error(f"the function has two parameters named {repeated[0]!r}")
    if missing := [p.name for p in parameters if p.name not in taken and p.default is None]:
        raise node.error(f"the function leaves out {missing[0]!r}, which has no default")
    for name in order:
        later = order[order.index(name) :]
        if name in defaults and any(taken[other].default is None for other in later):
            raise defaults[name].error(f"{name!r} has a default, but a later parameter has none")
    name = syntax.name(fields["name"].text(), fields["name"].location)
    return Function(name, signature, node.location)


def _listed(node: Node | None, known: Collection[str]) -> list[str]:
    items = node.items() if node else []
    _require_known({item.text(): item for item in items}, known)
    return [item.text() for item in items]


def _keyed(node: Node | None, known: Collection[str]) -> Mapping[str, Node]:
    entries = node.entries() if node else {}
    _require_known(entries, known)
    return entries


def _require_known(nodes: Mapping[str, Node], known: Collection[str]) -> None:
    for name, node in nodes.items():
        if name not in known:
            raise unknown(node.location, "parameter", name, known)
