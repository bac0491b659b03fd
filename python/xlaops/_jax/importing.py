"""Waits for the user's code to import a module, so that we need not import it first.

JAX reads its environment as it is imported, and other libraries are slow to import or absent.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    """Watches the module, and our own modules too: `act` could not use a half-imported one."""

    def __init__(self, module_name: str, act: Callable[[], None]) -> None:
        self._module_name = module_name
        self._act: Callable[[], None] | None = act
        self._searching: set[str] = set()
        self._imports_under_way = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_watched = name == self._module_name or name.startswith("xlaops.")
        if name in self._searching or not self._act or not is_watched:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec:
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        load = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            # pytest has one loader for all the modules that it rewrites.
            vars(loader).pop("exec_module", None)
            self._imports_under_way += 1
            try:
                load(module)
            finally:
                self._imports_under_way -= 1
            self.act_if_due()

        loader.exec_module = exec_module

    def act_if_due(self) -> None:
        if self._act and self._module_name in sys.modules and not self._imports_under_way:
            act, self._act = self._act, None
            act()


@contextmanager
def once_imported(module_name: str, act: Callable[[], None]) -> Iterator[None]:
    """Calls `act` before the import returns to the user's code, or at once if it already has."""
    finder = _Finder(module_name, act)
    finder.act_if_due()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def once_jax_is_imported(act: Callable[[], None]) -> AbstractContextManager[None]:
    return once_imported("jax", act)
