import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec

import references
import strategies
import xlaops
from cases import ANY, FLOATS, INTEGERS, NUMERIC, Case, t
from cases import GROUPS as TWO_GROUPS
from helpers import assert_same_bits, every_way_to_replicate, in_own_shard_map, random_bits, refused
from xlaops import TensorSpec, host, raw_ops

PERMUTED = [[3, 0], [1, 2]]


class AllToAll(Case):
    example = dict(
        input=t("f32[8,128]"), concat_dimension=1, split_dimension=0, split_count=2, **TWO_GROUPS
    )
    hidden = (
        (dict(input=t("f32[?,2]")), "f32[?,4]"),
        (dict(input=t("f32[8,?]")), "f32[4,?]"),
        (
            dict(input=t("f32[8,2]"), group_assignment=None, split_count=None, num_replicas=None),
            "f32[?,?]",
        ),
    )

    def draw(self):
        size, groups = self.groups()
        x, split = self.divisible(size, ANY)
        concat = self.randrange(len(x.shape))
        return dict(
            input=x, concat_dimension=concat, split_dimension=split, split_count=size, **groups
        )

    def reference(self, input, group_assignment, split_dimension, concat_dimension, **_):
        return references.all_to_all(input, group_assignment, split_dimension, concat_dimension)


class AllToAllTuple(Case):
    example = dict(inputs=[t("f32[8,128]")] * 2, **TWO_GROUPS)
    hidden = ((dict(inputs=[t("f32[?,128]"), t("f32[8,?]")]), "f32[8,128] f32[8,128]"),)

    def draw(self):
        size, groups = self.groups()
        return dict(inputs=[self.tensor()] * size, **groups)

    def reference(self, inputs, group_assignment, **_):
        exchanged = references.all_to_all(np.stack(inputs, 1), group_assignment, 0, 0)
        return tuple(np.moveaxis(exchanged, 1, 0))


class AllGather(Case):
    example = dict(input=t("f32[8,128]"), concat_dimension=0, **TWO_GROUPS)
    hidden = (
        (dict(input=t("f32[?,128]")), "f32[?,128]"),
        (dict(input=t("f32[8,?]")), "f32[16,?]"),
    )

    def draw(self):
        x = self.tensor(low=1)
        return dict(input=x, concat_dimension=self.randrange(len(x.shape)), **self.groups()[1])

    def reference(self, input, group_assignment, concat_dimension, **_):
        return references.all_gather(input, group_assignment, concat_dimension)


class CrossReplicaSum(Case):
    example = dict(input=t("f32[8,128]"), **TWO_GROUPS)
    hidden = ((dict(input=t("f32[?,128]")), "f32[?,128]"),)

    def draw(self):
        return dict(input=self.tensor(NUMERIC), **self.groups()[1])

    def reference(self, input, group_assignment, **_):
        return references.cross_replica_sum(input, group_assignment)


class XlaReduceScatter(Case):
    example = dict(input=t("f32[16,128]"), scatter_dimension=0, reduce_op="Add", **TWO_GROUPS)
    hidden = ((dict(input=t("f32[16,?]")), "f32[8,?]"),)

    def draw(self):
        size, groups = self.groups()
        op = self.choice(["Min", "Max", "Mul", "Add", "Mean"])
        x, d = self.divisible(size, INTEGERS + FLOATS if op in ("Min", "Max") else NUMERIC)
        return dict(input=x, scatter_dimension=d, reduce_op=op, **groups)

    def reference(self, input, group_assignment, scatter_dimension, reduce_op, **_):
        return references.reduce_scatter(input, group_assignment, scatter_dimension, reduce_op)


class XlaAllReduce(Case):
    example = dict(input=t("f32[7,3]"), reduce_op="Max", mode="CrossReplica", **TWO_GROUPS)
    hidden = ((dict(input=t("f32[?,3]")), "f32[?,3]"),)

    def draw(self):
        op = self.choice(["Min", "Max", "Mul", "Add", "Mean"])
        x = self.tensor(INTEGERS + FLOATS if op in ("Min", "Max") else NUMERIC)
        mode = self.choice(["CrossReplica", "CrossReplicaAndPartition"])
        return dict(input=x, reduce_op=op, mode=mode, **self.groups()[1])

    def reference(self, input, group_assignment, reduce_op, **_):
        copies = np.stack([input] * len(group_assignment[0]), 1)
        return references.reduce_scatter(copies, group_assignment, 0, reduce_op)[:, 0]


