"""What the subcommands print."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def stdout_for_report_alone(*, is_whole_process: bool) -> Iterator[None]:
    """Only `sys.stdout`, and only within the block, reaches the process's standard output.

    What native code, children and exit handlers print goes to stderr, until the process ends.
    """
    if not is_whole_process:
        yield
        return
    shared = sys.stdout
    with open(os.dup(1), "w", 1, shared.encoding, errors="backslashreplace") as report:
        os.dup2(2, 1)
        sys.stdout = report
        try:
            yield
        finally:
            sys.stdout = shared


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


def refused(error: Exception, as_json: bool, **more: object) -> int:
    """Prints why, and gives the exit status."""
    print(error, file=sys.stderr)
    if as_json:
        labels = {name: getattr(error, name, None) for name in ("op", "constraint")}
        print_json({"error": {**labels, "message": str(error)}, **more})
    return 1
