import pytest

from xlaops._jax.ffi import ffi_version
from xlaops._native import ffi_handlers


@pytest.fixture(autouse=True)
def known_version():
    version = ffi_version()
    assert version
    if not ffi_handlers(*version):
        pytest.skip(f"version {version} of XLA's FFI is not yet listed in rust/interop")
