"""The reason for a fact, which a finding quotes."""

from typing import NamedTuple

from xlaops._diagnostics.locations import Location


class Origin(NamedTuple):
    """Where a fact comes from."""

    line: Location
    what: str

    def __str__(self) -> str:
        return f"{self.what} at {self.line.described}" if self.line else self.what
