"""Reads an op's `dtypes`, `inputs` and `attrs`."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from opgen.check import syntax
from opgen.errors import unknown
from opgen.load.defaults import load_default, load_literal
from opgen.load.document import Node
from opgen.model import Default, Implied, Parameter, Vocabulary
from opgen.types import (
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

PARAMETER_KEYS = (("type", "doc"), ("default", "like", "indices", "names"))
PLAIN_TYPES: dict[str, Type] = {
    str(type_): type_
    for type_ in (*Simple, INTS, DTYPES, TENSORS)
    if type_ not in (TENSOR, Simple.FAMILY, Simple.HINT)
}


def load_dtype_set(node: Node, vocabulary: Vocabulary) -> tuple[str, ...]:
    items = node.items() if isinstance(node.value, list) else [node]
    if not items:
        raise node.error(f"{node.label} needs at least one dtype")
    known = (*FAMILIES, *vocabulary.dtypes)
    for item in items:
        if item.text() not in known:
            raise unknown(item.location, "dtype", item.text(), known)
    return tuple(item.text() for item in items)


def load_parameter(
    name: str,
    node: Node,
    dtypes: Mapping[str, tuple[str, ...]],
    vocabulary: Vocabulary,
    earlier: Sequence[Parameter],
) -> Parameter:
    fields = node.fields(*PARAMETER_KEYS)
    spelling = "".join(fields["type"].text().split())
    type_: Type
    if tensor := re.fullmatch(r"tensor\[(.*)\]", spelling):
        type_, choices = TENSOR, (*dtypes, *FAMILIES, *vocabulary.dtypes)
        if tensor[1] not in choices:
            raise unknown(fields["type"].location, "dtype or dtype variable", tensor[1], choices)
    else:
        types = {**vocabulary.messages.by_name, **PLAIN_TYPES}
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
        default=_default(fields["default"], type_, vocabulary.dtypes, earlier)
        if "default" in fields
        else None,
        partner=_partner(fields, type_, earlier),
        names=_names(fields["names"], type_) if "names" in fields else (),
    )


def _names(node: Node, type_: Type) -> tuple[tuple[str, int], ...]:
    if type_ is not INT:
        raise node.error(f"a parameter of type {type_} takes no `names`")
    return tuple(
        (syntax.name(name, value.location), cast(int, load_literal(value, INT, ())))
        for name, value in node.entries().items()
    )


def _default(
    node: Node, type_: Type, dtypes: Collection[str], earlier: Sequence[Parameter]
) -> Default:
    default = load_default(node, type_, dtypes)
    if default is Implied.GROUP_SIZE and all(p.type is not Simple.INT_ARRAY for p in earlier):
        raise node.error("the default group_size needs an earlier int_array of groups")
    return Implied.EMPTY if default == () else default


def _partner(fields: Mapping[str, Node], type_: Type, earlier: Sequence[Parameter]) -> str | None:
    rules: dict[str, tuple[bool, Type]] = {
        "like": (type_ in (TENSOR, TENSORS), type_),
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
