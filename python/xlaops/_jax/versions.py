"""Faults of some versions of JAX. A build from before a release counts as before its mends."""

from importlib import metadata

import jax
from packaging.version import Version

_JAXLIB = Version(metadata.version("jaxlib"))

#: The type and the gradient of `lax.ragged_all_to_all` have faults in 0.10.2 that 0.12.2 lacks.
HAS_OLD_RAGGED_RULES = Version(jax.__version__) < Version("0.12.2")
#: XLA's fusions for the YNNPACK library can be wrong.
HAS_FAULTY_YNN = Version("0.12.1") > _JAXLIB
#: On CPU, XLA aborts on a sum of narrow floats in a partial `shard_map`.
HAS_FAULTY_PARTIAL_SUMS = Version("0.12.2") > _JAXLIB
#: The partitioner mistakes a select-and-scatter or a strided convolution at a shard's edge.
HAS_FAULTY_HALOS = Version("0.12.2") > _JAXLIB
#: XLA mistakes empty index vectors, and a `shard_map` of empty arguments.
HAS_FAULTY_EMPTIES = Version("0.12.2") > _JAXLIB
