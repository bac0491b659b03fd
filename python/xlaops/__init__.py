"""XLA's operators for Python, with a front door that cannot crash.

Importing this package, `infer` and `host` load no JAX. Everything else does, on first use.
"""

import importlib as _importlib
import typing as _typing

from xlaops import _native, host
from xlaops._native import InvalidArgumentError, TensorSpec, infer

if _typing.TYPE_CHECKING:
    from xlaops import raw_ops, tpu
    from xlaops._functions import (
        all_gather,
        all_to_all,
        all_to_all_tuple,
        broadcast_helper,
        collective_permute,
        cond,
        conv,
        cross_replica_sum,
        dequantize,
        dot_general,
        dynamic_slice,
        dynamic_update_slice,
        einsum,
        gather,
        key_value_sort,
        pad,
        ragged_all_to_all,
        recv,
        reduce,
        reduce_precision,
        reduce_scatter,
        reduce_window,
        replica_id,
        scatter,
        select_and_scatter,
        self_adjoint_eig,
        send,
        sharding,
        sort,
        svd,
        variadic_reduce,
        variadic_sort,
        while_loop,
    )
    from xlaops._replicas.replicate import replicate
    from xlaops._routing import Route, combine, dispatch

__version__ = _native.VERSION
__all__ = [
    "InvalidArgumentError",
    "Route",
    "TensorSpec",
    "all_gather",
    "all_to_all",
    "all_to_all_tuple",
    "broadcast_helper",
    "collective_permute",
    "combine",
    "cond",
    "conv",
    "cross_replica_sum",
    "dequantize",
    "dispatch",
    "dot_general",
    "dynamic_slice",
    "dynamic_update_slice",
    "einsum",
    "gather",
    "host",
    "infer",
    "key_value_sort",
    "pad",
    "ragged_all_to_all",
    "raw_ops",
    "recv",
    "reduce",
    "reduce_precision",
    "reduce_scatter",
    "reduce_window",
    "replica_id",
    "replicate",
    "scatter",
    "select_and_scatter",
    "self_adjoint_eig",
    "send",
    "sharding",
    "sort",
    "svd",
    "tpu",
    "variadic_reduce",
    "variadic_sort",
    "while_loop",
]

_HOMES = {
    "replicate": "_replicas.replicate",
    "Route": "_routing",
    "combine": "_routing",
    "dispatch": "_routing",
}


def _load(name: str) -> object:
    if name in ("raw_ops", "tpu"):
        return _importlib.import_module(f"xlaops.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'xlaops' has no attribute {name!r}")
    home = _importlib.import_module(f"xlaops.{_HOMES.get(name, '_functions')}")
    return globals().setdefault(name, getattr(home, name))


def _trace(*arguments: _typing.Any) -> object:
    from xlaops._arguments.functions import result_specs

    return result_specs(*arguments)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_native.set_tracer(_trace)
if not _typing.TYPE_CHECKING:
    # A type checker that saw this would accept any misspelt name.
    __getattr__ = _load
