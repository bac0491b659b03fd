"""Finds the Flax nnx objects that a step is bound to, and gives it copies that hold tracers.

An nnx step changes its model and optimizer in place. JAX sees that state only if it is traced as
inputs, and the caller's own objects must not be left holding tracers.
"""

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax

from xlaops._diagnostics.locations import is_users

#: How many partials, closures and containers deep a step's state is looked for.
_MAX_DEPTH = 5
#: A longer list or dict holds data, and is not searched.
_MAX_ITEMS = 100


def _nnx() -> Any:
    """Flax is no dependency of ours, and a program that has not imported it has no such state."""
    return sys.modules.get("flax.nnx")


def is_node(value: object) -> bool:
    nnx = _nnx()
    return nnx is not None and isinstance(value, nnx.Pytree | nnx.Variable)


def rebound(
    value: Any, replace: Callable[[str, Any], Any], name: str = "step", depth: int = _MAX_DEPTH
) -> Any:
    """Returns `value` with `replace(name, node)` for each nnx object that it is bound to.

    Whatever holds a replaced object is copied. All else stays the same object.
    """
    if is_node(value):
        return replace(name, value)
    if not depth or _nnx() is None:
        return value
    parts, assemble = _parts(value, name)
    replaced = [rebound(part, replace, part_name, depth - 1) for part_name, part in parts]
    is_same = all(new is old for new, (_, old) in zip(replaced, parts, strict=True))
    return value if is_same else assemble(replaced)


_Parts = tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]]


def _parts(value: Any, name: str) -> _Parts:
    """Lists what `value` holds, by name, with a function that builds its like from other parts."""
    if isinstance(value, functools.partial):
        count, keywords = len(value.args), value.keywords
        named = [
            (name, value.func),
            *zip(argument_names(value.func, count), value.args, strict=True),
        ]
        return [*named, *keywords.items()], lambda new: functools.partial(
            *new[: 1 + count], **dict(zip(keywords, new[1 + count :], strict=True))
        )
    if isinstance(value, types.MethodType):
        return [("self", value.__self__)], lambda new: types.MethodType(value.__func__, new[0])
    if isinstance(value, types.FunctionType):
        return _parts_of_function(value)
    if type(value) in (tuple, list) and len(value) <= _MAX_ITEMS:
        return [(f"{name}[{k}]", item) for k, item in enumerate(value)], type(value)
    if type(value) is dict and len(value) <= _MAX_ITEMS:
        items = [(f"{name}[{key!r}]", item) for key, item in value.items()]
        return items, lambda new: dict(zip(value, new, strict=True))
    # A jitted function's closure is a constant of its program, which no call can change.
    is_opaque = isinstance(value, type | types.ModuleType | jax.stages.Wrapped)
    attributes = {} if is_opaque else dict(getattr(value, "__dict__", {}))

    def assemble(new: list[Any]) -> Any:
        vars(other := copy.copy(value)).update(zip(attributes, new, strict=True))
        return other

    return [(f"{name}.{key}", item) for key, item in attributes.items()], assemble


def _parts_of_function(function: types.FunctionType) -> _Parts:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    held = {}
    for name, cell in cells.items():
        # A cell is empty until its variable is assigned.
        with suppress(ValueError):
            held[name] = cell.cell_contents
    used = code.co_names if is_users(code.co_filename) else ()
    shared = {name: function.__globals__[name] for name in used if name in function.__globals__}

    def assemble(new: list[Any]) -> Any:
        closure = cells | dict(zip(held, map(types.CellType, new), strict=False))
        namespace = function.__globals__ | dict(zip(shared, new[len(held) :], strict=True))
        other = types.FunctionType(
            code, namespace, None, function.__defaults__, (*closure.values(),)
        )
        other.__kwdefaults__ = function.__kwdefaults__
        return other

    return [*held.items(), *shared.items()], assemble


def argument_names(function: Any, count: int) -> list[str]:
    """Names positional arguments as JAX does: by their parameters, or else as `args[k]`."""
    try:
        bound = inspect.signature(function).bind_partial(*range(count))
    except (TypeError, ValueError):
        return [f"args[{k}]" for k in range(count)]
    names = []
    for name, value in bound.arguments.items():
        names += [f"{name}[{k}]" for k in range(len(value))] if type(value) is tuple else [name]
    return names


class State:
    """The arrays of some nnx objects. One that several of them share counts once."""

    def __init__(self, names: Sequence[str], nodes: Sequence[Any]) -> None:
        self._names = names
        self._graph, state = _nnx().split(tuple(nodes), graph=True)
        leaves, self._tree = jax.tree.flatten_with_path(state)
        #: By names such as `model.layers[0].kernel`.
        self.arrays = {self._name(path): leaf for path, leaf in leaves}

    def copies(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """Returns new objects that hold these arrays."""
        nodes: Sequence[Any] = _nnx().merge(self._graph, jax.tree.unflatten(self._tree, arrays))
        return nodes

    def _name(self, path: Sequence[Any]) -> str:
        # The last key of a variable leads to its value.
        node, *keys = (key.key for key in path if isinstance(key, jax.tree_util.DictKey))
        suffix = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in keys)
        return f"{self._names[node]}{suffix}"
