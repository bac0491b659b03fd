"""What a primitive must tell JAX about named axes."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from xlaops._native import refusal
from xlaops._ops.workarounds.wire import in_summable_dtype


def effects_of(axis_name: Hashable) -> Any:
    """The effects that mark an equation as using the axis.

    It need not be bound: JAX may trace a custom derivative after a `vmap` has let go of its name.
    """
    bound = [(name, 2) for name in (axis_name if isinstance(axis_name, tuple) else [axis_name])]
    return set(jax.make_jaxpr(lambda: lax.axis_index(axis_name), axis_env=bound)().effects)


def varying(*tensors: Any) -> frozenset[Any]:
    """The mesh axes over which any of these varies, in a `shard_map` that tracks it."""
    return frozenset[Any]().union(*(jax.typeof(x).manual_axis_type.varying for x in tensors))


def made_to_vary(tensor: Any, axes: frozenset[Any]) -> Any:
    if not (added := tuple(sorted(axes - varying(tensor), key=str))):
        return tensor
    # Its gradient is a sum.
    return in_summable_dtype(lambda x: lax.pcast(x, added, to="varying"), jnp.asarray(tensor))


def with_shared_axes(
    tensors: Sequence[Any], axis_name: Hashable | None = None
) -> tuple[Array, ...]:
    """In a `shard_map` that tracks it, makes all vary over the same mesh axes, `axis_name` too.

    Without this cast, the gradient of an input that does not vary would silently lack a sum.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tuple(tensors)
    axes = varying(*tensors, *([] if axis_name is None else [lax.axis_index(axis_name)]))
    return tuple(made_to_vary(tensor, axes) for tensor in tensors)


def is_replica_axis(axis_data: Any, axis_name: Hashable) -> bool:
    """Whether the `vmap` that `axis_data` describes is the one along which replicas run."""
    if isinstance(axis_name, tuple) and axis_data.name in axis_name:
        message = f"axis_name {axis_name} may join axes of a mesh, but not those of a vmap"
        raise refusal("collective", "type", message)
    return bool(axis_data.name == axis_name)


def batch_first(tensor: Array, dimension: int | None, size: int) -> Array:
    if dimension is None:
        return lax.broadcast(tensor, (size,))
    return jnp.moveaxis(tensor, dimension, 0)
