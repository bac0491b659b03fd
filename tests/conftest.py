import gc
import os
from importlib.util import find_spec

# Before JAX loads, and for child processes too: libtpu must not look for a metadata server.
os.environ.update(
    TPU_SKIP_MDS_QUERY="1",
    JAX_PLATFORMS="cpu",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    TPU_WORKER_HOSTNAMES="localhost",
)

import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
# Started here, so that no test can be the first to ask for another count.
jax.devices()
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
#: The folders and files whose tests do not depend on how well LLVM optimizes.
QUICK = (
    "contract",
    "moe",
    "ops",
    "replicas",
    "test_derivatives",
    "test_own_primitives",
    "while_enabled",
)


def pytest_collection_finish():
    # Tracing makes objects so fast that the collector would keep rescanning every imported module.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("libtpu") and not find_spec("libtpu"):
        pytest.skip("libtpu is not installed; `make test-libtpu` runs this")


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(scope="module", autouse=True)
def forget_compiled_programs():
    yield
    jax.clear_caches()


@pytest.fixture(scope="module", autouse=True)
def quick_compiles(request):
    """Tiny programs spend their time in LLVM. The sweep still compiles every op fully."""
    is_quick = request.path.parent.name in QUICK or request.path.stem in QUICK
    jax.config.update("jax_disable_most_optimizations", is_quick)
