"""A YAML file as a tree of strings, lists and mappings that know their line."""

import codecs
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from opgen.errors import Location, SpecError, unknown

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 16
#: With the joiners that emoji and some scripts need.
HARMLESS = "\n\t\u200c\u200d"
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Node:
    location: Location
    value: "str | list[Node] | dict[str, Node]"
    #: The key that leads here, for messages.
    label: str

    def error(self, cause: str) -> SpecError:
        return SpecError(self.location, cause)

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{self.label} must be text; quote it if it starts with [ or {{")
        if not self.value.strip():
            raise self.error(f"{self.label} must not be empty")
        return "\n".join(line.rstrip() for line in self.value.strip().split("\n"))

    def items(self) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self.error(f"{self.label} must be a list")
        return self.value

    def entries(self) -> "dict[str, Node]":
        if not isinstance(self.value, dict):
            raise self.error(f"{self.label} must be a mapping")
        return self.value

    def fields(self, required: Sequence[str], optional: Sequence[str] = ()) -> "dict[str, Node]":
        """The entries of a mapping that may have only these keys."""
        entries = self.entries()
        for key, node in entries.items():
            if key not in required and key not in optional:
                raise unknown(node.location, "key", key, [*required, *optional])
        for key in required:
            if key not in entries:
                raise self.error(f"{self.label} lacks the key {key!r}")
        return entries


def read(path: Path, shown_as: str) -> Node:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_FILE_BYTES + 1), shown_as)
    except OSError as error:
        raise SpecError(Location(shown_as, 1), f"cannot be read: {error.strerror}") from None


def parse(data: bytes, shown_as: str) -> Node:
    if len(data) > MAX_FILE_BYTES:
        cause = f"the file is past the limit of {MAX_FILE_BYTES} bytes"
        raise SpecError(Location(shown_as, 1), cause)
    text = _decode(data, shown_as)
    try:
        return _TreeBuilder(text, shown_as).document()
    except yaml.YAMLError as error:
        raise _explain(error, text, shown_as) from None


def _decode(data: bytes, file: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise SpecError(Location(file, line), "the file is not UTF-8; save it as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").rstrip("\x1a")
    lines = [line.rstrip(" \t") for line in text.split("\n")]
    for number, content in enumerate(lines, 1):
        _refuse_invisible(content, Location(file, number))
    return "\n".join(lines)


def _refuse_invisible(text: str, location: Location) -> None:
    """Such characters end a line or reorder it in some of the languages that we write."""
    if text.isprintable():
        return
    for character in text:
        hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        if hidden and character not in HARMLESS:
            raise SpecError(location, f"the invisible character U+{ord(character):04X} is here")


def _explain(error: yaml.YAMLError, text: str, file: str) -> SpecError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line if mark else 0
    cause = getattr(error, "problem", None) or str(error)
    if "\t" in "".join(text.split("\n")[line : line + 1]):
        cause += "; YAML takes spaces here, not tabs"
    return SpecError(Location(file, line + 1), f"not valid YAML: {cause}")


class _TreeBuilder:
    """Works on events, so that repeated keys, aliases and deep nesting are seen as they come."""

    def __init__(self, text: str, file: str) -> None:
        self.events: Iterator[yaml.Event] = yaml.parse(text, Loader=LOADER)
        self.file = file

    def locate(self, event: yaml.Event) -> Location:
        return Location(self.file, event.start_mark.line + 1 if event.start_mark else 1)

    def document(self) -> Node:
        next(self.events)
        if isinstance(next(self.events), yaml.StreamEndEvent):
            raise SpecError(Location(self.file, 1), "the file is empty")
        first = next(self.events)
        root = self.node(first, self.locate(first), "the file", depth=0)
        next(self.events)
        if not isinstance(last := next(self.events), yaml.StreamEndEvent):
            raise SpecError(self.locate(last), "a file holds one document, but another starts here")
        return root

    def until(self, end: type[yaml.Event]) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), end):
            yield event

    def node(self, event: yaml.Event, location: Location, label: str, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise SpecError(location, f"nesting is past the limit of {MAX_NESTING} levels")
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            raise SpecError(location, "specs have no aliases or tags; quote a leading * or !")
        if isinstance(event, yaml.ScalarEvent):
            _refuse_invisible(event.value, location)
            return Node(location, event.value, label)
        if isinstance(event, yaml.SequenceStartEvent):
            items = [
                self.node(item, self.locate(item), f"an item of {label}", depth + 1)
                for item in self.until(yaml.SequenceEndEvent)
            ]
            return Node(location, items, label)
        entries: dict[str, Node] = {}
        for start in self.until(yaml.MappingEndEvent):
            key = self.node(start, self.locate(start), "a key", depth + 1)
            if (name := key.text()) in entries:
                raise key.error(f"the key {name!r} is repeated")
            entries[name] = self.node(next(self.events), key.location, name, depth + 1)
        return Node(location, entries, label)
