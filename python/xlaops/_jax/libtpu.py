"""Keeps libtpu from looking for a TPU, and for a cloud metadata server, where there is none."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax

OFFLINE_SETTINGS = {
    "TPU_SKIP_MDS_QUERY": "1",
    # These two only silence warnings.
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}
GOOGLE_VENDOR = "0x1ae0"
#: Storage, network and display: any Google Cloud machine has such devices.
ORDINARY_CLASSES = ("0x01", "0x02", "0x03")


def has_libtpu() -> bool:
    return find_spec("libtpu") is not None


def has_tpu(devices: Path = Path("/sys/bus/pci/devices")) -> bool:
    def is_tpu(device: Path) -> bool:
        try:
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
        except OSError:
            return False
        return vendor == GOOGLE_VENDOR and not kind.startswith(ORDINARY_CLASSES)

    return any(map(is_tpu, devices.glob("*")))


def keep_libtpu_offline() -> None:
    """Must run before JAX starts its backends. Changes nothing that the user has set."""
    if not has_libtpu() or has_tpu():
        return
    for name, value in OFFLINE_SETTINGS.items():
        os.environ.setdefault(name, value)
    # A plugin means a GPU or the like, which JAX should still find.
    config: Any = jax.config
    if not config.jax_platforms and find_spec("jax_plugins") is None:
        config.update("jax_platforms", "cpu")
