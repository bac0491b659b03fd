"""`lax.scan` with `jax_scan3` turned off, since that scan has no gradient or batching rule."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

# JAX exports no context manager for this option, and some versions lack the option.
_scan3: Any = getattr(jax.config, "_value_holders", {}).get("jax_scan3", contextlib.nullcontext)


def scan(*arguments: Any, **options: Any) -> Any:
    with _scan3(False):
        return jax.lax.scan(*arguments, **options)


def map_rows(function: Callable[[Any], Any], stacked: Any) -> Any:
    """Applies `function` along the leading dimension, one row at a time, as `lax.map` does."""
    return scan(lambda _, x: (None, function(x)), None, stacked)[1]
