"""Locations in the user's code, and the one policy that picks the line to report.

A stack is read from a JAX traceback, an exception or a compiled module. Frames of Python, JAX and
xlaops are dropped from it. A `Locator` then picks the user's line among those that are left.
"""

import contextlib
import functools
import importlib.util
import inspect
import linecache
import os
import re
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self

_JAX = os.path.dirname(getattr(importlib.util.find_spec("jax"), "origin", "")) + os.sep
_XLAOPS = os.path.dirname(os.path.dirname(__file__)) + os.sep
# `sysconfig` may name this folder through a link, which the file names of frames do not.
_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__) + os.sep
_INSTALLED = re.compile(r"(?:site|dist)-packages[\\/]([^\\/]+)")
#: A line that stands for this many lines of a package, and for half the program, only launches it.
_MANY_LINES = 30


class Location(str):
    """A line of source. It is the text `path:line`, as the public API gives it, with its parts."""

    path: str
    line: int
    #: The lines that call this one, innermost first.
    callers: tuple["Location", ...]
    #: The innermost line of an installed library that this line calls, if the op is made there.
    inside: "Location | None"

    def __new__(
        cls,
        path: str,
        line: int,
        callers: tuple["Location", ...] = (),
        inside: "Location | None" = None,
    ) -> Self:
        self = super().__new__(cls, f"{path}:{line}" if path else "")
        self.path, self.line, self.callers, self.inside = path, line, callers, inside
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.path, self.line

    @property
    def code(self) -> str:
        """The text of the line with its spacing normalized, or nothing if it cannot be read."""
        return " ".join(linecache.getline(self.path, self.line).split())

    @property
    def described(self) -> str:
        """The location for a message, with the library's line if there is one."""
        return f"{self} (in {self.inside})" if self.inside else str(self)


#: Stands for a location that JAX did not record. It is false.
NOWHERE = Location("", 0)
#: The frames of a call that are not Python's, JAX's or ours, innermost first.
Stack = tuple[Location, ...]


def is_in_jax(path: str) -> bool:
    return path.startswith(_JAX)


@functools.lru_cache(4096)
def installed_package(path: str) -> str | None:
    """Returns the name of the installed package that holds the file, if one does."""
    found = _INSTALLED.search(path)
    return found[1] if found else None


@functools.lru_cache(4096)
def is_users(path: str) -> bool:
    """Tells whether the file belongs to the user's program, which includes its libraries."""
    # Outside a virtual environment, packages are installed below the standard library.
    is_pythons = path.startswith(_STANDARD_LIBRARY) and not installed_package(path)
    return not (is_pythons or path.startswith((_JAX, _XLAOPS, "<frozen")))


def stack_of_traceback(recorded: Any) -> Stack:
    """Reads the traceback that JAX records with an equation. It may be None."""
    frames = zip(*recorded.raw_frames(), strict=True) if recorded else ()
    return tuple(
        _frame(code.co_filename, recorded.code_addr2line(code, instruction))
        for code, instruction in frames
        if is_users(code.co_filename)
    )


_frame = functools.lru_cache(1 << 14)(Location)


def stack_of_frames(frames: Iterable[tuple[Any, int]]) -> Stack:
    """Reads Python's frames and their line numbers, outermost first."""
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    return tuple(Location(path, line) for path, line in reversed(places) if is_users(path))


def stack_of_error(error: BaseException) -> Stack:
    stack = stack_of_frames(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename and is_users(error.filename):
        return Location(error.filename, error.lineno or 1), *stack
    return stack


def definition_of(function: Any) -> Location:
    """Returns the line where a function of the user's is defined, through partials and wrappers."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    if not code or not is_users(code.co_filename):
        return NOWHERE
    return Location(code.co_filename, code.co_firstlineno)


class Locator:
    """Picks the user's line from a stack: its innermost frame outside installed packages.

    That is a line which the user can change or comment on. But where the model itself is an
    installed package, the user's files only launch it, so the model's package counts as theirs too.
    """

    def __init__(self, all_stacks: Callable[[], Iterable[Stack]] = tuple) -> None:
        """`all_stacks` gives those of the whole program. It is called at most once."""
        self._all_stacks = all_stacks
        self._found: dict[Stack, Location] = {(): NOWHERE}

    def locate(self, stack: Stack) -> Location:
        """A stack that lies wholly in libraries gets its innermost frame."""
        if stack not in self._found:
            depth = _depth(stack, self._model_packages) if installed_package(stack[0].path) else 0
            # The ops of an inlined function list their callers once more for each call round them.
            frame, *callers = dict.fromkeys(stack[depth:] or stack)
            inside = stack[0] if 0 < depth < len(stack) else None
            self._found[stack] = Location(frame.path, frame.line, tuple(callers), inside)
        return self._found[stack]

    def is_in_model(self, frame: Location) -> bool:
        """Tells whether a frame is of the user's own files or the model's package."""
        return not installed_package(frame.path) or not _depth((frame,), self._model_packages)

    @functools.cached_property
    def _model_packages(self) -> set[str | None]:
        """Adds packages for as long as one line, or none at all, stands for most of the program."""
        stacks, packages = set(self._all_stacks()) - {()}, set[str | None]()
        while True:
            hidden_behind: defaultdict[Stack, list[Stack]] = defaultdict(list)
            for stack in stacks:
                if depth := _depth(stack, packages):
                    hidden_behind[stack[depth : depth + 1]].append(stack[:depth])
            line, hidden = max(hidden_behind.items(), key=lambda x: len(x[1]), default=((), []))
            if len(hidden) < max(_MANY_LINES if line else 1, len(stacks) / 2):
                return packages
            packages.add(_branching_package(hidden))


def locate(stack: Stack) -> Location:
    """Picks the user's line where there is no traced program to tell a model from a library."""
    return Locator().locate(stack)


def _depth(stack: Stack, model_packages: set[str | None]) -> int:
    """Counts the frames of libraries that lie inside the user's line."""
    for depth, frame in enumerate(stack):
        package = installed_package(frame.path)
        if package is None or package in model_packages:
            return depth
    return len(stack)


def _branching_package(stacks: list[Stack]) -> str | None:
    """Finds the package in which calls fan out. The wrappers round it lie on one shared path."""
    while True:
        ((shared, _),) = Counter(stack[-1] for stack in stacks).most_common(1)
        deeper = [stack[:-1] for stack in stacks if stack[-1] == shared and stack[:-1]]
        if 2 * len(deeper) <= len(stacks):
            packages = Counter(installed_package(stack[-1].path) for stack in stacks)
            return packages.most_common(1)[0][0]
        stacks = deeper
