"""Reads an op's `dtypes`, `inputs` and `attrs`."""

import re
from collections.abc import Mapping, Sequence

from opgen.check import syntax
from opgen.errors import unknown
from opgen.load.document import Node
from opgen.model import Messages, Parameter
from opgen.types import (
    DTYPE_NAMES,
    DTYPES,
    FAMILIES,
    INT,
    INTS,
    TENSOR,
    TENSORS,
    Message,
    Simple,
    Type,
)

PARAMETER_KEYS = (("type", "doc"), ("default", "like", "indices"))
PLAIN_TYPES: dict[str, Type] = {
    str(type_): type_
    for type_ in (*Simple, INTS, DTYPES, TENSORS)
    if type_ not in (TENSOR, Simple.FAMILY, Simple.HINT)
}
NAMED_DEFAULTS: dict[Type, str] = {
    INT: "group_size",
    INTS: "empty",
    DTYPES: "inferred",
    Simple.INT_ARRAY: "one_group",
}


def load_dtype_set(node: Node) -> tuple[str, ...]:
    items = node.items() if isinstance(node.value, list) else [node]
    if not items:
        raise node.error(f"{node.label} needs at least one dtype")
    for item in items:
        if item.text() not in FAMILIES + DTYPE_NAMES:
            raise unknown(item.location, "dtype", item.text(), FAMILIES + DTYPE_NAMES)
    return tuple(item.text() for item in items)


def load_parameter(
    name: str,
    node: Node,
    dtypes: Mapping[str, tuple[str, ...]],
    messages: Messages,
    earlier: Sequence[Parameter],
) -> Parameter:
    fields = node.fields(*PARAMETER_KEYS)
    spelling = "".join(fields["type"].text().split())
    type_: Type
    if tensor := re.fullmatch(r"tensor\[(.*)\]", spelling):
        type_, choices = TENSOR, (*dtypes, *FAMILIES, *DTYPE_NAMES)
        if tensor[1] not in choices:
            raise unknown(fields["type"].location, "dtype or dtype variable", tensor[1], choices)
    else:
        types = {**messages.by_name, **PLAIN_TYPES}
        if spelling not in types:
            raise unknown(fields["type"].location, "type", spelling, [*types, "tensor[T]"])
        type_ = types[spelling]
    return Parameter(
        name=syntax.name(name, node.location),
        type=type_,
        spelling=spelling,
        doc=syntax.one_line(fields["doc"].text()),
        location=node.location,
        dtypes=tensor[1] if tensor else None,
        default=_default(fields["default"], type_, earlier) if "default" in fields else None,
        partner=_partner(fields, type_, earlier),
    )


def _default(node: Node, type_: Type, earlier: Sequence[Parameter]) -> int | str:
    text = node.text()
    if type_ is INT and re.fullmatch("-?[0-9]{1,18}", text):
        return int(text)
    if text != ("empty" if isinstance(type_, Message) else NAMED_DEFAULTS.get(type_)):
        raise node.error(f"{text!r} is not a default for a parameter of type {type_}")
    if text == "group_size" and all(other.type is not Simple.INT_ARRAY for other in earlier):
        raise node.error("the default group_size needs an earlier int_array of groups")
    return text


def _partner(fields: Mapping[str, Node], type_: Type, earlier: Sequence[Parameter]) -> str | None:
    rules: dict[str, tuple[bool, Type]] = {
        "like": (type_ == TENSORS, TENSORS),
        "indices": (isinstance(type_, Message), TENSOR),
    }
    partner = None
    for key, (applies, wanted) in rules.items():
        if node := fields.get(key):
            if not applies:
                raise node.error(f"a parameter of type {type_} takes no `{key}`")
            partner = node.text()
            if not any(other.name == partner and other.type == wanted for other in earlier):
                raise node.error(f"`{key}` must name an earlier {wanted}, got {partner!r}")
    return partner
