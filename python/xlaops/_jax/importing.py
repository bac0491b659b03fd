"""Waits for the user's code to import JAX, which reads its environment as it is imported."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    """Our own modules are watched too: `act` could not use one that is half imported."""

    def __init__(self, act: Callable[[], None]) -> None:
        self._act: Callable[[], None] | None = act
        self._is_searching = False
        self._under_way = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_searching or not self._act or not (name == "jax" or name.startswith("xlaops.")):
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec:
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        load = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            # pytest has one loader for all the modules that it rewrites.
            vars(loader).pop("exec_module", None)
            self._under_way += 1
            try:
                load(module)
            finally:
                self._under_way -= 1
            self.act_if_due()

        loader.exec_module = exec_module

    def act_if_due(self) -> None:
        if self._act and "jax" in sys.modules and not self._under_way:
            act, self._act = self._act, None
            act()


@contextmanager
def once_jax_is_imported(act: Callable[[], None]) -> Iterator[None]:
    """Acts before the import returns to the user's code, or at once if that is in the past."""
    finder = _Finder(act)
    finder.act_if_due()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
