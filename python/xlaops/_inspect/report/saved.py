"""A report as it is kept under version control, for a later one to be held against.

It has no line number, folder or time, so that it changes only when the program does. Every later
release must open what this one wrote, so a change of these fields needs a new `VERSION`.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
import reprlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from xlaops._diagnostics import units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.report import totals

if TYPE_CHECKING:
    from xlaops._inspect.report.report import Buffer, Collective, Report

FORMAT, VERSION = "xlaops inspect", 1
#: No figure of a real program comes near it, and a float still holds it.
MAX_INTEGER = 10**40
#: Smaller rows, such as loop counters, would only crowd a diff.
LEAST_BUFFER_SHARE = 0.001
#: A whole string of the user's code, or a word in a string or a comment.
ABSOLUTE_PATH = re.compile(
    r"""(?<=["'])(/[\w.]|[A-Za-z]:[\\/])[^"']*|(?<![\w)\]}./])/[\w.-]+/[^\s"']*"""
)

_annotations = functools.cache(get_type_hints)


class UnreadableError(ValueError):
    """The text is no saved report that this release knows."""


@dataclass(frozen=True)
class SavedCollective:
    axes: tuple[str, ...]
    kind: str
    shape: str
    bytes: int
    count: int | None
    #: How many collectives of the program are just like this, as in unrolled layers.
    copies: int
    phase: str
    file: str
    code: str

    @property
    def runs(self) -> int:
        return self.copies * totals.runs(self.count)


@dataclass(frozen=True)
class SavedBuffer:
    shape: str
    bytes: int
    copies: int
    file: str
    #: For an argument, its pytree path.
    code: str


@dataclass(frozen=True)
class SavedMemory:
    total: int
    arguments: int
    temporaries: int


@dataclass(frozen=True)
class Saved:
    jax: str
    topology: str
    slices: int
    #: As `--mesh` takes it. An object would lose its order to a formatter that sorts keys.
    mesh: str
    fits: bool | None
    memory: SavedMemory
    collectives: tuple[SavedCollective, ...]
    buffers: tuple[SavedBuffer, ...]


def of(report: Report, jax_version: str) -> Saved:
    memory = SavedMemory(report.memory.total, report.memory.arguments, report.memory.temporaries)
    least = memory.total * LEAST_BUFFER_SHARE
    large = (row for row in buffer_rows(report) if row.bytes * row.copies >= least)
    rows = tuple(collective_rows(report)), tuple(large)
    mesh = units.mesh(report.mesh)
    return Saved(jax_version, report.topology, report.slices, mesh, report.fits, memory, *rows)


def collective_rows(report: Report) -> dict[SavedCollective, Collective]:
    """Each row, and the last of the collectives that it stands for."""

    def row(c: Collective) -> SavedCollective:
        return SavedCollective(
            c.axes, c.kind, c.shape, c.bytes, c.count, 1, c.phase, *_place(c.source)
        )

    return _counted(totals.grouped(report.collectives, row))


def buffer_rows(report: Report) -> dict[SavedBuffer, Buffer]:
    def row(buffer: Buffer) -> SavedBuffer:
        return SavedBuffer(buffer.shape, buffer.bytes, 1, *_place(buffer.source))

    return _counted(totals.grouped(report.buffers, row))


def _counted(groups: dict[Any, list[Any]]) -> dict[Any, Any]:
    """In an order that owes nothing to the program's."""
    return {
        dataclasses.replace(row, copies=len(groups[row])): groups[row][-1]
        for row in sorted(groups, key=repr)
    }


def _place(source: str | None) -> tuple[str, str]:
    file, code = (
        (os.path.basename(source.path), source.code)
        if isinstance(source, Location)
        else ("", source)
    )
    return file, ABSOLUTE_PATH.sub("...", code or "")


def dumps(saved: Saved) -> str:
    """JSON, with a line for each collective and each buffer."""

    def written(value: Any) -> str:
        if isinstance(value, tuple) and value:
            return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"
        return json.dumps(value)

    fields = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(saved)}
    return "{\n" + ",\n".join(f'  "{key}": {written(v)}' for key, v in fields.items()) + "\n}\n"


def loads(data: bytes) -> Saved:
    if not data.strip():
        raise UnreadableError("it is empty")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        has_conflict = re.search(rb"(?m)^<<<<<<< ", data)
        cause = "it holds a merge conflict" if has_conflict else f"it is not JSON: {error}"
        raise UnreadableError(cause) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UnreadableError(f'it lacks "format": "{FORMAT}", so --save did not write it')
    if (version := _read(int, document.get("version"), "version")) != VERSION:
        advice = "; upgrade xlaops" * (version > VERSION)
        raise UnreadableError(f"it is of format {version}, and this xlaops reads {VERSION}{advice}")
    saved: Saved = _read(Saved, document, "")
    return saved


def _read(kind: Any, value: Any, name: str) -> Any:
    """`value` as the annotation `kind` wants it. Unknown keys are passed over."""
    origin, inner = get_origin(kind), get_args(kind)
    if type(None) in inner:
        return None if value is None else _read(inner[0], value, name)
    is_record = dataclasses.is_dataclass(kind)
    wanted: Any = dict if is_record else list if origin is tuple else kind
    if type(value) is not wanted or (wanted is int and not 0 <= value < MAX_INTEGER):
        words = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
        described = words.get(wanted, "a whole number of at least 0")
        raise UnreadableError(f"{name} must be {described}, got {reprlib.repr(value)}")
    if origin is tuple:
        return tuple(_read(inner[0], each, f"{name}[{k}]") for k, each in enumerate(value))
    return _record(kind, value, name) if is_record else value


def _record(kind: Any, given: dict[str, Any], name: str) -> Any:
    values = []
    for key, annotation in _annotations(kind).items():
        whole_name = f"{name}.{key}".removeprefix(".")
        if key not in given:
            raise UnreadableError(f"{whole_name} is missing")
        values.append(_read(annotation, given[key], whole_name))
    return kind(*values)
