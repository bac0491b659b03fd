"""Where a spec went wrong, and why."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

MAX_CAUSE_CHARS = 400


@dataclass(frozen=True)
class Location:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class SpecError(Exception):
    def __init__(self, location: Location, cause: str) -> None:
        if len(cause) > MAX_CAUSE_CHARS:
            cause = f"{cause[: MAX_CAUSE_CHARS // 2]} ... {cause[-MAX_CAUSE_CHARS // 2 :]}"
        super().__init__(f"{location}: {cause}")
        self.location = location
        self.cause = cause


def unknown(location: Location, what: str, name: str, known: Iterable[str]) -> SpecError:
    close = difflib.get_close_matches(name[:100], list(known), n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    return SpecError(location, f"unknown {what} {name!r}{hint}")