class CollectivePermute(Case):
    example = dict(input=t("f32[8,128]"), source_target_pairs=[[0, 1]], num_replicas=4)
    hidden = ((dict(input=t("f32[?,128]")), "f32[?,128]"),)

    def draw(self):
        count = self.randint(1, 10)
        pairs = [
            list(pair)
            for pair in zip(self.some(range(count)), self.shuffled(range(count)), strict=False)
        ]
        return dict(input=self.tensor(), source_target_pairs=pairs, num_replicas=count)

    def reference(self, input, source_target_pairs, **_):
        result = np.zeros_like(input)
        for source, target in source_target_pairs:
            result[target] = input[source]
        return result


class XlaReplicaId(Case):
    example = {}

    def draw(self):
        return {}

    def reference(self):
        return np.int32(0)


def exchange(groups=None, split=0, concat=0, **others):
    return functools.partial(
        xlaops.all_to_all,
        split_dimension=split,
        concat_dimension=concat,
        group_assignment=groups,
        **others,
    )


@given(st.data(), strategies.groups(), st.sampled_from(strategies.WIDTHS))
def test_all_to_all_agrees_with_numpy_on_the_host_and_under_replicate(data, groups, dtype):
    shape, split, concat = data.draw(strategies.stacked_shapes(groups))
    x = random_bits(shape, dtype)
    expected = references.all_to_all(x, groups, split, concat)
    call = exchange(groups, split, concat)
    assert_same_bits(xlaops.replicate(call, len(x))(x), expected)
    assert_same_bits(host.all_to_all(x, **call.keywords), expected)


@given(st.data(), strategies.groups(), st.sampled_from(strategies.WIDTHS))
def test_all_gather_agrees_with_numpy_on_the_host_and_under_replicate(data, groups, dtype):
    shape, _, dimension = data.draw(strategies.stacked_shapes(groups))
    x = random_bits(shape, dtype)
    expected = references.all_gather(x, groups, dimension)
    gather = xlaops.replicate(lambda x: xlaops.all_gather(x, groups, dimension), len(x))
    assert_same_bits(gather(x), expected)
    assert_same_bits(host.all_gather(x, groups, dimension), expected)


@given(
    st.data(),
    strategies.groups(),
    st.sampled_from(["Min", "Max", "Mul", "Add", "Mean"]),
    st.sampled_from(["int32", "float32"]),
)
def test_reduce_scatter_agrees_with_numpy(data, groups, op, dtype):
    shape, dimension, _ = data.draw(strategies.stacked_shapes(groups))
    x = np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)
    result = xlaops.replicate(lambda x: xlaops.reduce_scatter(x, groups, dimension, op), len(x))(x)
    assert result.dtype == dtype
    np.testing.assert_allclose(
        result, references.reduce_scatter(x, groups, dimension, op), rtol=1e-6
    )


@given(strategies.groups(), st.lists(st.integers(0, 3), max_size=2))
def test_the_tuple_form_agrees_with_numpy(groups, shape):
    size = len(groups[0])
    x = random_bits((size * len(groups), size, *shape), "int16")
    results = xlaops.replicate(lambda x: xlaops.all_to_all_tuple(list(x), groups), len(x))(x)
    assert_same_bits(np.stack(results, 1), references.all_to_all(x, groups, 0, 0))


@pytest.mark.parametrize(
    ("shapes", "constraint", "phrase"),
    [
        ([], "inputs_not_empty", "at least one"),
        ([(2,), (2,), (3,)], "inputs_equal", "inputs[2] is float32[3]"),
        ([(2,), (2,), (2,)], "one_input_per_member", "3 tensors, but a group has 2"),
    ],
)
def test_the_tuple_form_refuses(shapes, constraint, phrase):
    with refused(constraint, phrase):
        xlaops.replicate(lambda: xlaops.all_to_all_tuple(list(map(jnp.ones, shapes))), 2)()


