"""What JAX was doing when it refused to trace a program, read from the error's frames.

If a version of JAX names its variables otherwise, these find nothing, and its own error stands.
"""

import linecache
import os
import textwrap
import traceback
from collections.abc import Callable, Collection, Hashable
from types import FrameType
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

from xlaops._jax.sources import is_users

Frames = list[tuple[FrameType, int]]
#: How much of an error is shown.
MAX_FRAMES, MAX_LINES, MAX_WIDTH = 3, 6, 400


class Call(NamedTuple):
    function: str
    arguments: dict[str, Any]
    #: Of the named axes around it.
    sizes: dict[Hashable, int]
    source: str | None


def frames_of_failure(fail: Callable[[], object]) -> Frames:
    """Runs `fail` for its frames, outermost first, with those that JAX would hide."""
    config: Any = jax.config
    setting = config.jax_traceback_filtering
    config.update("jax_traceback_filtering", "off")
    try:
        fail()
    except Exception as error:
        return list(traceback.walk_tb(error.__traceback__))
    finally:
        config.update("jax_traceback_filtering", setting)
    return []


def _users_lines(error: BaseException) -> list[tuple[str, int, str]]:
    """The file, the line and the function of each frame of the user's, outermost first."""
    codes = ((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
    found = [(code.co_filename, line, code.co_name) for code, line in codes]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        found.append((error.filename, error.lineno, "<module>"))
    return [each for each in found if is_users(each[0])]


def user_source(error: BaseException) -> str | None:
    """`path:line` of the user's innermost frame."""
    return next((f"{file}:{line}" for file, line, _ in reversed(_users_lines(error))), None)


def _message(error: BaseException) -> list[str]:
    lines = [line for line in f"{type(error).__name__}: {error}".splitlines() if line.strip()]
    shown = [line if len(line) <= MAX_WIDTH else f"{line[:MAX_WIDTH]}..." for line in lines]
    return shown[:MAX_LINES] + ["..."] * (len(lines) > MAX_LINES)


def summary(error: BaseException) -> str:
    """The error's type and the first line of its message."""
    return _message(error)[0].rstrip(": .")


def described(error: BaseException) -> str:
    """The user's last frames and the start of the message, in place of a traceback."""
    frames = _users_lines(error)
    # In a library's code, the last line of the user's own still matters.
    own = [each for each in frames if "-packages" not in each[0]][-1:]
    last = frames[-MAX_FRAMES:]
    lines = []
    for file, number, function in last if set(own) <= set(last) else own + last[1:]:
        lines.append(f"{file}:{number}: in {function}")
        if code := linecache.getline(file, number).strip():
            lines.append(f"    {textwrap.shorten(code, MAX_WIDTH)}")
    return "\n".join([*lines, *_message(error)])


def is_in(frame: FrameType, *path: str) -> bool:
    file = frame.f_code.co_filename
    return file.endswith(os.path.join("", *path)) and not is_users(file)


def failed_collective(frames: Frames, functions: Collection[str]) -> Call | None:
    """The call of one of these `lax` functions that the failure is inside."""
    sizes: dict[Hashable, int] = {}
    source = None
    for frame, line in frames:
        code, variables = frame.f_code, frame.f_locals
        if is_users(code.co_filename):
            source = f"{code.co_filename}:{line}"
        elif is_in(frame, "lax", "parallel.py") and code.co_name in functions:
            return Call(code.co_name, dict(variables), sizes, source)
        elif is_in(frame, "shard_map.py"):
            sizes |= getattr(variables.get("mesh"), "shape", {})
        elif hasattr(variables.get("axis_data"), "name"):
            sizes[variables["axis_data"].name] = variables["axis_data"].size
    return None


def wanted_shardings(frames: Frames) -> list[tuple[Any, NamedSharding]]:
    """Each operand of a `shard_map` that failed before its body, and how it had to be sharded.

    On a mesh with explicit axes, newer versions of JAX do not reshard an operand.
    """
    if not frames or not is_in(frame := frames[-1][0], "shard_map.py"):
        return []
    mesh, operands, specs = map(frame.f_locals.get, ("mesh", "dyn_args", "in_specs_flat"))
    if mesh is None or operands is None or specs is None or not mesh.explicit_axes:
        return []
    return [
        (operand, NamedSharding(mesh.abstract_mesh, spec))
        for operand, spec in zip(operands, specs, strict=False)
        if isinstance(spec, PartitionSpec)
    ]
