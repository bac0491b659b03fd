"""Faults of the collectives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from xlaops._jax.versions import HAS_FAULTY_PARTIAL_SUMS
from xlaops._ops.types import Rows

Collective = Callable[[Array], Any]


def without_two_bits(move: Collective, x: Array) -> Any:
    """`move(x)`. On CPU, XLA writes past its buffers when it moves 2-bit integers."""
    if jax.dtypes.itemsize_bits(x.dtype) == 2:
        return lax.platform_dependent(x, cpu=functools.partial(widened, move), default=move)
    return move(x)


def in_summable_dtype(add: Collective, x: Array) -> Any:
    """`add(x)`, for a function that is linear and may add up among devices."""
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return lax.platform_dependent(x, tpu=functools.partial(by_parts, add), default=add)
    is_partial = not jax.sharding.get_abstract_mesh().are_all_axes_manual
    is_narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    if HAS_FAULTY_PARTIAL_SUMS and is_partial and is_narrow:
        return lax.platform_dependent(x, cpu=functools.partial(widened, add), default=add)
    return without_two_bits(add, x)


def widened(add: Collective, x: Array) -> Any:
    wide = np.int8 if jnp.issubdtype(x.dtype, jnp.integer) else np.float32
    return add(x.astype(wide)).astype(x.dtype)


def by_parts(add: Collective, x: Array) -> Array:
    """The TPU compiler has no sum of complex numbers among devices."""
    return lax.complex(add(x.real), add(x.imag))


def by_sum(reduce_scatter: Collective, sum_and_cut: Collective, x: Array) -> Any:
    """A TPU emulates 64-bit numbers in only some collectives, and Gloo's reduce-scatter has a race.

    The race is https://github.com/jax-ml/jax/issues/40830.
    """
    is_wide = x.dtype.itemsize >= 8 and x.dtype != np.complex64
    faulty = {"tpu": is_wide, "cpu": jax.distributed.is_initialized()}
    if others := {platform: sum_and_cut for platform, is_faulty in faulty.items() if is_faulty}:
        return lax.platform_dependent(x, default=reduce_scatter, **others)
    return reduce_scatter(x)


def in_mesh_order(axis_name: Any, ids: Rows) -> tuple[Any, Any]:
    """`lax.ppermute` numbers replicas as the mesh orders its axes, whatever order they come in."""
    if not isinstance(axis_name, tuple):
        return axis_name, ids
    ordered = sorted(axis_name, key=jax.sharding.get_abstract_mesh().axis_names.index)
    grid = np.arange(lax.axis_size(axis_name)).reshape(list(map(lax.axis_size, ordered)))
    renumbered = grid.transpose(list(map(ordered.index, axis_name))).ravel()
    return tuple(ordered), renumbered[np.array(ids)].tolist()


def must_be_waited_for(mesh: Any) -> bool:
    """CPU devices deadlock when queued runs hold the threads that a collective needs."""
    return mesh is not None and mesh.size > 1 and jax.default_backend() == "cpu"
