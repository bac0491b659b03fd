import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_compiles():
    """These programs are long and their data is small. The sweep compiles the same ops fully."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
