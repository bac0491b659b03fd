"""libtpu, the TPU compiler and runtime.

Which platform runs is JAX's choice alone. Where it finds no chip it sets `TPU_SKIP_MDS_QUERY`,
which keeps libtpu from asking a cloud metadata server about the machine.
"""

import os
from importlib.util import find_spec

#: What the server would have told it. It warns of each that it lacks.
STAND_INS = {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_WORKER_HOSTNAMES": "localhost"}


def has_libtpu() -> bool:
    return os.path.isfile(os.environ.get("TPU_LIBRARY_PATH", "")) or bool(find_spec("libtpu"))


def prepare_for_compiling() -> None:
    """Off a TPU machine, and with nothing of the user's changed."""
    if os.environ.get("TPU_SKIP_MDS_QUERY") and not is_tpu_wanted():
        for name, value in STAND_INS.items():
            os.environ.setdefault(name, value)


def is_tpu_wanted() -> bool:
    return "JAX_FORCE_TPU_INIT" in os.environ or "tpu" in os.environ.get("JAX_PLATFORMS", "")
