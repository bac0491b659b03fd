import pytest

from comparing.trials import compiling_quickly


@pytest.fixture
def quick_compiler():
    with compiling_quickly():
        yield
