"""What `route` decides, and what `dispatch` and `combine` then move."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaops
from helpers import every_way_to_replicate, in_own_shard_map, refused, sharing_a_device
from moe import by_loops
from xlaops import moe, raw_ops
from xlaops._jax.versions import HAS_FAULTY_EMPTIES
from xlaops._ops.experts.placement import Quota

GROUPS = [[4, 0, 3], [1, 5, 2]]
both_kernels = pytest.mark.parametrize("replicate", [in_own_shard_map, sharing_a_device])


def skewed_ids(shape, experts, seed=0):
    return np.minimum(*np.random.default_rng(seed).integers(-1, experts + 2, (2, *shape), "int32"))


@both_kernels
@pytest.mark.parametrize(
    ("shape", "capacity"), [((9, 3), 11), ((5,), None), ((0, 2), 3), ((4,), 0)]
)
def test_all_three_ops_agree_with_loops(replicate, shape, capacity):
    random = np.random.default_rng(0)
    ids, priority = skewed_ids((6, *shape), 6), random.integers(3, size=(6, *shape)).astype("f4")
    # With more experts than choices, a shared device sorts.
    ids, experts = (np.where(ids < 0, ids, 5 * ids), 30) if shape == (9, 3) else (ids, 6)
    priority.flat[::7] = np.nan
    x, weights = (random.integers(1, 9, (6, *s)).astype("f4") for s in ((shape[0], 2), shape))

    def run(ids, priority, x, weights):
        options = dict(capacity=capacity, priority=priority, group_assignment=GROUPS)
        plan = moe.route(ids, num_experts=experts, **options)
        rows = moe.dispatch(x, plan)
        return *jax.tree.leaves(plan), rows, moe.combine(rows + 1, plan, weights)

    plan = *_, order, addresses, _ = by_loops.route(ids, experts, GROUPS, capacity, priority)
    room = 3 * ids[0].size if capacity is None else capacity
    rows = by_loops.dispatch(x, order, addresses, GROUPS, room)
    expected = *plan, rows, by_loops.combine(rows + 1, order, addresses, GROUPS, weights)
    for got, wanted in zip(replicate(run, 6)(ids, priority, x, weights), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.xfail(HAS_FAULTY_EMPTIES, reason="see unread_if_empty", strict=True)
def test_plain_jax_compiles_a_shard_map_whose_arguments_are_all_empty():
    assert not in_own_shard_map(lambda x, y: (x * y).sum(), 2)(
        np.ones((2, 0)), np.ones((2, 0))
    ).any()


@both_kernels
def test_each_sender_and_each_pair_keeps_its_share_where_products_pass_32_bits(replicate):
    ids, capacity = skewed_ids((4, 50_000, 2), 8), 70_001
    plan = replicate(lambda ids: moe.route(ids, num_experts=8, capacity=capacity), 4)(ids)
    kept = np.asarray(plan.kept)
    offered, got = (
        np.array(
            [
                [((each == e) & mask).sum() for e in range(8)]
                for each, mask in zip(ids, masks, strict=True)
            ]
        ).reshape(4, 4, 2)
        for masks in (np.ones_like(kept), kept)
    )
    totals = offered.sum((0, 2), keepdims=True)
    errors = got - offered * np.minimum(capacity / totals, 1)
    assert totals.min() < capacity < totals.max() and totals.max() * capacity > 2**32
    assert abs(errors).max() < 1 and abs(errors.sum(2)).max() < 1
    np.testing.assert_array_equal(plan.group_sizes, got.sum(0))
    np.testing.assert_array_equal(got.sum((0, 2)), totals.ravel().clip(0, capacity))


@pytest.mark.parametrize("longest", [3, 1000, 2**16 + 1, 2**29 + 1, 2**30])
def test_shares_are_exact_up_to_the_limit(longest):
    places = np.array([0, 1, longest // 3, longest - 1, longest], "int32")
    for capacity in (0, 1, longest * 2 // 3, longest - 1):
        got = Quota(longest, capacity, is_fair=True).kept_before(
            jnp.array(places), jnp.int32(longest)
        )
        assert got.tolist() == [place * capacity // longest for place in places.tolist()]


def test_first_choices_stay_before_second_ones_and_then_earlier_tokens():
    ids = np.array([[[1, 0], [1, 0], [0, 1], [0, 1]], [[-1, -1]] * 4])
    plan = xlaops.replicate(lambda ids: moe.route(ids, num_experts=2, capacity=3), 2)(ids)
    assert plan.kept[0].tolist() == [[True, True], [True, False], [True, True], [True, False]]


@pytest.mark.usefixtures("x64")
def test_ids_that_would_wrap_into_range_are_invalid():
    ids = [np.array([[2**32 + 1, 1, -1]]), np.array([[2**64 - 1, 1, 2]], "uint64")]
    run = xlaops.replicate(lambda *each: [moe.route(x, num_experts=2).invalid for x in each], 1)
    assert np.ravel(run(*ids)).tolist() == [1, 2]


@pytest.mark.parametrize("replicas", [2, 10])
def test_debug_mode_names_the_first_stray_id(replicas):
    run = xlaops.replicate(lambda ids: moe.route(ids, num_experts=10).load, replicas, debug=True)
    ids = np.full((replicas, 3, 2), -1)
    assert not run(ids).any()
    ids[1, 2] = 10, -2
    with refused(
        "ids_in_range", "from 0 to 9", "expert_ids[2, 0] of replica 1 is 10 (stray id 1 of 2)"
    ):
        run(ids)


@every_way_to_replicate
def test_nothing_returns_from_an_unused_row_or_through_the_weight_of_a_lost_choice(replicate):
    def run(x, ids):
        plan = moe.route(ids, num_experts=2, capacity=3)
        rows = moe.dispatch(x, plan)
        return moe.combine(rows / rows, plan, jnp.where(ids < 0, jnp.nan, 2))

    got = replicate(run, 2)(np.ones((2, 1), "f4"), np.array([[[1, -1]], [[1, 0]]]))
    assert got.tolist() == [[2], [4]]


def test_a_plan_can_leave_devices_for_a_shared_one():
    ids, x = np.array([[1, 1], [0, 1]]), np.array([[1, 2], [3, 4]])
    plan = xlaops.replicate(functools.partial(moe.route, num_experts=2), 2)(ids)
    plan = jax.tree.map(np.asarray, plan)
    assert sharing_a_device(moe.dispatch, 2)(x, plan).tolist() == [[3, 0, 0, 0], [1, 2, 4, 0]]


def test_sums_are_taken_in_float32():
    def run(x):
        plan = moe.route(np.zeros((1, 300), int), num_experts=1)
        total, pull = jax.vjp(lambda x: moe.combine(moe.dispatch(x, plan), plan), x)
        rows = moe.dispatch(x, plan)
        return total, *pull(x), moe.combine(rows, plan, jnp.ones((1, 300), x.dtype))

    assert np.ravel(xlaops.replicate(run, 1)(jnp.ones((1, 1), "bfloat16"))).tolist() == [300] * 3


def test_scratch_on_a_shared_device_follows_the_tokens():
    def scratch(replicas):
        def loss(x, ids):
            plan = moe.route(ids, num_experts=replicas, capacity=32)
            rows, route = xlaops.dispatch(x, ids, capacity=32)
            y = moe.combine(moe.dispatch(x, plan) * plan.group_sizes, plan)
            return (y * xlaops.combine(rows, route)).sum()

        arrays = (jax.ShapeDtypeStruct((replicas, 16), dtype) for dtype in ("float32", "int32"))
        compiled = sharing_a_device(jax.grad(loss), replicas).lower(*arrays).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(16384) < 16384 * 16 * 200


def test_refusals():
    def planned(**options):
        return moe.route(np.zeros((5, 2), int), **{"num_experts": 8, **options})

    attempts = [
        ("experts_divisible", "pad it to 8", lambda: planned(num_experts=6)),
        ("one_row_per_token", "x has 4 rows", lambda: moe.dispatch({"x": np.ones(4)}, planned())),
        (
            "weight_of_each_choice",
            "[5, 3]",
            lambda: moe.combine([0.0] * 40, planned(), np.ones((5, 3))),
        ),
        (
            "wire_is_float8",
            "bfloat16",
            lambda: moe.dispatch(np.ones(5), planned(), wire_dtype="bfloat16"),
        ),
        (
            "wire_narrows_floats",
            "int32",
            lambda: moe.dispatch(np.arange(5), planned(), wire_dtype="float8_e5m2"),
        ),
        ("type", "plan must be", lambda: moe.dispatch([1.0], None)),
        ("type", "plan must be", lambda: moe.combine([1.0], planned().group_sizes)),
        (
            "limit",
            "smaller capacity",
            lambda: moe.dispatch(np.ones(5, bool), planned(capacity=2**29)),
        ),
    ]
    for constraint, phrase, attempt in attempts:
        with refused(constraint, phrase):
            jax.eval_shape(sharing_a_device(attempt, 4))
    with refused("no_replicas"):
        raw_ops.MoeRoute([0], None, None, 1)


@pytest.mark.parametrize(
    ("size", "count", "fix"),
    [
        (2, 8, "pad it to 8, or repeat its 2 entries 4 times"),
        (12, 8, "pad it to 16, or repeat its 12 entries 2 times"),
        (2**63 - 1, 2, "pad it to 9223372036854775808"),
    ],
)
def test_a_split_that_does_not_divide_says_the_fix(size, count, fix):
    call = dict(input=xlaops.TensorSpec([size], "int8"), num_replicas=count)
    with refused("split_divisible", fix):
        xlaops.infer("AllToAll", **call, split_dimension=0, concat_dimension=0)
    with refused("scatter_divisible", fix):
        xlaops.infer("XlaReduceScatter", **call, scatter_dimension=0, reduce_op="Add")
