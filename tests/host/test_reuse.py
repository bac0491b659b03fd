"""A large result takes the memory of one that was freed, and no live array ever changes."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from helpers import on_linux, run_python
from host.reuse_cases import LARGE, MIB, filled, holds_only
from xlaops import host


def test_the_next_result_of_that_size_takes_freed_memory():
    address = filled(1).ctypes.data
    in_its_place = np.empty(LARGE, "uint8")
    result = filled(2)
    assert result.ctypes.data == address != in_its_place.ctypes.data
    assert holds_only(result, 2)
    assert filled(3).ctypes.data != address


def test_a_result_is_an_ordinary_array():
    result = filled(1)
    assert type(result) is np.ndarray
    assert result.flags.owndata and result.flags.writeable and result.base is None
    assert get_handler_name(result) == "xlaops"
    assert get_handler_name() == get_handler_name(result + 1) == "default_allocator"

    result.resize(LARGE + MIB, refcheck=False)
    assert holds_only(result[:LARGE], 1) and holds_only(result[LARGE:], 0)
    address = result.ctypes.data
    del result
    assert filled(2, LARGE + MIB).ctypes.data == address

    shrunk = filled(3)
    shrunk.resize(10, refcheck=False)
    assert shrunk.tolist() == [3] * 10


def test_a_failed_allocation_leaves_numpys_allocator_in_place():
    with pytest.raises(MemoryError):
        host.transpose(np.broadcast_to(np.uint8(1), (1 << 30, 1 << 30)))
    assert get_handler_name() == "default_allocator"


@pytest.mark.parametrize(
    "keep",
    [lambda x: x[1:], memoryview, np.from_dlpack, jax.device_put],
    ids=["view", "buffer", "dlpack", "jax"],
)
def test_whatever_refers_to_a_dropped_result_keeps_its_values(keep):
    kept = keep(filled(1))
    for value in (2, 3):
        filled(value)
    assert holds_only(np.asarray(kept), 1)


def test_threads_never_share_a_block():
    def is_right(value):
        return holds_only(filled(value), value)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(24)))


@on_linux
@pytest.mark.parametrize(
    "case",
    [
        "no_more_than_one_freed_result_is_held",
        "the_system_may_take_back_a_freed_result_but_not_a_live_one",
        "a_forked_child_leaves_its_parents_results_alone",
        "an_allocator_that_the_user_installed_stays",
    ],
)
def test_in_a_new_process(case):
    run_python(f"from host import reuse_cases; reuse_cases.{case}()")
