"""Cases that need a process of their own, since they fork or measure its memory."""

import ctypes
import mmap
import os
import re
from pathlib import Path

import numpy as np
from numpy._core import multiarray

import process_memory
from xlaops import host

MIB = 1 << 20
#: The smallest result whose memory is kept.
LARGE = 32 * MIB
MADV_PAGEOUT = 21


def filled(value, size=LARGE):
    """Returns a result of `size` bytes that all equal `value`."""
    row = np.full(1 << 16, value, "uint8")
    return host.transpose(np.broadcast_to(row, (size // row.size, row.size)), (0, 1))


def holds_only(array, value):
    return np.min(array) == value == np.max(array)


def no_more_than_one_freed_result_is_held():
    before = process_memory.current()
    results = [filled(1, LARGE + extra * MIB) for extra in (0, 0, 0, 1, 2, 3)]
    assert process_memory.current() - before > 6 * LARGE
    del results
    for extra in (3, 2, 1, 0, 0):
        filled(1, LARGE + extra * MIB)
    assert LARGE - 4 * MIB < process_memory.current() - before < LARGE + 4 * MIB


def the_system_may_take_back_a_freed_result_but_not_a_live_one():
    def reclaim(address):
        """Has the kernel do to these pages what it does when memory is short."""
        start = ctypes.c_void_p(address + -address % mmap.PAGESIZE)
        length = ctypes.c_size_t(LARGE - mmap.PAGESIZE)
        assert ctypes.CDLL(None).madvise(start, length, MADV_PAGEOUT) == 0

    # Up to a huge page at each end is not offered to the system.
    most = LARGE - 4 * MIB
    address = filled(1).ctypes.data
    offered = re.search(r"LazyFree:\s*(\d+) kB", Path("/proc/self/smaps_rollup").read_text())
    assert int(offered[1]) << 10 >= most
    before = process_memory.current()
    reclaim(address)
    assert before - process_memory.current() >= most

    filled(2)
    live = filled(3)
    assert live.ctypes.data == address
    reclaim(address)
    assert holds_only(live, 3)


def a_forked_child_leaves_its_parents_results_alone():
    live = filled(1)
    filled(2)
    if not (child := os.fork()):
        del live
        os._exit(0 if all(holds_only(filled(value), value) for value in (3, 4)) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert holds_only(live, 1) and holds_only(filled(5), 5)


def an_allocator_that_the_user_installed_stays():
    pointer, python = ctypes.c_void_p, ctypes.pythonapi
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)
    unwrap, wrap = unwrap(("PyCapsule_GetPointer", python)), wrap(("PyCapsule_New", python))
    table = ctypes.cast(unwrap(multiarray._ARRAY_API, None), ctypes.POINTER(pointer))
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[304])
    default = ctypes.PYFUNCTYPE(ctypes.py_object)(table[305])()

    # A second capsule round NumPy's own allocator stands for the user's.
    set_handler(wrap(unwrap(default, b"mem_handler"), b"mem_handler", None))
    assert multiarray.get_handler_name(filled(1)) == "default_allocator"
    set_handler(default)
    assert multiarray.get_handler_name(filled(1)) == "xlaops"
