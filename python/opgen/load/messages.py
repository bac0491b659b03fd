"""Reads `messages.yaml`."""

import re

from opgen.check import syntax
from opgen.errors import unknown
from opgen.load.document import Node
from opgen.model import Messages
from opgen.types import Field, Message


def load_messages(root: Node) -> Messages:
    sections = root.fields(["messages"], ["enums"])
    enums: dict[str, tuple[str, ...]] = {}
    taken: set[str] = set()
    for name, node in sections["enums"].entries().items() if "enums" in sections else ():
        values = tuple(syntax.name(item.text(), item.location) for item in node.items())
        if not values or len(set(values) - taken) != len(values):
            raise node.error(f"{name} needs values that appear nowhere else")
        taken.update(values)
        enums[syntax.name(name, node.location)] = values
    by_name = {}
    for name, node in sections["messages"].entries().items():
        fields = tuple(_field(key, value, enums) for key, value in node.entries().items())
        tags = [field.tag for field in fields if field.tag]
        if not tags or len(set(tags)) != len(tags):
            raise node.error(f"{name} needs fields with different tags")
        by_name[name] = Message(syntax.name(name, node.location), fields)
    return Messages(enums, by_name)


def _field(name: str, node: Node, enums: dict[str, tuple[str, ...]]) -> Field:
    fields = node.fields(["type"], ["tag"])
    tag = fields["tag"].text() if "tag" in fields else None
    if tag and not re.fullmatch("[1-9][0-9]{0,3}", tag):
        raise node.error(f"a tag must be from 1 to 9999, got {tag!r}")
    spelling = "".join(fields["type"].text().split())
    listed = re.fullmatch(r"list\[(.*)\]", spelling)
    item = listed[1] if listed else spelling
    is_nested = spelling == "message" and item not in enums
    if item != "int" and item not in enums and not is_nested:
        raise unknown(node.location, "type", item, ["int", *enums])
    enum, name = item if item in enums else None, syntax.name(name, node.location)
    return Field(name, int(tag) if tag else None, bool(listed), enum, is_nested)
