"""What a workaround knows of an equation as it is lowered.

Only then are the platform, the partitioning and the sizes under `vmap` known. Such a workaround
takes a site and the function that would run there, and gives the one that should.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax import Array, lax

Run = Callable[..., Sequence[Array]]

COMBINERS = {
    **dict.fromkeys([lax.reduce_sum_p, lax.reduce_window_sum_p], lax.add),
    **dict.fromkeys([lax.reduce_max_p, lax.reduce_window_max_p], lax.max),
    **dict.fromkeys([lax.reduce_min_p, lax.reduce_window_min_p], lax.min),
}
REDUCTIONS = {lax.reduce_p, lax.reduce_sum_p, lax.reduce_max_p, lax.reduce_min_p}
POOLS = {lax.reduce_window_p, *COMBINERS} - REDUCTIONS
SCATTERING_POOLS = {lax.select_and_scatter_p, lax.select_and_scatter_add_p}


@dataclass(frozen=True)
class Site:
    primitive: Any
    parameters: Mapping[str, Any]
    operands: Sequence[Any]
    results: Sequence[Any]
    platform: str
    is_partitioned: bool
