"""Checked calls as `jax.lax` calls, one file for each family of ops."""

from xlaops._lowerings import (  # noqa: F401 (each registers its ops)
    channels,
    collectives,
    contractions,
    control,
    elementwise,
    indexing,
    linalg,
    reductions,
    sharding,
    slices,
    sorts,
    windows,
)
from xlaops._lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
