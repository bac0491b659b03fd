"""A report as it is kept under version control, for the gate to compare a later one with.

It has no line number, folder or date, so that it changes only when the program or xlaops does.
Every later release must open what this one wrote, so a change of these fields needs a new
`VERSION`. A field whose default is None came with format 2.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
import re
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from xlaops._diagnostics import units
from xlaops._diagnostics.locations import Location
from xlaops._inspect.report import totals
from xlaops._native import HLO_SOURCE_DIGEST

if TYPE_CHECKING:
    from xlaops._inspect.report.report import Buffer, Collective, Report

FORMAT, VERSION = "xlaops inspect", 2
#: No figure of a real program comes near it, and a float still holds it.
MAX_INTEGER = 10**40
#: Smaller rows, such as loop counters, would only crowd a diff.
LEAST_BUFFER_SHARE, LEAST_LINE_SHARE = 0.001, 0.005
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
    #: How often it runs if each loop of unknown length takes one step.
    known_count: int | None = None
    group_size: int | None = None
    between_slices: bool | None = None

    @property
    def runs(self) -> int:
        count = self.count if self.known_count is None else self.known_count
        return self.copies * (1 if count is None else count)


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
    prefetched: int | None = None


@dataclass(frozen=True)
class SavedLine:
    nanoseconds: int
    file: str
    code: str


@dataclass(frozen=True)
class Saved:
    version: int
    jax: str
    topology: str
    slices: int
    #: As `--mesh` takes it. An object would lose its order to a formatter that sorts keys.
    mesh: str
    fits: bool | None
    memory: SavedMemory
    collectives: tuple[SavedCollective, ...]
    buffers: tuple[SavedBuffer, ...]
    estimator: str | None = None
    nanoseconds: int | None = None
    product_flops: int | None = None
    lines: tuple[SavedLine, ...] | None = None

    @property
    def axes(self) -> list[str]:
        return [word.partition("=")[0] for word in self.mesh.split(",")]


@functools.cache
def estimator() -> str:
    """Returns a digest of the code that makes the estimates, so that no change of it is missed."""
    folders = (Path(__file__).parents[1] / name for name in ("estimate", "partitioner"))
    sources = [
        path.read_text("utf-8") for folder in folders for path in sorted(folder.glob("*.py"))
    ]
    return hashlib.sha256("".join([HLO_SOURCE_DIGEST, *sources]).encode()).hexdigest()[:12]


def nanoseconds(seconds: float | None) -> int:
    return round((seconds or 0.0) * 1e9)


def of(report: Report, jax_version: str) -> Saved:
    memory, time = report.memory, nanoseconds(report.seconds)
    buffers = buffer_rows(report.buffers)
    return Saved(
        version=VERSION,
        jax=jax_version,
        topology=report.topology,
        slices=report.slices,
        mesh=units.mesh(report.mesh),
        fits=report.fits,
        memory=SavedMemory(memory.total, memory.arguments, memory.temporaries, memory.prefetched),
        collectives=tuple(collective_rows(report)),
        buffers=tuple(
            b for b in buffers if b.bytes * b.copies >= LEAST_BUFFER_SHARE * memory.total
        ),
        estimator=estimator(),
        nanoseconds=time,
        product_flops=report.product_flops,
        lines=tuple(row for row in line_rows(report) if row.nanoseconds >= LEAST_LINE_SHARE * time),
    )


def collective_rows(report: Report, version: int = VERSION) -> dict[SavedCollective, Collective]:
    """Maps each row, as that format has it, to the last of the collectives that it stands for."""

    def row(c: Collective) -> SavedCollective:
        first = SavedCollective(
            c.axes, c.kind, c.shape, c.bytes, c.count, 1, c.phase, *_place(c.source)
        )
        if version == 1:
            return first
        return dataclasses.replace(
            first,
            known_count=c.runs,
            group_size=max(map(len, c.groups), default=None),
            between_slices=bool(c.seconds_between_slices),
        )

    return _counted(totals.grouped(report.collectives, row))


def buffer_rows(buffers: Iterable[Buffer]) -> dict[SavedBuffer, Buffer]:
    def row(buffer: Buffer) -> SavedBuffer:
        return SavedBuffer(buffer.shape, buffer.bytes, 1, *_place(buffer.source))

    return _counted(totals.grouped(buffers, row))


def line_rows(report: Report) -> dict[SavedLine, Location | None]:
    """Maps each line's time, over all passes and less what is hidden, to the line."""
    rows = {}
    by_code = totals.grouped(report.costs, lambda cost: _place(cost.source)[1])
    for code, costs in sorted(by_code.items()):
        seconds = sum(c.compute_seconds + c.traffic_seconds - c.hidden_seconds for c in costs)
        source = costs[0].source
        rows[SavedLine(max(nanoseconds(seconds), 0), _place(source)[0], code)] = source
    return rows


def _counted(groups: dict[Any, list[Any]]) -> dict[Any, Any]:
    """Sorts the rows, so that their order does not depend on the program's."""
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
    """Writes JSON, with a line for each row."""

    def written(value: Any) -> str:
        if isinstance(value, tuple) and value:
            return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"
        return json.dumps(value)

    fields = {"format": FORMAT, **dataclasses.asdict(saved)}
    # The short fields come first.
    fields = dict(sorted(fields.items(), key=lambda field: isinstance(field[1], tuple)))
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
    if not 1 <= (version := _read(int, document.get("version"), "version", VERSION)) <= VERSION:
        message = f"it is of format {version}, and this xlaops reads 1 to {VERSION}"
        raise UnreadableError(f"{message}; upgrade xlaops" if version else message)
    saved: Saved = _read(Saved, document, "", version)
    return saved


def _read(kind: Any, value: Any, name: str, version: int) -> Any:
    """Returns `value` as the annotation `kind` wants it. Unknown keys are passed over."""
    origin, inner = get_origin(kind), get_args(kind)
    if type(None) in inner:
        return None if value is None else _read(inner[0], value, name, version)
    is_record = dataclasses.is_dataclass(kind)
    wanted: Any = dict if is_record else list if origin is tuple else kind
    if type(value) is not wanted or (wanted is int and not 0 <= value < MAX_INTEGER):
        words = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
        described = words.get(wanted, "a whole number of at least 0")
        raise UnreadableError(f"{name} must be {described}, got {reprlib.repr(value)}")
    if origin is tuple:
        return tuple(_read(inner[0], row, f"{name}[{k}]", version) for k, row in enumerate(value))
    return _record(kind, value, name, version) if is_record else value


def _record(kind: Any, given: dict[str, Any], name: str, version: int) -> Any:
    values = []
    for key, annotation in _annotations(kind).items():
        whole_name = f"{name}.{key}".removeprefix(".")
        # Only a field with a default is an attribute of its class.
        if version == 1 and hasattr(kind, key):
            break
        if key not in given:
            raise UnreadableError(f"{whole_name} is missing")
        values.append(_read(annotation, given[key], whole_name, version))
    return kind(*values)
