"""What the host kernels read keeps its values, and what they write is `out` and nothing else."""

import collections
import mmap
import os
import tempfile
from multiprocessing.shared_memory import SharedMemory

import ml_dtypes
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from helpers import assert_same_bits, on_linux, refused, run_python
from xlaops import host

MESH = AbstractMesh((2,), ("a",))
ROWS, COLUMNS = (NamedSharding(MESH, PartitionSpec(*spec)) for spec in (["a"], [None, "a"]))
ONES = np.ones((2, 2), int)
#: Each transposes a 2 by 2 array.
KERNELS = {
    "all_to_all": lambda x, **out: host.all_to_all(x, split_dimension=0, concat_dimension=0, **out),
    "transpose": host.transpose,
    "ragged": lambda x, **out: host.ragged_all_to_all(
        x, x, ONES * [0, 1], ONES, ONES * [[0], [1]], ONES, **out
    ),
    "reshard": lambda x, out: host.reshard(x[:, None], ROWS, COLUMNS, out=out[..., None]),
}
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=list(KERNELS))
takes_lists = pytest.mark.parametrize("kernel", list(KERNELS.values())[:3], ids=list(KERNELS)[:3])
MASKED = np.ma.array([1, 2], mask=[0, 1])


class GivesMasked:
    def __array__(self, dtype=None, copy=None):
        return MASKED


@takes_lists
@pytest.mark.parametrize(
    "x",
    [
        [MASKED, MASKED],
        ([1, 2], MASKED),
        [[1, 2], [3, np.ma.masked]],
        collections.deque([MASKED, MASKED]),
        [GivesMasked(), [1, 2]],
    ],
)
def test_no_mask_is_dropped(kernel, x):
    with refused("type", "no mask"):
        kernel(x)


@takes_lists
@pytest.mark.parametrize(
    "x",
    [
        [np.array([2**53 + 1, 1], "int64"), np.array([1, 2], "uint64")],
        [np.array([2**63 - 1, 1], "int64"), np.array([1, 2], "complex64")],
        [[2**53 + 1, 1], [0.5, 1]],
        [[2**63 + 1, -1], [0, 1]],
        [[1, 2], ["a", "b"]],
        [[b"a", b"b"], ["a", "b"]],
        [np.array(["9999-01-01"] * 2, "M8[D]"), np.zeros(2, "M8[ns]")],
        [np.array([(2**53 + 1,)] * 2, [("a", "i8")]), np.zeros(2, [("a", "f4")])],
    ],
)
def test_no_value_is_rounded(kernel, x):
    with refused("dtype", "mixes dtypes"):
        kernel(x)


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2.5], [True, 2**60]],
        [[2**63 + 1, 2**64 - 1], [2**63, 2**63]],
        [np.array([1, 2], "int8"), np.array([3, 2**40], "int64")],
        [np.array([1, 2], "int64"), np.array([np.nan, 0.1], "float32")],
        [np.array([np.nan, 2], ml_dtypes.bfloat16), np.array([3, 4], "float32")],
        [np.array([1, 2], ">i4"), range(2)],
        [["a", "bc"], ["def", ""]],
        [np.array(["2000-01-01", "NaT"], "M8[D]"), np.zeros(2, "M8[ns]")],
        [bytearray(b"ab"), memoryview(b"cd")],
    ],
)
def test_lists_that_lose_nothing_are_promoted_as_in_numpy(x):
    assert_same_bits(host.transpose(x), np.asarray(x).T)


def test_a_list_that_holds_itself_or_too_much_after_its_first_entry():
    endless = [[1]]
    endless.append(endless)
    for x in (endless, [[1], range(10**12)]):
        with refused("limit"):
            host.transpose(x)


def as_square(buffer, offset=0):
    return np.frombuffer(buffer, "int64", 4, offset).reshape(2, 2)


