"""Puts other functions in the place of some of JAX's and Python's public ones, for a while."""

import collections
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
#: For an object and a name in it, a function that takes the original, and then its arguments.
Replacements = Mapping[tuple[object, str], Function]

_JAXS_INSIDES = re.compile(r"jax(\.\w+)*\._")


class _Switch:
    """Lasts, since a module that is imported meanwhile may keep `call`."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name, self.own = owner, name, getattr(owner, name)
        #: Innermost last.
        self.replacements: list[Function] = []

        @functools.wraps(self.own, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            if self.replacements:
                return self.replacements[-1](self.own, *args, **kwargs)
            return self.own(*args, **kwargs)

        self.call = call


_switch = functools.cache(_Switch)


def own(module: ModuleType, name: str) -> Function:
    """JAX's own function, whether or not it is replaced just now."""
    function: Function = _switch(module, name).own
    return function


def _rebind(pairs: Mapping[_Switch, tuple[Function, Function]]) -> None:
    """In every module, to reach `from jax import devices`. JAX's insides keep the truth."""
    changes = collections.defaultdict(list)
    for switch, (old, new) in pairs.items():
        if isinstance(switch.owner, ModuleType):
            changes[switch.name].append((old, new))
        else:
            setattr(switch.owner, switch.name, new)
    for module_name, module in list(sys.modules.items()) if changes else ():
        # Reading any attribute of a lazy module, which has a type of its own, would load it.
        if type(module) is ModuleType and not _JAXS_INSIDES.match(module_name):
            names = vars(module)
            for name in names.keys() & changes.keys():
                for old, new in changes[name]:
                    if names[name] is old:
                        names[name] = new


@contextmanager
def replaced(functions: Replacements) -> Iterator[None]:
    """It holds in all threads, and nests."""
    switches = {_switch(*place): new for place, new in functions.items()}
    first = [switch for switch in switches if not switch.replacements]
    for switch, new in switches.items():
        switch.replacements.append(new)
    try:
        _rebind({switch: (switch.own, switch.call) for switch in first})
        yield
    finally:
        for switch, new in switches.items():
            switch.replacements.remove(new)
        _rebind({switch: (switch.call, switch.own) for switch in first})
