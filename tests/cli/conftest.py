import jax
import pytest


@pytest.fixture(autouse=True)
def started_jax():
    """Otherwise the first command would choose this process's count of devices."""
    jax.devices()
