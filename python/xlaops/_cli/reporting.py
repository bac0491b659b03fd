"""Findings, in each `--format`."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlaops._cli.output import refused
from xlaops._diagnostics.locations import Location
from xlaops._diagnostics.source_text import printable
from xlaops._diagnostics.units import counted

if TYPE_CHECKING:
    from xlaops._diagnostics.findings import Finding


def failed(error: Exception, options: Namespace, **more: Any) -> int:
    """Prints why a subcommand stopped; its JSON has `more` keys. Gives the exit status."""
    if getattr(options, "format", None) == "github":
        title = f"xlaops {options.command}"
        print(annotation("error", title, str(error), getattr(error, "source", None)))
    return refused(error, options.json, **more)


def print_findings(findings: Sequence["Finding"], options: Namespace) -> None:
    for finding in findings:
        # A log shows only the message of an annotation, so the plain line is always there.
        print(*map(printable, str(finding).split("\n")), sep="\n")
        if options.format == "github":
            print(annotation(finding.severity, finding.rule, finding.message, finding.source))


def as_json(findings: Sequence["Finding"]) -> list[dict[str, Any]]:
    keys = "rule", "severity", "message", "source", "fix"
    return [{key: getattr(finding, key) for key in keys} for finding in findings]


def status(findings: Sequence["Finding"], options: Namespace) -> int:
    return int(any(options.strict or finding.severity == "error" for finding in findings))


def tally(
    findings: Sequence["Finding"], accepted: Sequence["Finding"], none: str = "no findings"
) -> str:
    """Counts them, as in `1 error, 2 warnings, 1 accepted`."""
    errors = sum(finding.severity == "error" for finding in findings)
    both = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
    standing = both if findings else none
    return f"{standing}, {len(accepted)} accepted" if accepted else standing


def annotation(level: str, title: str, message: str, source: str | None) -> str:
    """A workflow command of GitHub Actions. `level` is `error`, `warning` or `notice`."""
    properties = {"title": title}
    if isinstance(source, Location):
        path, root = Path(source.path), Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        properties = {"file": shown.as_posix(), "line": str(source.line), **properties}
    listed = ",".join(f"{key}={_escaped(text, ':,')}" for key, text in properties.items())
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str, also: str = "") -> str:
    return text.translate(
        {ord(character): f"%{ord(character):02X}" for character in "%\r\n" + also}
    )
