"""The settings that `plan` chooses among: each way to size a mesh, with each choice of options.

The command reads its flags with this module, so it loads no JAX.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlaops._diagnostics import units
from xlaops._inspect.report import totals
from xlaops._native import refusal
from xlaops._program.topologies import MAX_AXES, Topology

Sizes = dict[str, int]
#: Each takes a second or more. Five axes of 8,192 devices give 2,380 meshes.
MAX_SETTINGS = 5000


@dataclass(frozen=True, eq=False)
class Setting:
    """A mesh, and a value for each option. It equals only itself, since values may be anything."""

    mesh: Sizes
    options: dict[str, Any]
    #: The position of each option's value in the list that it came from.
    choices: tuple[int, ...]


def described(mesh: Sizes, options: Mapping[str, Any]) -> str:
    """Returns text such as `fsdp=4,tp=2 batch=8 remat=full`."""
    words = (f"{name}={spelt(value)}" for name, value in options.items())
    return " ".join(filter(None, [units.mesh(mesh), *words]))


def spelt(value: Any) -> str:
    """A function, such as a policy of `jax.checkpoint`, goes by its name."""
    return str(getattr(value, "__name__", value))[:100]


def combined(meshes: Sequence[Sizes], options: Any, *, op: str) -> list[Setting]:
    """Pairs each mesh with each choice of the caller's `{"batch": [2, 4]}`."""
    if not isinstance(options, Mapping):
        message = "options must map names to lists of values, as in {'batch': [2, 4]}"
        raise refusal(op, "options", f"{message}; got {repr(options)[:100]}")
    lists = {name: _values(name, values, op) for name, values in options.items()}
    if (count := len(meshes) * math.prod(map(len, lists.values()))) > MAX_SETTINGS:
        message = f"the meshes and options give {count} settings, and the limit is {MAX_SETTINGS}"
        raise refusal(op, "options", message)
    return [
        Setting(mesh, {name: lists[name][k] for name, k in zip(lists, ks, strict=True)}, ks)
        for mesh in meshes
        for ks in itertools.product(*(range(len(values)) for values in lists.values()))
    ]


def _values(name: Any, values: Any, op: str) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    listed = list(itertools.islice(values, MAX_SETTINGS + 1)) if is_list else []
    if not isinstance(name, str) or not listed:
        got = f"{repr(name)[:60]}: {repr(values)[:60]}"
        raise refusal(op, "options", f"an option needs a name and a list of values, got {got}")
    return listed


def meshes(topology: Topology, axes: Mapping[str, int | None], *, op: str) -> list[Sizes]:
    """Lists each way to size the axes so that they cover the slices. A given size is kept."""
    if len(axes) > MAX_AXES:
        raise refusal(op, "axes", f"a mesh may have at most {MAX_AXES} axes")
    free = [name for name, size in axes.items() if size is None]
    left, rest = divmod(topology.device_count, math.prod(filter(None, axes.values())))
    splits = list(itertools.islice(_products(0 if rest else left, len(free)), MAX_SETTINGS + 1))
    if len(splits) > MAX_SETTINGS:
        message = f"{len(free)} axes of {left} devices give more than {MAX_SETTINGS} meshes"
        raise refusal(op, "axes", f"{message}; give some axes a size")
    sized: list[Any] = [{**axes, **dict(zip(free, split, strict=True))} for split in splits]
    if found := [mesh for mesh in sized if next(iter(mesh.values())) % topology.slices == 0]:
        return found
    given = ",".join(name if size is None else f"{name}={size}" for name, size in axes.items())
    where = totals.slice_name(str(topology), topology.slices)
    message = f"no sizes of {given} cover the {topology.device_count} devices of {where}"
    if topology.slices > 1:
        message += ", with the first axis spanning the slices"
    raise refusal(op, "device_count", message)


def _products(count: int, factors: int) -> Iterator[tuple[int, ...]]:
    """Yields each way to write `count` as a product of so many factors, in falling order."""
    if not factors:
        if count == 1:
            yield ()
        return
    small = [factor for factor in range(1, math.isqrt(count) + 1) if count % factor == 0]
    for first in sorted({*small, *(count // factor for factor in small)}, reverse=True):
        for others in _products(count // first, factors - 1):
            yield first, *others
