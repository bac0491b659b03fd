"""The user's line behind a stack frame of the partitioned module."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from xlaops._diagnostics.sources import is_users
from xlaops._inspect.partitioner.summary import Frame

_INSTALLED = re.compile(r"[\\/](?:site|dist)-packages[\\/]([^\\/]+)")
#: Frames from here outwards belong to whoever asked for the report, not to the program.
_CALLER = os.path.dirname(__file__) + os.sep
#: A line that stands for so many lines of a package, and nearly all the program, only starts it.
_MANY_LINES = 30


class Lines:
    """An op's line is its innermost outside installed packages, such as a library of layers.

    Where the model itself is an installed package, that one counts as the user's.
    """

    def __init__(self, frames: Sequence[Frame], used: set[int]) -> None:
        self._stacks: list[tuple[Frame, ...]] = [()]
        for frame in frames:
            outer = () if frame.file.startswith(_CALLER) else self._stacks[frame.caller]
            self._stacks.append((frame, *outer) if is_users(frame.file) else outer)
        self._own: set[str | None] = {None}
        stacks = {self._stacks[frame] for frame in used} - {()}
        while package := self._started_package(stacks):
            self._own.add(package)
        self._found: dict[int, tuple[str, ...]] = {}

    def source(self, frame: int) -> str | None:
        return next(iter(self._lines(frame)), None)

    def callers(self, frame: int) -> tuple[str, ...]:
        return self._lines(frame)[1:]

    def _lines(self, frame: int) -> tuple[str, ...]:
        if frame not in self._found:
            stack = self._stacks[frame]
            own = stack[self._first_own(stack) or 0 :]
            # An inlined function's ops have their callers once more for each call around them.
            self._found[frame] = tuple(dict.fromkeys(f"{each.file}:{each.line}" for each in own))
        return self._found[frame]

    def _first_own(self, stack: tuple[Frame, ...]) -> int | None:
        return next((k for k, each in enumerate(stack) if _package(each) in self._own), None)

    def _started_package(self, stacks: set[tuple[Frame, ...]]) -> str | None:
        """The package that most of the program lies in, if one line or none of ours leads there."""
        entries: Counter[tuple[str | None, object]] = Counter()
        for stack in stacks:
            if (first := self._first_own(stack)) is None:
                entries[_package(stack[-1]), None] += 1
            elif first:
                entries[_package(stack[first - 1]), stack[first][:2]] += 1
        for (package, _), count in entries.most_common(1):
            if count >= max(_MANY_LINES, len(stacks) / 2):
                return package
        return None


def _package(frame: Frame) -> str | None:
    found = _INSTALLED.search(frame.file)
    return found[1] if found else None
