"""Faults of some versions of JAX."""

from jax import version

#: The type and the gradient of `lax.ragged_all_to_all` have faults in 0.10.2 that 0.12.2 lacks.
HAS_OLD_RAGGED_RULES: bool = version.__version_info__ < (0, 12, 2)
