import math
import random
import tracemalloc

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from helpers import assert_same_bits, on_linux, random_bits, refused, run_python
from host.test_host import DTYPES, VIEWS
from xlaops import _native, host


def on(sizes, *spec):
    return NamedSharding(AbstractMesh(tuple(sizes), tuple("abcd"[: len(sizes)])), P(*spec))


def shards_of(whole, sharding):
    """By JAX's own account of which part each position holds."""
    indices = sharding.devices_indices_map(whole.shape)
    return np.stack([whole[indices[device]] for device in sharding.mesh.devices.flat])


def random_sharding(source, rank):
    sizes = source.choice([(1,), (3,), (5,), (8,), (2, 2), (2, 3), (4, 2), (2, 1, 3), (2, 2, 2)])
    names, spec = tuple("abc"[: len(sizes)]), [() for _ in range(source.randint(0, rank))]
    for name in source.sample(names, len(names)):
        if spec and source.random() < 0.8:
            spec[source.randrange(len(spec))] += (name,)
    devices = source.sample(jax.devices(), math.prod(sizes))
    return NamedSharding(Mesh(np.reshape(devices, sizes), names), P(*spec))


@pytest.mark.parametrize("seed", range(10))
def test_any_two_shardings(seed):
    source = random.Random(seed)
    for _ in range(30):
        rank = source.randint(1, 3)
        old, new = random_sharding(source, rank), random_sharding(source, rank)
        parts = [120 // np.array(each.shard_shape((120,) * rank)) for each in (old, new)]
        shape = np.lcm(*parts) * [source.randint(1, 3) for _ in range(rank)]
        whole = random_bits(shape, source.choice(DTYPES))
        views = [VIEWS[name] for name in VIEWS if name != "broadcast"]
        shards = shards_of(whole, old).astype(whole.dtype)
        expected = shards_of(whole, new).astype(whole.dtype)
        assert_same_bits(host.reshard(source.choice(views)(shards), old, new), expected)
        out = [np.empty_like(each) for each in expected]
        listed = [source.choice(views)(each.copy()) for each in shards]
        assert host.reshard(listed, old, new, out=out) is out
        assert_same_bits(np.array(out, whole.dtype), expected)


@pytest.mark.parametrize("count", [1, 3, 48])
def test_sizes_that_need_threads_and_streaming(count):
    whole = random_bits((2064, 5040), "float32")
    columns = np.split(whole, 8, 1)
    assert np.array_equal(
        host.reshard(columns, on([8], None, "a"), on([count], "a")).reshape(whole.shape), whole
    )


@pytest.mark.parametrize("seed", range(4))
def test_many_small_shards_in_any_form(seed):
    source = random.Random(seed)
    meshes = [(240,), (96,), (4, 30), (15, 16), (2, 5, 8), (3, 1, 40), (7,), (1,)]

    def drawn(rank):
        sizes, spec = source.choice(meshes), [() for _ in range(rank)]
        for name in source.sample("abc"[: len(sizes)], len(sizes)):
            if source.random() < 0.85:
                spec[source.randrange(rank)] += (name,)
        parts = [math.prod(sizes["abc".index(name)] for name in names) for names in spec]
        return on(sizes, *spec), parts

    def cut(whole, sharding):
        mesh, shape = sharding.mesh.shape, sharding.shard_shape(whole.shape)
        for position in np.ndindex(*mesh.values()):
            at, corner = dict(zip(mesh, position, strict=True)), [0] * whole.ndim
            for d, names in enumerate(sharding.spec):
                for name in (names,) if isinstance(names, str) else names or ():
                    corner[d] = corner[d] * mesh[name] + at[name]
            yield whole[*(slice(i * n, (i + 1) * n) for i, n in zip(corner, shape, strict=True))]

    for _ in range(15):
        rank = source.randint(2, 3)
        (old, old_parts), (new, new_parts) = drawn(rank), drawn(rank)
        shape = np.lcm(old_parts, new_parts) * [source.randint(1, 2) for _ in range(rank)]
        whole = random_bits(shape, source.choice(["uint8", "int32", "complex128"]))
        shards, expected = np.array(list(cut(whole, old))), np.array(list(cut(whole, new)))
        assert_same_bits(host.reshard(shards, old, new), expected)
        assert_same_bits(host.reshard(list(shards), old, new), expected)
        held = np.array([source.random() for _ in expected]) < source.choice([0.05, 0.5, 1])
        result = np.zeros_like(expected)
        out = [each if is_held else None for each, is_held in zip(result, held, strict=True)]
        assert host.reshard(shards, old, new, out=out) is out
        expected[~held] = 0
        assert_same_bits(result, expected)


def test_a_host_that_holds_no_position():
    assert host.reshard([[1], [2]], on([2], "a"), on([3]), out=(None,) * 3) == (None,) * 3


@on_linux
def test_a_skipped_position_is_not_read():
    """Only one shard in 64 is readable, and the process would die of touching another."""
    run_python("""
        import mmap, numpy as np, xlaops
        from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec as P
        shards = [np.frombuffer(mmap.mmap(-1, 4096, prot=0), "int32")] * 64
        shards[5] = np.arange(1024, dtype="int32")
        old, new = (NamedSharding(AbstractMesh((n,), ("a",)), P("a")) for n in (64, 512))
        out = [np.empty(128, "int32") if at // 8 == 5 else None for at in range(512)]
        xlaops.host.reshard(shards, old, new, out=out)
        assert np.array_equal(np.concatenate(out[40:48]), shards[5])
    """)


def test_scalars_and_empty_arrays():
    assert host.reshard([7, 7], on([2]), on([3])).tolist() == [7, 7, 7]
    assert host.reshard([[1, 2]], on([]), on([2], "a")).tolist() == [[1], [2]]
    empty = np.ones((2**16, 1, 2**16, 0))
    assert host.reshard(empty, on([2**16], "a"), on([2**16], None, "a")).shape == (2**16,) * 2 + (
        1,
        0,
    )


def test_the_shards_of_a_jax_array():
    whole, devices = np.arange(48, dtype="int32").reshape(4, 12), np.array(jax.devices()[:4])
    old = NamedSharding(Mesh(devices, "a"), P("a"))
    shards = [each.data for each in jax.device_put(whole, old).addressable_shards]
    assert_same_bits(host.reshard(shards, old, on([3], None, "a")), np.split(whole, 3, 1))


def test_files_go_in_and_out_with_no_copy_of_the_whole(tmp_path):
    whole = random_bits((512, 4096), "int32")
    for index, shard in enumerate(np.split(whole, 4)):
        np.save(tmp_path / f"old{index}.npy", shard)
    shards = [np.load(tmp_path / f"old{index}.npy", mmap_mode="r") for index in range(4)]
    paths = [tmp_path / f"new{index}.npy" for index in range(8)]
    out = [np.lib.format.open_memmap(path, "w+", "int32", (512, 512)) for path in paths]
    tracemalloc.start()
    try:
        host.reshard(shards, on([4], "a"), on([8], None, "a"), out=out)
        assert tracemalloc.get_traced_memory()[1] < whole.nbytes / 64
    finally:
        tracemalloc.stop()
    assert_same_bits(np.hstack([np.load(path) for path in paths]), whole)


@on_linux
def test_no_memory_beyond_the_shards_and_the_result():
    growth = run_python("""
        import numpy as np, xlaops
        from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec as P
        from process_memory import current, peak
        shards = [np.ones((1 << 19, 16), "uint8") for _ in range(8)]
        out = np.ones((16, 1 << 15, 128), "uint8")
        old = NamedSharding(AbstractMesh((8,), ("a",)), P(None, "a"))
        new = NamedSharding(AbstractMesh((16,), ("a",)), P("a"))
        before = current()
        xlaops.host.reshard(shards, old, new, out=out)
        print(peak() - before)
    """)
    assert int(growth) < 8 << 20


ROWS, SHARDS = on([2], "a"), np.ones((2, 3, 4), "int32")
AUTO, EXPLICIT = (AbstractMesh((2,), ("a",), (t,)) for t in (AxisType.Auto, AxisType.Explicit))


@pytest.mark.parametrize(
    ("changes", "constraint", "phrase"),
    [
        (dict(source=on([2, 2], "a")), "one_shard_per_position", "4 positions of source's mesh"),
        (dict(source=on([2], None, None, "a")), "source_fits_rank", "3 entries"),
        (dict(target=on([2], "a", None, None)), "target_fits_rank", "shape [3, 4]"),
        (dict(target=on([4], "a")), "target_divides", "[6, 4] into [4, 1] parts"),
        (dict(target=on([2**9, 2**9])), "limit", "65536 positions"),
        (dict(target=P("a")), "type", "target must be a NamedSharding"),
        (dict(target=NamedSharding(AUTO, P(P.UNCONSTRAINED))), "sharding_is_a_layout", "target"),
        (dict(source=NamedSharding(EXPLICIT, P(unreduced={"a"}))), "sharding_is_a_layout", "sums"),
        (dict(shards=[SHARDS[0], SHARDS[1, :2]]), "shards_alike", "shards[1] is"),
        (dict(shards=[SHARDS[0], SHARDS[1].view("float32")]), "shards_alike", "float32"),
        (dict(shards=[SHARDS[0], np.ma.array(SHARDS[1])]), "type", "shards[1]"),
        (dict(shards=[]), "type", "one array or more"),
        (dict(shards=[SHARDS[0]] * 2**17), "limit", "65536 arrays"),
        (dict(shards=[np.ones((1,) * 64)] * 2), "limit", "64 dimensions"),
        (dict(out=[SHARDS[0].copy()]), "out", "2 positions of target's mesh, got 1"),
        (dict(out=[None, 0]), "out", "out[1] must be a NumPy array"),
        (dict(out=SHARDS), "out", "overlap the input"),
    ],
)
def test_mistakes(changes, constraint, phrase):
    with refused(constraint, "HostReshard", phrase):
        host.reshard(**{"shards": SHARDS, "source": ROWS, "target": ROWS, **changes})


def test_a_reduced_axis_is_a_replicated_one():
    target = NamedSharding(EXPLICIT, P(reduced={"a"}))
    assert host.reshard([[1], [2]], ROWS, target).tolist() == [[1, 2], [1, 2]]


def test_a_dimension_in_no_parts():
    with refused("parts_positive"):
        _native.reshard(SHARDS, ([2], [2], [0]), ([0], [0], [0]), None)


def test_one_wrong_array_in_out_leaves_all_untouched():
    memory = np.zeros((5, 4), "int32")
    for last, phrase in [
        (memory[2:], "overlap each other"),
        (np.zeros((4, 3), "int32").T, "C-cont"),
    ]:
        with refused("out", phrase):
            host.reshard(SHARDS, ROWS, ROWS, out=[memory[:3], last])
    assert not memory.any()
