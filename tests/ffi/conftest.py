import pytest

from xlaops._native import ffi_handlers
from xlaops._ops.ffi import ffi_version


@pytest.fixture(autouse=True)
def known_version():
    version = ffi_version()
    assert version
    if not ffi_handlers(*version):
        pytest.skip(f"version {version} of XLA's FFI is not yet listed in rust/interop")
