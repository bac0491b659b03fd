"""What the subcommands print."""

import json
import sys
from collections.abc import Sequence


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


def refused(error: Exception, as_json: bool) -> int:
    """Prints why, and gives the exit status."""
    print(error, file=sys.stderr)
    if as_json:
        labels = {name: getattr(error, name, None) for name in ("op", "constraint")}
        print_json({"error": {**labels, "message": str(error)}})
    return 1
