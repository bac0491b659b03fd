"""An error. A Pallas kernel races, leaves its array or deadlocks in
[Pallas' TPU interpreter](comparing.md#the-program-that-the-pod-runs). For a race, the finding names
the lines of both accesses.
"""

import re

from xlaops._diagnostics import locations
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location

RULE = "kernel_fault"
_LINE_IN_REPORT = re.compile(r"([^\s,]+):(\d+)(?::\d+)? \(")


def of_report(report: str, source: Location) -> Finding:
    """Restates the message with which the interpreter stopped."""
    if not report.startswith("RACE DETECTED"):
        summary = " ".join(report.split())[:400].rstrip(". ")
        return Finding(
            RULE, "error", f"this kernel fails in Pallas' TPU interpreter: {summary}", source
        )
    found = (Location(path, int(line)) for path, line in _LINE_IN_REPORT.findall(report))
    lines = [line for line in dict.fromkeys(found) if locations.is_users(line.path)]
    accesses = " and a ".join(re.findall(r"\b(read|write) of", report))
    problem = f"this kernel has a race: nothing orders a {accesses} of the same memory"
    if lines:
        problem += f", at {' and '.join(lines)}"
    fix = "wait for the copy, or for a semaphore that the other device signals, in between"
    return Finding(RULE, "error", problem, source, fix)
