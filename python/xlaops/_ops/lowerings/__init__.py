"""Checked calls as `jax.lax` calls, one file for each family of ops."""

import importlib
import pkgutil

from xlaops._ops.lowerings.registry import LOWERINGS, Context

__all__ = ["LOWERINGS", "Context"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
