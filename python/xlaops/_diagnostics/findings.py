"""What every rule of every command reports, and the comment that accepts it."""

import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from xlaops._diagnostics.locations import Location, installed_package

Severity = Literal["error", "warning"]
_ACCEPT_COMMENT = re.compile(r"#\s*xlaops:\s*accept\[([^\]]*)\]")


@dataclass(frozen=True)
class Finding:
    """A fault or a waste in a program."""

    rule: str
    severity: Severity
    #: What goes wrong, without the fix.
    problem: str = field(repr=False)
    #: The problem and the fix, as they are printed.
    message: str = field(init=False)
    #: `path:line` in the user's code, or None if JAX kept no such line.
    source: Location | None
    #: What to change, or None if the rule knows no remedy.
    fix: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        message = f"{self.problem}. Fix: {self.fix}" if self.fix else self.problem
        if library_line := getattr(self.source, "inside", None):
            message = f"in {library_line}, which this line calls: {message}"
        object.__setattr__(self, "message", message)
        object.__setattr__(self, "source", self.source or None)

    def __str__(self) -> str:
        return f"{self.source or '<unknown>'}: {self.severity}: {self.message} [{self.rule}]"


class Findings(tuple[Finding, ...]):
    """The findings of a program, errors first, and how much of it was seen."""

    #: How many collectives were checked.
    collectives: int
    #: The `path:line` of each value that could not be followed, and that a verdict depended on.
    not_followed: tuple[str, ...]
    #: The findings that a comment on their line accepts. They are not in the tuple itself.
    accepted: tuple[Finding, ...]
    #: Whether the compiler shards some of the program, and adds collectives that are not checked.
    is_automatic: bool

    def __new__(
        cls,
        findings: Iterable[Finding] = (),
        collectives: int = 0,
        not_followed: Iterable[str] = (),
        is_automatic: bool = False,
    ) -> Self:
        standing, accepted = list[Finding](), list[Finding]()
        for finding in sorted(findings, key=lambda finding: finding.severity != "error"):
            (accepted if is_accepted(finding) else standing).append(finding)
        self = super().__new__(cls, standing)
        self.collectives, self.accepted = collectives, tuple(accepted)
        self.not_followed, self.is_automatic = tuple(dict.fromkeys(not_followed)), is_automatic
        return self

    def __repr__(self) -> str:
        # A bare empty tuple would claim that all was checked.
        plain = super().__repr__()
        return (
            f"Findings({plain}, not_followed={self.not_followed})" if self.not_followed else plain
        )

    def plus(self, *findings: Finding) -> "Findings":
        every = *self, *self.accepted, *findings
        return Findings(every, self.collectives, self.not_followed, self.is_automatic)


def one_for_each_line(findings: Iterable[Finding]) -> list[Finding]:
    """Keeps the first for each rule and line, however often the line is traced. An error wins."""
    kept: dict[tuple[str, Location | None], Finding] = {}
    for new in findings:
        old = kept.get((new.rule, new.source))
        if old is None or (old.severity, new.severity) == ("warning", "error"):
            kept[new.rule, new.source] = new
    return list(kept.values())


def is_accepted(finding: Finding) -> bool:
    """Tells whether its line has the comment `# xlaops: accept[RULE]`, or `accept[RULE, RULE]`.

    Nobody edits an installed model, so there the comment may stand on the line that calls it.
    """
    if not (source := finding.source):
        return False
    for location in source, *source.callers:
        linecache.checkcache(location.path)
        lists = _ACCEPT_COMMENT.findall(location.code)
        if finding.rule in (rule.strip() for rules in lists for rule in rules.split(",")):
            return True
        if not installed_package(location.path):
            break
    return False
