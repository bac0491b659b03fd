"""On a mesh: partitioned by the compiler, or in the user's own `shard_map`."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import references
import xlaops
from helpers import in_own_shard_map, needs_libtpu, refused, split
from xlaops import TensorSpec
from xlaops._ops.collectives import patterns
from xlaops._ops.lowerings import sorts
from xlaops._ops.workarounds import tpu, wire

SHUFFLED = np.random.default_rng(1).permutation(96).astype(np.float32)
IRREGULAR = ((0, 1, 2, 4), (3, 5, 6, 7))


def grid(**sizes):
    return Mesh(np.reshape(jax.devices()[:8], tuple(sizes.values())), tuple(sizes))


def test_nan_in_another_shard_is_the_minimum():
    x = np.float32([[1, 2], [3, 4], [5, np.nan], [0, 9]])
    assert_array_equal(xlaops.reduce(split(x, 4), np.inf, [0], jnp.minimum), [0, np.nan])


def test_any_reducer_over_a_sharded_dimension():
    x = SHUFFLED.astype(np.int32).reshape(8, 12)
    got = xlaops.reduce(split(x, 8), 0, [0], jnp.bitwise_or)
    assert_array_equal(got, np.bitwise_or.reduce(x))


def test_only_the_dimensions_at_fault_are_gathered():
    def loss(x):
        edges = [[0, 0], [1, 1]]
        return xlaops.reduce_window(x, np.inf, jnp.minimum, [1, 3], padding=edges).sum()

    x, gradient = SHUFFLED.reshape(8, 12), jax.jit(jax.grad(loss))
    assert_array_equal(gradient(split(x, 4, dimension=1)), gradient(x))
    assert "all-gather" not in gradient.lower(split(x, 4)).compile().as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "window",
    [
        ([3, 1], [1, 3], [2, 1], [2, 2], [[0, 2], [-1, 0]]),
        ([1, 1], [1, 1], [1, 1], [1, 1], [[0, 0], [-2, -3]]),
    ],
)
def test_a_dilated_or_trimmed_window_and_its_gradient(window, axis_type):
    run = jax.value_and_grad(lambda x: (xlaops.reduce_window(x, 0.0, jnp.add, *window) ** 2).sum())
    x = SHUFFLED[:12].reshape(2, 6)
    expected = run(x)
    with jax.set_mesh(jax.make_mesh((2, 3), ("a", "b"), (axis_type,) * 2)):
        got = jax.jit(run)(jax.device_put(x, P("a", "b")))
    jax.tree.map(assert_array_equal, got, expected)


def test_a_strided_convolution_and_its_gradient():
    def convolved(x, kernel):
        return xlaops.conv(x, kernel, [2], [[3, 3]], [3], [1], ("NCW", "OIW", "NCW"))

    x, kernel = SHUFFLED[:8].reshape(1, 2, 4), np.ones((1, 2, 1), np.float32)
    for run in (convolved, jax.grad(lambda *xs: (convolved(*xs) ** 2).sum())):
        assert_array_equal(run(split(x, 4, dimension=2), kernel), run(x, kernel))


def test_the_gradient_of_tall_svds_whose_batch_is_split_by_type():
    a = np.random.default_rng(0).standard_normal((2, 4, 2), "float32")
    gradient = jax.jit(jax.grad(lambda a: (xlaops.svd(a)[1][..., 0, :2] ** 2).sum()))
    expected = gradient(a)
    with jax.set_mesh(jax.make_mesh((2,), ("a",), (AxisType.Explicit,))):
        got = gradient(jax.device_put(a, P("a")))
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_convolution_in_batch_groups_on_an_explicit_mesh():
    def convolved(x, kernel):
        window = [3], [[3, 2]], [1], [1], ("NCW", "OIW", "NCW")
        return xlaops.conv(x, kernel, *window, batch_group_count=2)

    x, kernel = SHUFFLED[:12].reshape(6, 1, 2), SHUFFLED[:8].reshape(4, 1, 2)
    expected = convolved(x, kernel)
    with jax.set_mesh(jax.make_mesh((2,), ("a",), (AxisType.Explicit,))):
        for spec in (P("a"), P(None, None, "a")):
            assert_array_equal(convolved(jax.device_put(x, spec), kernel), expected)


@pytest.mark.parametrize("axes", [("c", "a", "b"), ("b", "a"), ("a", "c")])
def test_a_permutation_counts_replicas_in_the_order_of_axis_name(axes):
    count = 2 ** len(axes)
    move = functools.partial(
        xlaops.collective_permute,
        source_target_pairs=[[i, (i + 3) % count] for i in range(count)],
        axis_name=axes,
    )
    run = jax.shard_map(move, mesh=grid(a=2, b=2, c=2), in_specs=P(axes), out_specs=P(axes))
    assert_array_equal(run(SHUFFLED[:count]), np.roll(SHUFFLED[:count], 3))


@pytest.mark.parametrize("op", [xlaops.cross_replica_sum, xlaops.reduce_scatter, xlaops.all_gather])
def test_bfloat16_in_a_partial_shard_map(op):
    options = dict(mesh=grid(a=2, b=4), in_specs=P("a"), out_specs=P("a"), axis_names={"a"})
    run = jax.shard_map(lambda x: op(x, axis_name="a").astype("float32"), **options)
    results = [
        jax.jit(jax.value_and_grad(lambda x: (run(x) ** 2).sum()))(jnp.arange(4, dtype=dtype))
        for dtype in ("bfloat16", "float32")
    ]
    jax.tree.map(assert_array_equal, *results)


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint2, jnp.float4_e2m1fn])
def test_elements_narrower_than_a_byte_cross_between_devices(dtype):
    def run(x):
        swapped = xlaops.all_to_all(x, split_dimension=0, concat_dimension=0)
        moved = xlaops.collective_permute(xlaops.all_gather(swapped), [[0, 1], [1, 0]])
        return moved, xlaops.cross_replica_sum(x)

    x = np.random.default_rng(0).integers(0, 2, (2, 2002), np.int8)
    for got, expected in zip(*map(xlaops.replicate(run, 2), (x.astype(dtype), x)), strict=True):
        assert_array_equal(np.asarray(got).astype(np.int8), expected)


def test_a_state_or_a_branch_may_start_to_vary():
    def run(x):
        state = xlaops.while_loop(
            [0, 0.0, 0.0], lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, b + x)
        )
        return state[1] + xlaops.cond(True, [], lambda: 1.0, lambda: x)[0]

    assert_array_equal(in_own_shard_map(run, 2)(np.float32([1, 5])), [3, 11])


def test_replica_id_is_refused_where_it_would_be_zero_on_every_device():
    with refused("no_replicas", "every device would get 0", "'rows'"):
        in_own_shard_map(lambda x: x + xlaops.replica_id(), 2, "rows")(np.zeros(2, np.int32))
    with refused("no_replicas", "give axis_name"):
        jax.pmap(lambda x: x + xlaops.replica_id())(np.zeros(2, np.int32))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (patterns.Sum(IRREGULAR), references.cross_replica_sum),
        (patterns.AllGather(IRREGULAR, (0,)), lambda *call: references.all_gather(*call, 0)),
        (patterns.AllToAll(IRREGULAR, (0, 0)), lambda *call: references.all_to_all(*call, 0, 0)),
        (
            patterns.ReduceScatter(IRREGULAR, (0,)),
            lambda *c: references.reduce_scatter(*c, 0, "Add"),
        ),
    ],
)
def test_the_ways_round_the_tpu_compiler_give_the_same_values(pattern, expected, monkeypatch):
    x = SHUFFLED.reshape(8, 12)
    run = xlaops.replicate(lambda x: tpu.through_whole_axis(pattern, x, "replica"), 8)
    assert_array_equal(run(x), expected(x, IRREGULAR))
    # With this, the reduce-scatter goes by a sum.
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    add = functools.partial(pattern.on_devices, axis_name="replica")
    by_parts = xlaops.replicate(functools.partial(wire.by_parts, add), 8)
    assert_array_equal(by_parts(x * np.complex64(1 + 2j)), expected(x, IRREGULAR) * (1 + 2j))


@pytest.mark.usefixtures("x64")
def test_the_sort_for_tpu_keeps_the_total_order():
    ordered = np.array([-np.nan, -np.inf, -1e300, -1e-300, -0.0, 0.0, 1, 1 + 1e-12, 1e300, np.nan])
    order = np.random.default_rng(0).permutation(len(ordered))
    keys, values = sorts._by_comparing(jnp.asarray(ordered[order]), jnp.asarray(order))
    assert np.asarray(keys).tobytes() == ordered.tobytes()
    assert_array_equal(values, range(len(ordered)))


def lowered_for_v5e(function, dtype, chips=4):
    mesh = AbstractMesh(
        (chips,),
        ("replica",),
        (AxisType.Auto,),
        abstract_device=AbstractDevice("TPU v5 lite", 1, "tpu"),
    )
    run = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("replica"), out_specs=P("replica")))
    x = jax.ShapeDtypeStruct((chips * 32,), dtype)
    return run.trace(x).lower(lowering_platforms=("tpu",)).as_text()


SWAPPED = np.r_[:7, 8, 7, 9:32].reshape(4, 8)


@pytest.mark.usefixtures("x64")
def test_what_the_tpu_compiler_refuses_is_not_in_the_program():
    for op in (xlaops.cross_replica_sum, xlaops.reduce_scatter):
        assert "stablehlo.real" in lowered_for_v5e(op, "complex64")
    assert "stablehlo.reduce_scatter" not in lowered_for_v5e(xlaops.reduce_scatter, "int64")
    assert "xi64>" not in lowered_for_v5e(xlaops.sort, "float64")
    for groups, is_kept in ((SWAPPED, False), (np.arange(32).reshape(8, 4).T, True)):
        gather = functools.partial(xlaops.all_gather, group_assignment=groups)
        (line,) = re.findall("stablehlo.all_gather.*", lowered_for_v5e(gather, "float32", chips=32))
        assert ("tensor<4x8xi64>" in line) == is_kept


@needs_libtpu
@pytest.mark.xdist_group("libtpu")
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("function", "dtype", "topology"),
    [
        (xlaops.cross_replica_sum, "complex64", "v5e:2x2"),
        (xlaops.reduce_scatter, "complex64", "v5e:2x2"),
        (xlaops.sort, "float64", "v5e:2x2"),
        (lambda x: xlaops.reduce_scatter(x, SWAPPED), "float32", "v5e:4x8"),
    ],
)
def test_they_compile_for_tpu(function, dtype, topology):
    assert xlaops.tpu.compile(function, TensorSpec((8, 128), dtype), topology=topology).hlo


def test_the_gradient_of_a_reduced_array_is_unreduced():
    def gradient(reduce):
        return jax.jit(jax.grad(lambda w: reduce(w).sum()))(w)

    with jax.set_mesh(jax.make_mesh((2, 4), ("a", "b"))):
        w = jax.device_put(jnp.ones((4, 4)), P(None, None, reduced={"a"}))
        got = gradient(lambda w: xlaops.reduce(w, 0.0, [0], jnp.add))
        assert jax.typeof(got) == jax.typeof(gradient(lambda w: w.sum(0)))
        assert_array_equal(jax.sharding.reshard(got, P()), 1)