@pytest.mark.parametrize(
    ("shape", "groups", "count", "message"),
    [
        ((2, 3), [1, -1], 0, "split_count 0 must at least be one"),
        ((2, 3), [1, -1], 2, "group_assignment must have rank 2"),
        (
            (4, 3),
            [[0, 1], [2, 3]],
            1,
            "split_count 1 must equal the size of the second dimension of group_assignment 2",
        ),
        ((4, 3, 1), [[0, 1], [2, 3]], 2, "input dimension 3 not divisible by split_count 2"),
    ],
)
def test_the_inputs_that_once_made_tensorflow_divide_by_zero(shape, groups, count, message):
    x = np.zeros(shape, "float32")
    call = dict(
        group_assignment=groups, concat_dimension=x.ndim - 2, split_dimension=0, split_count=count
    )
    for attempt in (
        lambda: xlaops.infer("AllToAll", input=x[0], **call),
        lambda: host.all_to_all(x, **call),
        lambda: xlaops.replicate(lambda x: raw_ops.AllToAll(input=x, **call), len(x))(x),
    ):
        with pytest.raises(xlaops.InvalidArgumentError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("shape", "call", "constraint", "phrase"),
    [
        ((2, 4, 6), exchange(split=-2), "split_dimension_in_range", "for -2 write 0"),
        ((3, 2), exchange([[0], [1, 2]]), "type", "rows of unequal length"),
        ((1, 2), exchange([[0, 1]]), "groups_cover_replicas", "names 2 replicas, but 1 are"),
        ((4, 2), exchange([[0, 1]]), "groups_cover_replicas", "names 2 replicas, but 4 are"),
        ((2, 3, 2), exchange(), "split_divisible", "3 not divisible by split_count 2"),
    ],
)
def test_calls_on_which_other_tools_crash_or_lie(shape, call, constraint, phrase):
    with refused(constraint, phrase):
        xlaops.replicate(call, shape[0])(np.zeros(shape))


def test_a_zero_split_count_is_refused_at_an_unknown_rank():
    with refused("split_count_positive"):
        xlaops.infer("AllToAll", input=TensorSpec(None, "int8"), **exchange(split_count=0).keywords)


def test_an_op_validates_first_and_looks_for_replicas_second():
    with refused("split_dimension_in_range"):
        exchange(split=5)([1, 2])
    with refused("no_replicas", "xlaops.replicate"):
        exchange()([1, 2])
    with refused("no_replicas", "'typo'"):
        xlaops.replicate(lambda: xlaops.replica_id(axis_name="typo"), 2)()
    assert xlaops.replica_id() == 0


@every_way_to_replicate
def test_order_within_a_group_holds_under_an_outer_vmap_and_jacfwd(replicate):
    swap = replicate(exchange([[1, 0]]), 2)
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert swap(x).tolist() == [[4, 2], [3, 1]]
    assert jax.vmap(swap)(np.stack([x, 10 * x])).tolist() == [
        [[4, 2], [3, 1]],
        [[40, 20], [30, 10]],
    ]
    assert jnp.tensordot(jax.jacfwd(swap)(x), x).tolist() == [[4, 2], [3, 1]]


LINEAR = {
    "all_to_all": (exchange(PERMUTED, 1, 0), lambda x: references.all_to_all(x, PERMUTED, 1, 0)),
    "all_gather": (
        lambda x: xlaops.all_gather(x, PERMUTED, 1),
        lambda x: references.all_gather(x, PERMUTED, 1),
    ),
    "reduce_scatter": (
        lambda x: xlaops.reduce_scatter(x, PERMUTED, 1),
        lambda x: references.reduce_scatter(x, PERMUTED, 1, "Add"),
    ),
    "sum": (
        lambda x: xlaops.cross_replica_sum(x, PERMUTED),
        lambda x: references.cross_replica_sum(x, PERMUTED),
    ),
    "sum of all": (xlaops.cross_replica_sum, lambda x: references.cross_replica_sum(x, [range(4)])),
    "partial permute": (
        lambda x: xlaops.collective_permute(x, [[0, 2], [3, 0]]),
        lambda x: np.stack([x[3], 0 * x[0], x[0], 0 * x[0]]),
    ),
}


@every_way_to_replicate
@pytest.mark.parametrize("name", LINEAR)
def test_collectives_under_every_transform(replicate, name):
    op, reference = LINEAR[name]
    x = np.arange(24, dtype="float32").reshape(4, 3, 2)
    expected = reference(x)
    columns = [reference(unit.reshape(x.shape)) for unit in np.eye(x.size, dtype="float32")]
    jacobian = np.stack(columns, -1).reshape(expected.shape + x.shape)
    np.testing.assert_array_equal(replicate(op, 4)(x), expected)
    np.testing.assert_array_equal(jax.jacfwd(replicate(op, 4))(x), jacobian)
    np.testing.assert_array_equal(jax.jacrev(replicate(op, 4))(x), jacobian)
    inner = replicate(jax.vmap(op, in_axes=1), 4)(np.stack([x, -x], 2))
    np.testing.assert_array_equal(inner, np.stack([expected, -expected], 1))


