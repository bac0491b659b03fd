import functools
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import references
import strategies
from helpers import assert_same_bits, on_linux, random_bits, refused, run_python
from xlaops import host

shuffle = functools.partial(host.all_to_all, split_dimension=1, concat_dimension=0)
DTYPES = [*strategies.WIDTHS, "complex128", "S3", "V7", ">i4", "M8[s]", "i2,f4"]


def expected(x):
    return references.all_to_all(x, [range(len(x))], 1, 0)


VIEWS = {
    "contiguous": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "every other": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": lambda x: np.frombuffer(b"-" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@settings(max_examples=300)
@given(st.data(), strategies.groups(), st.sampled_from(DTYPES), st.sampled_from(list(VIEWS)))
def test_any_fixed_width_dtype_in_any_layout(data, groups, dtype, view):
    shape, split, concat = data.draw(strategies.stacked_shapes(groups))
    x = VIEWS[view](random_bits(shape, dtype))
    raw = np.ascontiguousarray(x).view(f"V{x.itemsize}")
    result = host.all_to_all(
        x, split_dimension=split, concat_dimension=concat, group_assignment=groups
    )
    assert result.flags.c_contiguous and result.flags.owndata
    assert_same_bits(result, references.all_to_all(raw, groups, split, concat).view(dtype))


@pytest.mark.parametrize("permuted", [False, True])
@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize(
    ("shape", "dtype", "split", "concat"),
    [
        ((3, 70001, 3), "uint8", 1, 0),
        ((16, 2048, 16), "uint8", 0, 1),
        ((8, 2049, 8, 1), "float32", 1, 2),
        ((6, 5001, 18), "uint8", 1, 0),
        ((8, 64, 256), "float32", 1, 0),
        ((100, 7, 100), "complex64", 1, 0),
        ((5, 11, 5, 1201), "int16", 1, 0),
    ],
)
def test_sizes_that_need_tiles_threads_and_streaming(shape, dtype, split, concat, scale, permuted):
    x = random_bits((shape[0], shape[1] * scale, *shape[2:]), dtype)
    groups = [np.random.default_rng(0).permutation(len(x)) if permuted else range(len(x))]
    result = host.all_to_all(
        x, split_dimension=split, concat_dimension=concat, group_assignment=groups
    )
    assert_same_bits(result, references.all_to_all(x, groups, split, concat))


def test_a_repeated_call_notices_every_change():
    x = random_bits((2, 4, 4), "int16")
    for other in (x, x, x.swapaxes(1, 2), x.view("int8"), x[:, :2], x.reshape(4, 2, 4)):
        assert_same_bits(shuffle(other), expected(other))
    assert_same_bits(shuffle(x, split_dimension=0), references.all_to_all(x, [[0, 1]], 0, 0))
    shuffle(x)
    with refused("type", "True"):
        shuffle(x, split_dimension=True)


def test_out_is_filled_and_returned():
    x, out = random_bits((2, 3, 4), "float32"), np.empty((2, 6, 2), "float32")
    assert shuffle(x, out=out) is out
    assert_same_bits(out, expected(x))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("make_out", "phrase"),
    [
        (lambda memory: memory[24:48].reshape(2, 2, 6), "shape [2, 6, 2]"),
        (lambda memory: memory[24:48].reshape(2, 6, 2).view("uint32"), "dtype int32"),
        (lambda memory: memory[24:72:2].reshape(2, 6, 2), "C-contiguous"),
        (lambda memory: read_only(memory[24:48].reshape(2, 6, 2)), "writable"),
        (lambda memory: memory[23:47].reshape(2, 6, 2), "overlap"),
        (lambda memory: memory[24:48].reshape(2, 6, 2).tolist(), "NumPy array"),
    ],
)
def test_a_wrong_out_is_refused_and_untouched(make_out, phrase):
    memory = np.arange(100, dtype="int32")
    with refused("out", phrase):
        shuffle(memory[:24].reshape(2, 3, 4), out=make_out(memory))
    assert memory.tolist() == list(range(100))


@pytest.mark.parametrize(
    "x",
    [
        np.zeros((2, 2, 2), object),
        np.zeros((2, 2, 2), "i4,O"),
        np.zeros((2, 2, 2), np.dtypes.StringDType()),
        np.ma.masked_all((2, 2, 2)),
        [[1, 2], [3]],
        np.int8(3),
        None,
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_is_not_plain_bytes_is_refused(x):
    with refused("type", "stacked"):
        shuffle(x)


def test_memory_maps(tmp_path):
    x = random_bits((2, 3, 4), "int32")
    (tmp_path / "data").write_bytes(x.tobytes() * 2)
    source = np.memmap(tmp_path / "data", x.dtype, "r", shape=x.shape)
    whole = np.memmap(tmp_path / "data", x.dtype, "r+")
    with refused("out", "overlap"):
        shuffle(source, out=whole[23:47].reshape(2, 6, 2))
    assert_same_bits(shuffle(source, out=whole[24:].reshape(2, 6, 2)), expected(x))


def test_a_result_too_large_to_allocate():
    for length in (2**44, 2**58):
        with pytest.raises(MemoryError):
            host.all_gather(np.broadcast_to(np.int8(0), (16, length)))


def test_other_threads_run_during_a_copy():
    x, state, seen = np.zeros((8, 4096, 1024), "uint8"), ["waiting"], set()
    stop = threading.Event()

    def watch():
        while not stop.wait(0.0001):
            seen.add(state[0])

    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    # With this, the watcher gets the interpreter only when the copy gives it up.
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        state[0] = "copying"
        for _ in range(20):
            shuffle(x)
        state[0] = "done"
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        watcher.join()
    assert "copying" in seen


@on_linux
def test_threads_follow_the_affinity_and_the_limit_and_survive_fork():
    run_python("""
        import os, pathlib, signal, time, numpy as np
        from xlaops import host

        def helpers():
            x = np.arange(1 << 22, dtype="int32").reshape(4, 4, -1)
            result = host.all_to_all(x, split_dimension=0, concat_dimension=0)
            assert (result == x.swapaxes(0, 1)).all()
            time.sleep(0.3)
            names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
            return sum(name.startswith("xlaops-") for name in names)

        most = host.num_threads()
        host.set_max_threads(1)
        assert (host.num_threads(), helpers()) == (1, 0)
        host.set_max_threads(None)
        assert helpers() == most - 1
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(helpers() != most - 1)
        assert os.wait()[1] == 0
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert (host.num_threads(), helpers()) == (1, 0)
    """)


def test_the_thread_limit_from_the_environment():
    assert (
        run_python("import xlaops; print(xlaops.host.num_threads())", XLAOPS_NUM_THREADS="1") == "1"
    )
    with refused("type", "at least one"):
        host.set_max_threads(0)


@on_linux
def test_no_memory_beyond_the_input_and_the_result():
    growth = run_python("""
        import numpy as np, xlaops
        from process_memory import current, peak
        x, out = np.ones((16, 1 << 18, 16), "uint8"), np.ones((16, 1 << 22, 1), "uint8")
        before = current()
        xlaops.host.all_to_all(x, split_dimension=1, concat_dimension=0, out=out)
        print(peak() - before)
    """)
    assert int(growth) < 8 << 20


def test_offsets_past_32_bits(tmp_path):
    """The file is sparse, so this needs little memory."""
    far = np.memmap(tmp_path / "sparse", "uint8", "w+", shape=(2, 2**32 + 4096))[:, :4096]
    x = far.reshape(2, 2048, 2)
    x[...] = random_bits(x.shape, "uint8")
    assert_same_bits(shuffle(x), expected(np.array(x)))
