"""Faults of some versions of JAX."""

from importlib import metadata

from jax import version

_JAXLIB = tuple(map(int, metadata.version("jaxlib").split(".")[:3]))

#: The type and the gradient of `lax.ragged_all_to_all` have faults in 0.10.2 that 0.12.2 lacks.
HAS_OLD_RAGGED_RULES: bool = version.__version_info__ < (0, 12, 2)
#: XLA's fusions for the YNNPACK library can be wrong.
HAS_FAULTY_YNN = _JAXLIB < (0, 12, 1)
#: On CPU, XLA aborts on a sum of narrow floats in a partial `shard_map`.
HAS_FAULTY_PARTIAL_SUMS = _JAXLIB < (0, 12, 2)
#: The partitioner mistakes a select-and-scatter or a strided convolution at a shard's edge.
HAS_FAULTY_HALOS = _JAXLIB < (0, 12, 2)
