"""Reads from an error's frames what JAX was doing when it refused to trace a program.

If a version of JAX gives its variables other names, these find nothing, and its own error stands.
"""

import os
import textwrap
import traceback
from collections.abc import Callable, Collection, Hashable
from types import FrameType
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location, is_users

Frames = list[tuple[FrameType, int]]
#: How much of an error's message is shown.
MAX_WIDTH = 400


class Call(NamedTuple):
    function: str
    arguments: dict[str, Any]
    #: The size of each named axis around it.
    sizes: dict[Hashable, int]
    source: Location


def frames_of_failure(fail: Callable[[], object]) -> Frames:
    """Runs `fail`, and returns its frames, outermost first, with those that JAX hides."""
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


def summary(error: BaseException) -> str:
    """Returns the error's type and the start of its message."""
    first = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": .")
    return textwrap.shorten(first, MAX_WIDTH)


def is_in(frame: FrameType, *path: str) -> bool:
    file = frame.f_code.co_filename
    return file.endswith(os.path.join("", *path)) and not is_users(file)


def failed_collective(frames: Frames, functions: Collection[str]) -> Call | None:
    """Returns the call of one of these `lax` functions, if the failure is inside one."""
    sizes: dict[Hashable, int] = {}
    for depth, (frame, _) in enumerate(frames):
        code, variables = frame.f_code, frame.f_locals
        if is_users(code.co_filename):
            continue
        if is_in(frame, "lax", "parallel.py") and code.co_name in functions:
            source = locations.locate(locations.stack_of_frames(frames[:depth]))
            return Call(code.co_name, dict(variables), sizes, source)
        if is_in(frame, "shard_map.py"):
            sizes |= getattr(variables.get("mesh"), "shape", {})
        elif hasattr(variables.get("axis_data"), "name"):
            sizes[variables["axis_data"].name] = variables["axis_data"].size
    return None


def wanted_shardings(frames: Frames) -> list[tuple[Any, NamedSharding]]:
    """Returns each operand of a `shard_map` that refused them, with the sharding it wanted.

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
