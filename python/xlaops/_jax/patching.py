"""Replaces functions and properties of JAX and Python for the length of a `with` block."""

import collections
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
#: Maps an object and a name in it to the replacement, which is called with the original function
#: and then the call's arguments. For a property, the original is its getter.
Replacements = Mapping[tuple[object, str], Function]

_JAX_PRIVATE_MODULE = re.compile(r"jax(\.\w+)*\._")


class _Target:
    """One patched attribute.

    It is never freed: a module that is imported during a patch may keep a reference to `wrapper`.
    """

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name, self.original = owner, name, getattr(owner, name)
        #: How many open blocks, in any thread, replace it.
        self.users = 0
        is_property = isinstance(self.original, property)
        function = self.original.fget if is_property else self.original

        def call(*args: Any, **kwargs: Any) -> Any:
            for scope in reversed((*_PROCESS_SCOPES, *_THREAD.scopes)):
                if replacement := scope.get(self):
                    return replacement(function, *args, **kwargs)
            return function(*args, **kwargs)

        if isinstance(owner, ModuleType):
            functools.update_wrapper(call, function, updated=())
        self.wrapper = property(call) if is_property else call


#: The replacements of one `with` block. It is emptied when the block ends.
_Scope = dict[_Target, Function]


class _ThreadState(threading.local):
    scopes: tuple[_Scope, ...] = ()


_target = functools.cache(_Target)
_THREAD = _ThreadState()
_PROCESS_SCOPES: list[_Scope] = []
_LOCK = threading.RLock()


def own(owner: object, name: str) -> Function:
    """Returns the original function, whether or not it is replaced just now."""
    function: Function = _target(owner, name).original
    return function


def is_private_to_jax(module_name: str) -> bool:
    return bool(_JAX_PRIVATE_MODULE.match(module_name))


@contextmanager
def replaced(functions: Replacements, *, all_threads: bool = True) -> Iterator[None]:
    """Applies the replacements within the block. Blocks nest, and the innermost one wins.

    Without `all_threads` only this thread sees them, and those that it hands them to by `carried`.
    """
    with _LOCK:
        scope = {_target(*place): function for place, function in functions.items()}
        _count_users(scope, +1)
    try:
        with _in_process(scope) if all_threads else _in_thread((*_THREAD.scopes, scope)):
            yield
    finally:
        with _LOCK:
            _count_users(scope, -1)
            scope.clear()


def carried() -> AbstractContextManager[None]:
    """Returns a context in which another thread sees this one's replacements, while they last."""
    return _in_thread(_THREAD.scopes)


@contextmanager
def _in_thread(scopes: tuple[_Scope, ...]) -> Iterator[None]:
    before, _THREAD.scopes = _THREAD.scopes, scopes
    try:
        yield
    finally:
        _THREAD.scopes = before


@contextmanager
def _in_process(scope: _Scope) -> Iterator[None]:
    _PROCESS_SCOPES.append(scope)
    try:
        yield
    finally:
        with _LOCK:
            _PROCESS_SCOPES[:] = [other for other in _PROCESS_SCOPES if other is not scope]


def _count_users(targets: Iterable[_Target], change: int) -> None:
    """Installs a wrapper for its first user, and restores the original after its last.

    A module's function is swapped in every module, to reach `from jax import devices`. JAX's
    private modules keep the original.
    """
    swaps = collections.defaultdict(list)
    for target in targets:
        was_used = target.users > 0
        target.users += change
        if was_used == (target.users > 0):
            continue
        old, new = (
            (target.wrapper, target.original) if was_used else (target.original, target.wrapper)
        )
        setattr(target.owner, target.name, new)
        if isinstance(target.owner, ModuleType):
            swaps[target.name].append((old, new))
    for module_name, module in list(sys.modules.items()) if swaps else ():
        # Reading any attribute of a lazy module, which has a type of its own, would load it.
        if type(module) is ModuleType and not is_private_to_jax(module_name):
            names = vars(module)
            for name in names.keys() & swaps.keys():
                for old, new in swaps[name]:
                    if names[name] is old:
                        names[name] = new
