"""Which line of the user's program made an equation."""

import functools
import inspect
import os
import sysconfig
from collections.abc import Iterable, Iterator
from typing import Any

import jax

_JAX = os.path.dirname(inspect.getfile(jax)) + os.sep
_XLAOPS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTHON = sysconfig.get_path("stdlib") + os.sep


def is_jaxs(file: str) -> bool:
    return file.startswith(_JAX)


def is_installed(file: str) -> bool:
    return f"site-packages{os.sep}" in file or f"dist-packages{os.sep}" in file


@functools.lru_cache(1024)
def is_users(file: str) -> bool:
    # Outside a virtual environment, packages are installed below the standard library.
    is_pythons = file.startswith(_PYTHON) and not is_installed(file)
    return not (is_pythons or file.startswith((_JAX, _XLAOPS, "<frozen")))


def user_lines(traceback: Any) -> Iterator[str]:
    """`path:line` of each frame of the user's, innermost first."""
    for code, instruction in zip(*traceback.raw_frames() if traceback else (), strict=True):
        if is_users(code.co_filename):
            yield f"{code.co_filename}:{traceback.code_addr2line(code, instruction)}"


def user_line(tracebacks: Iterable[Any]) -> str | None:
    """`path:line` of the innermost frame of the user's, in the first traceback that has one."""
    return next((line for traceback in tracebacks for line in user_lines(traceback)), None)


def is_made_by(equation: Any, function: str) -> bool:
    """Whether the equation, or the one that it is the transpose of, came from JAX's `function`."""
    traceback = equation.source_info.traceback
    for code in traceback.raw_frames()[0] if traceback else ():
        if not is_jaxs(code.co_filename):
            break
        if function in code.co_qualname.split("."):
            return True
    return False