def test_the_gradient_of_a_shared_input_is_summed_in_a_users_shard_map():
    mesh = Mesh(np.array(jax.devices()[:2]), ("x",))
    run = jax.shard_map(
        exchange(axis_name="x"), mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("x")
    )
    assert run(jnp.array([1.0, 2.0])).tolist() == [1, 1, 2, 2]
    assert jax.grad(lambda x: run(x) @ jnp.array([1.0, 2, 4, 8]))(jnp.ones(2)).tolist() == [3, 12]


def test_groups_in_a_users_shard_map_and_pmap():
    def total(x):
        return xlaops.cross_replica_sum(x, [[0, 2], [1, 3]], axis_name="x")

    x = np.array([[1], [2], [3], [4]])
    assert in_own_shard_map(total, 4, "x")(x).tolist() == [[4], [6], [4], [6]]
    assert jax.pmap(total, "x")(x).tolist() == [[4], [6], [4], [6]]


@pytest.mark.parametrize("axis_name", ["y", ("x", "y")])
def test_one_or_two_axes_of_a_larger_mesh(axis_name):
    mesh, rows = Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y")), PartitionSpec(("x", "y"))
    run = jax.shard_map(
        exchange(None, 1, 1, axis_name=axis_name), mesh=mesh, in_specs=rows, out_specs=rows
    )
    x = np.arange(64, dtype="int32").reshape(8, 8)
    groups = np.arange(8).reshape(2 if axis_name == "y" else 1, -1)
    assert_same_bits(jax.jit(run)(x), references.all_to_all(x, groups, 0, 0))


def test_a_ring_of_more_replicas_than_devices():
    ring = [[k, (k + 1) % 16] for k in range(16)]
    result = xlaops.replicate(lambda x: xlaops.collective_permute(x, ring), 16)(np.arange(16))
    assert result.tolist() == [15, *range(15)]


def test_the_mean_of_more_replicas_than_the_dtype_can_count():
    x = np.zeros((200, 200), "int8")
    x[0] = -100
    assert not xlaops.replicate(lambda x: xlaops.reduce_scatter(x, reduce_op="Mean"), 200)(x).any()


@pytest.mark.parametrize(
    "dtype",
    [
        "int4",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "float8_e4m3fn",
        "float16",
        "bfloat16",
        "float32",
    ],
)
@pytest.mark.parametrize("replicas", [3, 16])
def test_a_mean_of_the_extremes_does_not_overflow(dtype, replicas):
    limits = jnp.iinfo(dtype) if "int" in dtype else jnp.finfo(dtype)
    x = np.tile(np.array([limits.min, limits.max], dtype), (replicas, replicas))
    mean = xlaops.replicate(functools.partial(xlaops.reduce_scatter, reduce_op="Mean"), replicas)
    np.testing.assert_allclose(
        np.float64(mean(x)), np.float64(x[:, :2]), 0.01 * ("int" not in dtype)
    )


def test_a_mean_of_integers_rounds_towards_zero():
    x = np.array([[-7, 7, -1], [0, 0, 2], [0, 1, -2]], "int32")
    mean = xlaops.replicate(functools.partial(xlaops.reduce_scatter, reduce_op="Mean"), 3)
    assert mean(x).tolist() == [[-2], [2], [0]]


@pytest.mark.parametrize("op", ["Min", "Max", "Mul", "Add", "Mean"])
def test_shard_map_knows_that_all_get_the_same_reduction(op):
    reduce = functools.partial(xlaops.all_reduce, reduce_op=op, axis_name="i")
    mesh = Mesh(np.array(jax.devices()[:4]), "i")
    run = jax.shard_map(reduce, mesh=mesh, in_specs=PartitionSpec("i"), out_specs=PartitionSpec())
    x = jnp.array([[1.0, 8], [4, 2], [3, 5], [2, 7]])

    def plain(x):
        return getattr(jnp, {"Add": "sum", "Mul": "prod"}.get(op, op.lower()))(x, 0, keepdims=True)

    for transform in (jax.jit, lambda f: jax.jit(jax.jacrev(f))):
        np.testing.assert_allclose(transform(run)(x), transform(plain)(x))
