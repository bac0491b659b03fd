"""Finds libtpu, the TPU compiler and runtime, and prepares it to compile on a machine with no TPU.

We never choose JAX's platform. When JAX finds no chip it sets `TPU_SKIP_MDS_QUERY`, which keeps
libtpu from asking a cloud metadata server about the machine.
"""

import os
from importlib.util import find_spec

#: What the metadata server would have told libtpu, which warns about each one that is unset.
METADATA_DEFAULTS = {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_WORKER_HOSTNAMES": "localhost"}


def has_libtpu() -> bool:
    return os.path.isfile(os.environ.get("TPU_LIBRARY_PATH", "")) or bool(find_spec("libtpu"))


def prepare_for_compiling() -> None:
    """Sets the metadata defaults if this is no TPU machine. A variable that is set is kept."""
    if os.environ.get("TPU_SKIP_MDS_QUERY") and not is_tpu_wanted():
        for name, value in METADATA_DEFAULTS.items():
            os.environ.setdefault(name, value)


def is_tpu_wanted() -> bool:
    return "JAX_FORCE_TPU_INIT" in os.environ or "tpu" in os.environ.get("JAX_PLATFORMS", "")
