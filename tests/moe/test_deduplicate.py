"""With `deduplicate`, fewer rows travel and nothing else changes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlaops
from helpers import assert_same_bits, refused, sharing_a_device
from moe import by_loops
from moe.test_plans import GROUPS, both_kernels, skewed_ids
from xlaops import moe


def trips_by_loops(ids, kept, local):
    """For each replica, its pairs of a token and a member that keeps one of the token's choices."""
    return [
        sum(len(set(token[mask] // local)) for token, mask in zip(*each, strict=True))
        for each in zip(ids, kept, strict=True)
    ]


def transposed_by_loops(order, addresses, rows, weights, to_rows, to_tokens):
    """The gradients of `x`, of the rows of `combine`, and of `weights`."""
    of_rows, of_weights = np.zeros_like(rows), np.zeros_like(weights)
    for sender, token, choice, receiver, row in by_loops.moves(order, addresses, GROUPS):
        of_rows[receiver, row] = weights[sender, token, choice] * to_tokens[sender, token]
        of_weights[sender, token, choice] = rows[receiver, row] @ to_tokens[sender, token]
    return by_loops.combine(to_rows, order, addresses, GROUPS), of_rows, of_weights


@both_kernels
@pytest.mark.parametrize(
    ("shape", "experts", "capacity"),
    [((90, 5), 6, 400), ((4, 2), 30, None), ((3, 2), 3, 0)],
    ids=["slices that span rows of lanes", "more experts than choices", "no room"],
)
def test_values_and_gradients_agree_with_loops(replicate, shape, experts, capacity):
    random, room = np.random.default_rng(0), 3 * np.prod(shape) if capacity is None else capacity
    ids, priority = skewed_ids((6, *shape), experts), random.integers(3, size=(6, *shape))
    sizes = (shape[0], 2), (room, 2), shape, (room, 2), (shape[0], 2)
    x, rows, weights, *cotangents = (random.integers(1, 9, (6, *s)).astype("f4") for s in sizes)
    sizes, _, kept, _, _, *way, _ = by_loops.route(ids, experts, GROUPS, capacity, priority)
    # Neither an unused row nor the weight of a lost choice may reach a result.
    rows[np.arange(room) >= sizes.sum(1, keepdims=True)] = weights[~kept] = np.nan

    def run(ids, priority, arrays, cotangents):
        options = dict(capacity=capacity, priority=priority, group_assignment=GROUPS)
        plan = moe.route(ids, num_experts=experts, deduplicate=True, **options)
        both = lambda x, rows, w: [moe.dispatch(x, plan), moe.combine(rows, plan, w)]  # noqa: E731
        results, pull = jax.vjp(both, *arrays)
        return plan.kept, plan.sent, *results, *pull(cotangents)

    expected = (
        kept,
        trips_by_loops(ids, kept, experts // 3),
        by_loops.dispatch(x, *way, GROUPS, room),
        by_loops.combine(rows, *way, GROUPS, weights),
        *transposed_by_loops(*way, rows, weights, *cotangents),
    )
    got = replicate(run, 6)(ids, priority, (x, rows, weights), cotangents)
    for result, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_pytree_arrives_with_the_same_bits_as_float8_too_and_a_plan_can_leave_its_program():
    ids, random = skewed_ids((2, 7, 3), 4), np.random.default_rng(0)
    x = random.normal(size=(2, 7, 2, 3)).astype(jnp.bfloat16)
    tree = {"x": x, "tags": ids.astype("int8"), "flags": ids[..., 0] > 1}

    def plans(ids):
        return [moe.route(ids, num_experts=4, deduplicate=each) for each in (False, True)]

    def send(tree, plans):
        return [moe.dispatch(tree, plan, wire_dtype="float8_e4m3fn") for plan in plans]

    plain, once = jax.tree.map(np.asarray, xlaops.replicate(plans, 2)(ids))
    assert plain.sent.tolist() == plain.kept.sum((1, 2)).tolist()
    assert once.sent.tolist() == trips_by_loops(ids, plain.kept, 2) < plain.sent.tolist()
    jax.tree.map(assert_same_bits, *sharing_a_device(send, 2)(tree, [plain, once]))


def test_a_members_part_is_added_up_in_float32_and_integers_wrap_as_they_do_without():
    def run(x, weights):
        plan = moe.route(np.zeros((1, 300), int), num_experts=1, deduplicate=True)
        total, pull = jax.vjp(lambda x: moe.combine(moe.dispatch(x, plan), plan), x)
        return total, *pull(x), moe.combine(jnp.ones(300, "int8"), plan, weights)

    got = sharing_a_device(run, 1)(jnp.ones((1, 1), "bfloat16"), np.full((1, 1, 300), 3))
    assert [x.item() for x in got] == [300, 300, 900 - 1024]


def test_scratch_on_a_shared_device_follows_the_tokens():
    def there_and_back(x, ids):
        plan = moe.route(ids, num_experts=4096, capacity=32, deduplicate=True)
        return moe.combine(moe.dispatch(x, plan) ** 2, plan, x)

    arrays = (jax.ShapeDtypeStruct((4096, 8, 2), dtype) for dtype in ("float32", "int32"))
    compiled = sharing_a_device(there_and_back, 4096).lower(*arrays).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096 * 16 * 300


def test_refusals():
    def planned(deduplicate=True, **changes):
        plan = moe.route(np.zeros((5, 2), int), num_experts=8, deduplicate=deduplicate)
        return dataclasses.replace(plan, _trips=plan._trips._replace(**changes))

    def stacked():
        return jax.tree.map(lambda x: x[None], planned())

    def cut(at):
        """With the last column of one table of its layout missing."""
        plan = planned()
        layout = [x[:, :-1] if i == at else x for i, x in enumerate(plan._layout)]
        return dataclasses.replace(plan, _layout=layout)

    def alone():
        return dataclasses.replace(planned(), _groups=np.zeros((1, 0), int))

    rows, weights = np.ones(40, int), np.ones((5, 2))
    attempts = [
        ("type", "deduplicate must be a bool, got 'no'", lambda: planned("no")),
        ("one_row_per_token", "routes 5 tokens", lambda: moe.dispatch(np.ones(4), planned())),
        ("rows_fill_capacity", "dispatch gave 40", lambda: moe.combine(rows[:20], planned())),
        ("weight_of_each_choice", "[2, 5]", lambda: moe.combine(rows, planned(), weights.T)),
        ("weights_fit_rows", "would round", lambda: moe.combine(rows, planned(), weights)),
        ("plan_of_one_replica", "[1, 5, 2]", lambda: moe.dispatch(np.ones(5), stacked())),
        ("plan_of_one_replica", "[1, 5, 2]", lambda: moe.combine(rows, stacked())),
        ("has_rows", "got a scalar", lambda: moe.combine(rows[0], planned())),
        ("plan_addresses", "[2, 9]", lambda: moe.combine(rows, cut(1))),
        ("plan_of_these_groups", "[6, 7]", lambda: moe.combine(rows, cut(2))),
        ("groups_have_members", "group_assignment", lambda: moe.combine(rows, alone())),
        ("plan_sources", "[3]", lambda: moe.combine(rows, planned(sources=np.arange(3)))),
        ("plan_copies", "[1, 40]", lambda: moe.combine(rows, planned(copies=rows[None]))),
    ]
    for constraint, phrase, attempt in attempts:
        with refused(constraint, phrase):
            jax.eval_shape(sharing_a_device(attempt, 4))
