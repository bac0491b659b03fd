"""What a primitive must tell JAX about named axes."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
from jax import Array, lax

from xlaops._native import refusal


def effects_of(axis_name: Hashable) -> Any:
    """The effects that mark an equation as using the axis."""
    return set(jax.make_jaxpr(lambda: lax.axis_index(axis_name))().effects)


def with_shared_axes(
    tensors: Sequence[Any], axis_name: Hashable | None = None
) -> tuple[Array, ...]:
    """In a `shard_map` that tracks it, makes all vary over the same mesh axes, `axis_name` too.

    Without this cast, the gradient of an input that does not vary would silently lack a sum.
    """

    def varying(tensor: Any) -> frozenset[Any]:
        return frozenset(jax.typeof(tensor).manual_axis_type.varying)

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tuple(tensors)
    others = [] if axis_name is None else [lax.axis_index(axis_name)]
    axes = frozenset[Any]().union(*map(varying, [*tensors, *others]))
    return tuple(
        lax.pcast(tensor, tuple(sorted(axes - varying(tensor), key=str)), to="varying")
        for tensor in tensors
    )


def is_replica_axis(axis_data: Any, axis_name: Hashable) -> bool:
    """Whether the `vmap` that `axis_data` describes is the one along which replicas run."""
    if isinstance(axis_name, tuple) and axis_data.name in axis_name:
        message = f"axis_name {axis_name} may join axes of a mesh, but not those of a vmap"
        raise refusal("collective", "type", message)
    return bool(axis_data.name == axis_name)


def batch_first(tensor: Array, dimension: int | None, size: int) -> Array:
    if dimension is None:
        return lax.broadcast(tensor, (size,))
    return jax.numpy.moveaxis(tensor, dimension, 0)
