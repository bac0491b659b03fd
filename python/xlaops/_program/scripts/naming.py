"""Names arrays as the script does, by looking through the variables of its running functions."""

import math
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import jax
from jax.sharding import NamedSharding

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location
from xlaops._fake_devices.allocations import Allocation
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jaxpr import jaxprs

#: A longer container holds data, and is not searched.
_MAX_ITEMS = 5000
#: How many plain objects deep an array is looked for, as in `self.trainer.state`.
_MAX_DEPTH = 2
_POSITION = re.compile(r"\[\d+\]|\[<flat index \d+>\]")


class Variables:
    """The arrays that the calling thread's functions can reach, each with its clearest name."""

    def __init__(self) -> None:
        self._names: dict[Allocation, str] = {}
        for name, array in _arrays_in(frame for frame, _ in traceback.walk_stack(sys._getframe())):
            if isinstance(array, Unallocated):
                known = self._names.get(array.allocation, name)
                self._names[array.allocation] = min(known, name, key=_obscurity)

    def name_of(self, allocation: Allocation) -> str | None:
        return self._names.get(allocation)

    def clearest_name(self, operand: Any, given: str | None) -> str:
        """A wrapper such as `nnx.jit` flattens the state, so JAX knows it as `states[0][9]`."""
        found = self.name_of(operand.allocation) if isinstance(operand, Unallocated) else None
        return min(filter(None, (given, found)), key=_obscurity, default="")


def _obscurity(name: str) -> tuple[bool, int]:
    """A name that ends in a position says less than one that ends in a word."""
    return bool(re.search(rf"(?:{_POSITION.pattern})$", name)), len(_POSITION.findall(name))


def _arrays_in(frames: Iterable[FrameType]) -> Iterator[tuple[str, Any]]:
    seen: dict[int, object] = {}
    for frame in frames:
        if locations.is_users(frame.f_code.co_filename):
            for name, value in list(frame.f_locals.items()):
                if not name.startswith("__"):
                    yield from _arrays_of(name, value, _MAX_DEPTH, seen)


def _arrays_of(
    name: str, value: Any, depth: int, seen: dict[int, object]
) -> Iterator[tuple[str, Any]]:
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen[id(value)] = value
    try:
        leaves = jax.tree.leaves_with_path(value, is_leaf=_is_data)
    except Exception:
        # The user's own flattening rules may refuse, and a name is only a help.
        return
    for path, leaf in leaves:
        whole_name = name + jax.tree_util.keystr(path).removesuffix(".value")
        if issubclass(type(leaf), Unallocated) or hasattr(type(leaf), "shape"):
            yield whole_name, leaf
        if depth and not issubclass(type(leaf), type | ModuleType | Unallocated):
            for key, part in list(_attributes(leaf).items()):
                yield from _arrays_of(f"{whole_name}.{key}", part, depth - 1, seen)


def _attributes(value: object) -> dict[str, Any]:
    """Reads an object's fields without running any of its own code."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _is_data(value: Any) -> bool:
    return type(value) in (list, tuple, dict) and len(value) > _MAX_ITEMS


def uneven_array(error: BaseException) -> str | None:
    """Names the array, the dimension and the axes, if JAX refused a shape that does not divide."""
    if not re.search("divi[sd]", str(error)):
        return None
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    for frame, _ in frames:
        if locations.is_users(frame.f_code.co_filename):
            break
        variables = frame.f_locals
        aval_shape = getattr(variables.get("aval"), "shape", None)
        shape: Any = variables.get("global_shape", variables.get("shape", aval_shape))
        for sharding in variables.values() if isinstance(shape, tuple) else ():
            if isinstance(sharding, NamedSharding) and (
                fault := _uneven_dimension(shape, sharding)
            ):
                return f"{_name_by_shape(frames, shape)} has the shape {shape}, and {fault}"
    return None


def _uneven_dimension(shape: tuple[int, ...], sharding: NamedSharding) -> str | None:
    for dim, (size, axes) in enumerate(zip(shape, jaxprs.partitions(sharding.spec), strict=False)):
        sizes = {axis: sharding.mesh.shape.get(axis, 1) for axis in axes}
        if size % (count := math.prod(sizes.values())):
            padded = size + -size % count
            named = " and ".join(f"{axis!r} ({n})" for axis, n in sizes.items() if n > 1)
            return (
                f"its dimension {dim}, of size {size}, does not divide into {count} shards along "
                f"the mesh axis {named}. Pad it to {padded}, or shard it differently"
            )
    return None


def _name_by_shape(frames: list[tuple[FrameType, int]], shape: tuple[int, ...]) -> str:
    """Prefers JAX's name for the argument or the result, then a variable of the failing line."""
    for frame, _ in frames:
        if frame.f_code.co_name == "pjit_check_aval_sharding" and frame.f_locals.get("name"):
            return str(frame.f_locals["name"])
    names = []
    for frame, line in frames:
        words = re.findall(r"\w+", Location(frame.f_code.co_filename, line).code)
        for name, array in _arrays_in([frame]):
            if re.split(r"\W", name)[0] in words and getattr(array, "shape", None) == shape:
                names.append(name)
        # In the lambda of a `tree.map` the array is an `x`, and its path shows further out.
        if names and frame.f_code.co_name != "<lambda>":
            break
    return max(names, key=len, default="an array")
