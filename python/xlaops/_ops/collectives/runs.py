"""Runs of rows, laid end to end."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def starts(sizes: Array) -> Array:
    """Where each run begins, if runs of these sizes are laid end to end."""
    return jnp.cumsum(sizes, -1, dtype=np.int32) - sizes


def by_row(mask: Array, chosen: Array, others: Array) -> Array:
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, chosen.ndim)), chosen, others)
