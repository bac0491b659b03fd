"""Arrays with no elements."""

import jax.numpy as jnp
from jax import Array


def unread_if_empty(x: Array) -> Array:
    """`x`, or if it is empty its like, so that the program does not read it.

    jaxlib 0.10 cannot compile a `shard_map` that reads several arguments, all of them empty.
    """
    return jnp.asarray(x) if x.size else jnp.zeros_like(x)
