"""The `scan` that has a gradient and a batching rule, which that of `jax_scan3` lacks."""

import contextlib
from typing import Any

import jax

_scan3: Any = jax.config._value_holders.get("jax_scan3", contextlib.nullcontext)


def scan(*arguments: Any, **options: Any) -> Any:
    with _scan3(False):
        return jax.lax.scan(*arguments, **options)


def each(function: Any, stacked: Any) -> Any:
    return scan(lambda _, x: (None, function(x)), None, stacked)[1]
