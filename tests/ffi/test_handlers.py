"""The engine's form of each exchange, forced on small data, against XLA's form and NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaops
from helpers import assert_same_bits, random_bits, run_python, sharing_a_device
from xlaops._ops import ffi
from xlaops._ops.collectives import engine, stacked

COUNT = 12
GROUPS = [None, np.random.default_rng(0).permutation(COUNT).reshape(3, 4).tolist()]


@pytest.fixture(autouse=True)
def engine_always_wins(monkeypatch):
    monkeypatch.setattr(engine, "MIN_BYTES", 1)
    monkeypatch.setattr(stacked, "MIN_BYTES", 20)
    for exchange in (stacked.Dense, stacked.Ragged):
        monkeypatch.setattr(exchange, "engine_wins", lambda *_: True)


def by_engine(fn, *arguments, calls=1):
    lowered = jax.jit(fn).lower(*arguments)
    assert lowered.as_text().count("custom_call @xlaops_") == calls
    return lowered.compile()(*arguments)


def by_xla(fn, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ffi, "has_handlers", lambda: False)
        return by_engine(lambda *arguments: fn(*arguments), *arguments, calls=0)


def ragged_vectors(groups, each=2):
    """Slices of up to two rows, from an operand of 5 to an output of 72. Reads overlap."""
    random, groups = np.random.default_rng(0), np.array(groups or [range(COUNT)])
    size = groups.shape[1]
    sends, starts = random.integers(3, size=(2, COUNT, size, each))
    landings, receives = np.zeros_like(sends), np.zeros_like(sends)
    for group in groups:
        receives[group] = sends[group].swapaxes(0, 1)
        landings[group] = 3 * random.permutation(size * each).reshape(size, 1, each)
    return [x.reshape(COUNT, -1).astype(np.int32) for x in (starts, sends, landings, receives)]


def exchange(x):
    return xlaops.all_to_all(x, split_dimension=1, concat_dimension=0)


def gather(x):
    return xlaops.all_gather(x, concat_dimension=1)


def ragged(x):
    vectors = (jnp.asarray(each)[xlaops.replica_id()] for each in ragged_vectors(None))
    return xlaops.ragged_all_to_all(x, jnp.resize(x, (72, x.shape[1])), *vectors)


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize(("split", "concat"), [(0, 0), (0, 2), (2, 1), (2, 2)])
def test_all_to_all(groups, split, concat):
    x = random_bits((COUNT, 12, 5, 24), "float32")
    options = dict(split_dimension=split, concat_dimension=concat, group_assignment=groups)
    run = xlaops.replicate(functools.partial(xlaops.all_to_all, **options), COUNT)
    assert_same_bits(by_engine(run, x), by_xla(run, x))


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("concat", [0, 1])
def test_all_gather(groups, concat):
    x = random_bits((COUNT, 3, 5), "uint16")
    run = xlaops.replicate(lambda x: xlaops.all_gather(x, groups, concat), COUNT)
    assert_same_bits(by_engine(run, x), by_xla(run, x))


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("is_uniform", [False, True])
def test_ragged(groups, is_uniform):
    operand, output = random_bits((COUNT, 5, 3), "int16"), random_bits((COUNT, 72, 3), "int16", 1)
    if is_uniform:
        output[...] = 7

    def fn(operand, output, *vectors):
        output = jnp.full_like(output, 7) if is_uniform else output
        return xlaops.ragged_all_to_all(operand, output, *vectors, groups)

    arguments = operand, output, *ragged_vectors(groups)
    expected = xlaops.host.ragged_all_to_all(*arguments, groups)
    assert_same_bits(by_engine(xlaops.replicate(fn, COUNT), *arguments), expected)


def test_wrong_offsets_give_only_rows_that_were_there():
    wild = np.random.default_rng(0).choice([-(2**31), -1, 0, 1, 4, 9, 2**31 - 1], (4, COUNT, COUNT))
    arguments = np.ones((COUNT, 5, 2), "f4"), np.full((COUNT, 7, 2), 2, "f4"), *wild.astype("i4")
    result = by_engine(xlaops.replicate(xlaops.ragged_all_to_all, COUNT), *arguments)
    assert set(np.unique(result)) == {1, 2}


def test_every_dtype_of_whole_bytes_and_no_other(x64):
    dtypes = [*sorted(ffi.DTYPES, key=str), jnp.int4, jnp.float4_e2m1fn]
    arrays = [np.arange(COUNT * 24).reshape(COUNT, 2, 12).astype(dtype) for dtype in dtypes]
    run = xlaops.replicate(lambda arrays: list(map(exchange, arrays)), COUNT)
    assert len(ffi.DTYPES) > 20
    for x, got in zip(arrays, by_engine(run, arrays, calls=len(ffi.DTYPES)), strict=True):
        assert_same_bits(got, x.transpose(2, 0, 1).reshape(COUNT, 24, 1))


def gradient(fn):
    return jax.grad(lambda x: (fn(x) ** 2).sum())


#: Each makes a function of all replicas from that of one. The counts are of custom calls.
TRANSFORMS = {
    "grad inside": (lambda fn: xlaops.replicate(gradient(fn), COUNT), (2, 1, 2)),
    "grad outside": (lambda fn: gradient(xlaops.replicate(fn, COUNT)), (2, 1, 1)),
    "jvp": (lambda fn: lambda x: jax.jvp(xlaops.replicate(fn, COUNT), [x], [-x])[1], (1, 1, 1)),
    "vmap inside": (
        lambda fn: xlaops.replicate(lambda x: jax.vmap(fn)(jnp.stack([x, -x])), COUNT),
        (1, 1, 1),
    ),
    "vmap outside": (
        lambda fn: lambda x: jax.vmap(xlaops.replicate(fn, COUNT))(jnp.stack([x, -x])),
        (1, 1, 0),
    ),
    "checkpoint": (lambda fn: gradient(jax.checkpoint(sharing_a_device(fn, COUNT))), (2, 1, 1)),
}


@pytest.mark.parametrize("fn", [exchange, gather, ragged])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform, fn, monkeypatch):
    x = np.arange(COUNT * 60, dtype="float32").reshape(COUNT, 5, 12)
    transformed, calls = TRANSFORMS[transform]
    got = by_engine(transformed(fn), x, calls=calls[[exchange, gather, ragged].index(fn)])
    monkeypatch.setattr(engine, "MIN_BYTES", 1 << 60)
    assert_same_bits(got, jax.jit(transformed(fn))(x))


def test_a_ragged_exchange_whose_every_argument_is_batched():
    arguments = [random_bits((COUNT, rows, 3), "int16", rows) for rows in (5, 72)]
    arguments += ragged_vectors(None)
    batch = [np.stack([x, x // 2 if x.ndim == 2 else -x]) for x in arguments]
    run = jax.vmap(xlaops.replicate(xlaops.ragged_all_to_all, COUNT))
    expected = [xlaops.host.ragged_all_to_all(*each) for each in zip(*batch, strict=True)]
    assert_same_bits(by_engine(run, *batch), expected)


def test_with_no_jit():
    x = random_bits((COUNT, 2, 12), "int8")
    expected = x.transpose(2, 0, 1).reshape(COUNT, 24, 1)
    assert_same_bits(jax.vmap(exchange, axis_name="replica")(x), expected)
    with jax.disable_jit():
        assert_same_bits(xlaops.replicate(exchange, COUNT)(x), expected)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"shape": (2, 5)}, r"the shape \[2, 4\], got \[2, 5\]"),
        ({"groups": ((0, 0),)}, "each replica of the operand once"),
        ({"concat_dimension": 1}, "concat_dimension 1 is out of range"),
        ({"target": "xlaops_all_to_all"}, "split_dimension is missing"),
        ({"target": "xlaops_ragged_all_to_all"}, "six operands"),
    ],
)
def test_a_call_that_does_not_fit_is_an_error_of_xlas(change, phrase):
    assert ffi.has_handlers()
    call = dict(target="xlaops_all_gather", shape=(2, 4), groups=((0, 1),), concat_dimension=0)
    call |= change
    with pytest.raises(jax.errors.JaxRuntimeError, match=phrase):
        np.asarray(ffi.call(call.pop("target"), call.pop("shape"), jnp.ones((2, 2)), **call))


@pytest.mark.skipif(not stacked.gets_huge_pages_by_asking(), reason="needs Linux's madvise mode")
def test_a_large_result_is_asked_for_in_huge_pages_and_no_thread_is_started():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from functools import partial
        from pathlib import Path
        import numpy as np, jax, xlaops
        x = np.arange(1 << 23, dtype="int32").reshape(4, 4, -1)
        exchange = partial(xlaops.all_to_all, split_dimension=0, concat_dimension=0)
        results = list(ThreadPoolExecutor(4).map(xlaops.replicate(exchange, 4), [x] * 4))
        assert all(np.array_equal(result, x.swapaxes(0, 1)) for result in results)
        threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        print(Path("/proc/self/smaps").read_text().count(" hg") >= 4, "xlaops" in "".join(threads))
    """
    assert run_python(program, NUMPY_MADVISE_HUGEPAGE="0") == "True False"
