"""The user's line behind each stack frame of the partitioned module."""

import os
from collections.abc import Sequence

from xlaops._diagnostics.locations import Location, Locator, Stack, is_users
from xlaops._inspect.partitioner.summary import Frame

#: Frames from here outwards belong to whoever asked for the report, not to the program.
_CALLER = os.path.dirname(__file__) + os.sep


class Lines:
    """Frames are numbered from 1, and 0 stands for none."""

    def __init__(self, frames: Sequence[Frame], locator: Locator | None = None) -> None:
        """`locator` is that of the jaxpr. A program that came lowered has none."""
        self._stacks: list[Stack] = [()]
        for frame in frames:
            outer = () if frame.file.startswith(_CALLER) else self._stacks[frame.caller]
            is_kept = is_users(frame.file)
            self._stacks.append((Location(frame.file, frame.line), *outer) if is_kept else outer)
        self._locator = locator or Locator(lambda: self._stacks)

    def source(self, frame: int) -> Location | None:
        return self._locator.locate(self._stacks[frame]) or None

    def callers(self, frame: int) -> tuple[Location, ...]:
        return self._locator.locate(self._stacks[frame]).callers
