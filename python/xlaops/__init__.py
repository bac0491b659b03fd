"""Checked XLA ops for JAX, and four commands that test a sharded program without a TPU.

Importing this package, `infer` and `host` load no JAX. Everything else does, on first use.

PYTEST_DONT_REWRITE: pytest would warn that the package of a plugin was imported before it.
"""

import importlib as _importlib
import typing as _typing

from xlaops import _native
from xlaops import host as host
from xlaops._native import InvalidArgumentError as InvalidArgumentError
from xlaops._native import TensorSpec as TensorSpec
from xlaops._native import infer as infer
from xlaops._ops.generated import exports as _exports

if _typing.TYPE_CHECKING:
    from xlaops import moe as moe
    from xlaops import raw_ops as raw_ops
    from xlaops import testing as testing
    from xlaops import tpu as tpu
    from xlaops._check.check import check as check
    from xlaops._compare.compare import compare as compare
    from xlaops._diagnostics.findings import Finding as Finding
    from xlaops._ops.generated.exports import *  # noqa: F403
    from xlaops._ops.replicas.replicate import replicate as replicate
    from xlaops._ops.routing import Route as Route
    from xlaops._ops.routing import combine as combine
    from xlaops._ops.routing import dispatch as dispatch

__version__ = _native.VERSION
_MODULES = ("moe", "raw_ops", "testing", "tpu")
_HOMES = {
    **_exports.HOMES,
    "check": "_check.check",
    "compare": "_compare.compare",
    "Finding": "_diagnostics.findings",
    "replicate": "_ops.replicas.replicate",
    **dict.fromkeys(("Route", "combine", "dispatch"), "_ops.routing"),
}
_PUBLIC = sorted(["InvalidArgumentError", "TensorSpec", "host", "infer", *_MODULES, *_HOMES])


def _load(name: str) -> object:
    if name in _MODULES:
        return _importlib.import_module(f"xlaops.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'xlaops' has no attribute {name!r}")
    home = _importlib.import_module(f"xlaops.{_HOMES[name]}")
    return globals().setdefault(name, getattr(home, name))


def _trace(*arguments: _typing.Any) -> object:
    from xlaops._ops.arguments.functions import result_specs

    return result_specs(*arguments)


def __dir__() -> list[str]:
    return [*_PUBLIC, "__version__"]


_native.set_tracer(_trace)
if not _typing.TYPE_CHECKING:
    # A type checker that saw these would accept any misspelt name, and know none of the right ones.
    __all__ = _PUBLIC
    __getattr__ = _load
