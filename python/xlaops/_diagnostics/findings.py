"""What `check` reports."""

import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from xlaops._diagnostics.lines import Line

Severity = Literal["error", "warning"]
_ACCEPTING = re.compile(r"#\s*xlaops:\s*accept\[([^\]]*)\]")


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


class Findings(tuple[Finding, ...]):
    """The faults of a program, errors first, and how much of it was seen."""

    #: How many collectives were checked.
    collectives: int
    #: The `path:line` of each value that could not be followed, and that a verdict depended on.
    not_followed: tuple[str, ...]
    #: The findings that a comment on their line accepts.
    accepted: tuple[Finding, ...]

    def __new__(
        cls,
        findings: Iterable[Finding] = (),
        collectives: int = 0,
        not_followed: Iterable[str] = (),
        accepted: Iterable[Finding] = (),
    ) -> Self:
        self = super().__new__(cls, sorted(findings, key=lambda each: each.severity != "error"))
        self.collectives, self.accepted = collectives, tuple(accepted)
        self.not_followed = tuple(dict.fromkeys(not_followed))
        return self

    def __repr__(self) -> str:
        # An empty tuple would read as a clean bill.
        plain = super().__repr__()
        return (
            f"Findings({plain}, not_followed={self.not_followed})" if self.not_followed else plain
        )

    def plus(self, finding: Finding) -> "Findings":
        return Findings((*self, finding), self.collectives, self.not_followed, self.accepted)


class Fault(NamedTuple):
    """A finding as a rule gives it."""

    rule: str
    severity: Severity
    message: str
    line: Line

    def as_finding(self) -> Finding:
        own, installed = self.line
        inside = f"in {installed}, which this line calls: " if own and installed else ""
        return Finding(self.rule, self.severity, inside + self.message, self.line.source or None)


def one_for_each_line(faults: Iterable[Fault]) -> list[Fault]:
    """The first for each rule and line, however often the line is traced. An error wins."""
    kept: dict[tuple[str, Line], Fault] = {}
    for new in faults:
        old = kept.get((new.rule, new.line))
        if old is None or (old.severity, new.severity) == ("warning", "error"):
            kept[new.rule, new.line] = new
    return list(kept.values())


def is_accepted(finding: Finding) -> bool:
    """Whether its line has the comment `# xlaops: accept[RULE]`, or `accept[RULE, RULE]`."""
    path, _, number = (finding.source or "").rpartition(":")
    if not number.isdecimal():
        return False
    linecache.checkcache(path)
    lists = _ACCEPTING.findall(linecache.getline(path, int(number)))
    return finding.rule in (rule.strip() for each in lists for rule in each.split(","))
