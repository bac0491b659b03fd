"""Finds `FILE:FUNCTION`, running the file as Python would but for its `__main__` block."""

import ast
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from xlaops._program.errors import UsageError, unreadable


def function(text: str, wanted: str = "FILE:FUNCTION") -> Callable[..., Any]:
    """FILE is a path or a module's dotted name, and FUNCTION may be dotted too.

    A file runs once, however many of its functions are asked for.
    """
    file, _, name = text.rpartition(":")
    if not file or not _is_dotted(name):
        raise unreadable(text, wanted)
    found: object = _run(_spec(file))
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise UsageError(f"{file} has no function {name[:60]!r}")
    return found


def forget(text: str) -> None:
    """Makes the file of `FILE:FUNCTION` run again when it is next asked for."""
    del sys.modules[_run(_spec(text.rpartition(":")[0])).__name__]


def _spec(file: str) -> ModuleSpec:
    is_module = _is_dotted(file) and not file.endswith(".py") and not os.path.isfile(file)
    return _module_spec(file) if is_module else _file_spec(file)


def _is_dotted(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))


def _module_spec(name: str) -> ModuleSpec:
    """Finds a module as `python -m` does."""
    _search_first(Path.cwd())
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        # Otherwise a package on the way exists, and itself imports what is missing.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None or not isinstance(spec.loader, SourceFileLoader):
        raise UsageError(f"cannot open {name[:200]!r}: there is no such file or Python module")
    return spec


def _file_spec(file: str) -> ModuleSpec:
    """Prepares a file to run as under `python FILE`, or `python -m` if it needs its package."""
    try:
        path = Path(file).resolve(strict=True)
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"cannot open {file[:200]!r}: {cause}") from None
    nodes = ast.walk(ast.parse(source, str(path)))
    levels = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
    # A package need not have an `__init__.py`, but it reaches as high as its relative imports.
    root = next(
        (
            folder
            for folder in path.parents[levels:]
            if not (folder / "__init__.py").is_file() or not folder.name.isidentifier()
        ),
        path.parent,
    )
    packages = path.parent.relative_to(root).parts
    _search_first(root if levels else path.parent)
    if packages:
        # A package's own `random.py` must not stand in for Python's, which JAX is about to import.
        _search_first(Path(sysconfig.get_path("stdlib")))
    sys.path.extend({str(root), str(path.parent)}.difference(sys.path))
    name = ".".join((*packages, path.stem.replace(".", "_")))
    spec = importlib.util.spec_from_file_location(
        name, path, loader=SourceFileLoader(name, str(path))
    )
    assert spec
    if levels and packages:
        importlib.import_module(".".join(packages))
    return spec


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _is_importable(spec: ModuleSpec) -> bool:
    """Whether importing its name would run this very file, and no package before it."""
    if spec.name in sys.modules or (spec.parent and spec.parent not in sys.modules):
        return False
    found = importlib.util.find_spec(spec.name)
    return found is not None and found.origin == spec.origin


def _run(spec: ModuleSpec) -> ModuleType:
    assert spec.origin and isinstance(spec.loader, SourceFileLoader)
    # Like `__main__`, this name takes the place of no module, even if the file is `random.py`.
    name = f"xlaops_user_{spec.name.replace('.', '_')}"
    for known in map(sys.modules.get, (spec.name, name)):
        if known and getattr(known, "__file__", None) == spec.origin:
            return known
    if _is_importable(spec):
        # A child process can then unpickle the file's functions.
        name = spec.name
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__name__ = name
    sys.argv[:1] = [spec.origin]
    try:
        code = spec.loader.source_to_code(spec.loader.get_data(spec.origin), spec.origin)
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
