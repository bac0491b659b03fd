"""What `check` reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from xlaops._jax.sources import user_line

Severity = Literal["error", "warning"]
#: An equation, then those that it is inside.
Place = Sequence[Any]


@dataclass(frozen=True)
class Finding:
    """A fault in a program."""

    rule: str
    severity: Severity
    #: What goes wrong, and the fix.
    message: str
    #: `path:line` in the user's code, or None if JAX kept no such line.
    source: str | None

    def __str__(self) -> str:
        return f"{self.source or '<unknown>'}: {self.severity}: {self.message} [{self.rule}]"


def line_of(place: Place) -> str | None:
    return user_line(equation.source_info.traceback for equation in place)


class Findings:
    """One finding for each rule and line, however often the line is traced."""

    def __init__(self, default_source: str | None = None) -> None:
        self._default_source = default_source
        self._found: dict[tuple[str, str | None], Finding] = {}

    def add(self, rule: str, severity: Severity, message: str, place: Place) -> None:
        self.keep(Finding(rule, severity, message, line_of(place) or self._default_source))

    def keep(self, *findings: Finding) -> None:
        for new in findings:
            old = self._found.get((new.rule, new.source))
            if old is None or (old.severity, new.severity) == ("warning", "error"):
                self._found[new.rule, new.source] = new

    def errors_first(self) -> tuple[Finding, ...]:
        return tuple(sorted(self._found.values(), key=lambda each: each.severity != "error"))