@on_linux
@every_kernel
def test_out_is_a_second_map_of_the_input(kernel, tmp_path):
    data, path = np.arange(8), tmp_path / "data"
    with tempfile.TemporaryFile() as nameless, path.open("w+b") as named:
        for file in (nameless, named):
            data.tofile(file)
        os.link(path, tmp_path / "link")
        pairs = [
            [np.memmap(nameless, "int64", mode) for mode in ("r", "r+")],
            [np.memmap(path, "int64", "c"), np.memmap(tmp_path / "link", "int64", "r+")],
            [np.frombuffer(mmap.mmap(named.fileno(), 0), "int64") for _ in range(2)],
        ]
    path.unlink()
    for first, second in pairs:
        x = first[:4].reshape(2, 2)
        with refused("out", "overlap"):
            kernel(x, out=second[3:7].reshape(2, 2))
        assert second[:4].tolist() == [0, 1, 2, 3]
        kernel(x, out=second[4:].reshape(2, 2))
        assert second[4:].tolist() == [0, 2, 1, 3]


@on_linux
def test_shared_memory_attached_twice():
    first = SharedMemory(create=True, size=64)
    second = SharedMemory(first.name)
    try:
        with pytest.raises(ValueError, match="overlap"):
            host.transpose(as_square(first.buf), out=as_square(second.buf))
        host.transpose(as_square(first.buf), out=as_square(second.buf, 32))
    finally:
        first.unlink()


@on_linux
def test_two_arrays_of_out_map_one_file(tmp_path):
    out = [np.memmap(tmp_path / "data", "int64", mode, shape=(1, 2)) for mode in ("w+", "r+")]
    with refused("out", "overlap each other"):
        host.reshard(ONES[:, None], ROWS, ROWS, out=out)


@on_linux
def test_maps_that_share_no_bytes(tmp_path):
    np.arange(4).tofile(tmp_path / "data")
    x, private = (np.memmap(tmp_path / "data", "int64", mode, shape=(2, 2)) for mode in "rc")
    for out in (private, as_square(mmap.mmap(-1, 32)), as_square(bytearray(32))):
        assert host.transpose(x, out=out).tolist() == [[0, 2], [1, 3]]


RECORD = [("a", "i1"), ("b", "i4"), ("c", "i4")]


@every_kernel
@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("fields", [["a", "c"], ["a", "b"], ["b", "c"]])
def test_out_hides_other_fields(kernel, fields, align):
    source, target = (make((2, 2), np.dtype(RECORD, align)) for make in (np.ones, np.zeros))
    with refused("out", "hides fields"):
        kernel(source[fields], out=target[fields])
    assert not any(target.tobytes())


def test_out_hides_the_fields_of_a_field():
    inner = np.zeros(1, RECORD)[["a", "c"]].dtype
    source, target = (make((2, 2), [("x", RECORD, 2)]) for make in (np.ones, np.zeros))
    with refused("out", "hides fields"):
        host.transpose(source.view([("x", inner, 2)]), out=target.view([("x", inner, 2)]))


@every_kernel
def test_padding_that_is_no_ones_may_be_written(kernel):
    x = np.arange(4).reshape(2, 2).astype(np.dtype(RECORD, align=True))
    out = np.zeros_like(x)
    kernel(x, out=out[:])
    assert (out == x.T).all()


@on_linux
def test_ragged_offsets_short_of_memory():
    """Each limit falls short at another allocation, until one is enough."""
    outcomes = run_python("""
        import resource, numpy as np
        from process_memory import mapped
        from xlaops import _native, host
        n = 600
        ones, x = np.ones((n, n), "int64"), np.ones((n, n), "uint8")
        vectors = ones * np.arange(n), ones, ones * np.arange(n)[:, None], ones
        calls = [
            lambda: host.ragged_all_to_all(x, x, *vectors),
            lambda: _native.check_offsets(vectors, [range(n)], n, n),
        ]
        used = mapped()
        for room in range(2, 80, 6):
            resource.setrlimit(resource.RLIMIT_AS, (used + (room << 20), -1))
            for call in calls:
                try:
                    call()
                    print("done")
                except MemoryError as error:
                    print("rust" if "RaggedAllToAll" in str(error) else "numpy")
    """)
    assert set(outcomes.split()) == {"numpy", "rust", "done"}
