"""What `make gen` wrote down about each op."""

import difflib
import functools
import json
from importlib.resources import files
from typing import Any

from xlaops._program.errors import UsageError


@functools.cache
def entries() -> dict[str, Any]:
    ops: dict[str, Any] = json.loads(
        (files("xlaops._ops.generated") / "catalog.json").read_bytes()
    )["ops"]
    return ops


def find(name: str) -> tuple[str, Any]:
    """An op and its entry, by its own name in any case or by its function's."""
    aliases = {entry["function"] or op: op for op, entry in reversed(entries().items())}
    aliases |= {op.lower(): op for op in entries()}
    if (op := aliases.get(name.lower())) is None:
        close = difflib.get_close_matches(name[:60].lower(), aliases, n=1)
        hint = f"did you mean {aliases[close[0]]}?" if close else "`xlaops ops` lists them"
        raise UsageError(f"there is no op {name[:60]!r}; {hint}")
    return op, entries()[op]


def argument_types(entry: Any) -> dict[str, str]:
    return {argument["name"]: argument["type"] for argument in entry["arguments"]}


def summary(entry: Any) -> str:
    return " ".join(entry["doc"].split("\n\n")[0].split())
