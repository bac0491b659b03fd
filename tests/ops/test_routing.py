import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import mixture_of_experts as moe
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
import xlaops
from helpers import every_way_to_replicate, refused


@settings(max_examples=20)
@given(
    strategies.groups(), st.integers(0, 6), st.integers(0, 8), st.sampled_from(["int8", "uint32"])
)
def test_dispatch_and_combine_agree_with_a_loop(groups, length, capacity, dtype):
    replicas = np.size(groups)
    rows = np.arange(1, replicas * length + 1, dtype="int32").reshape(replicas, length)
    destinations = (
        np.random.default_rng(0).integers(-1, len(groups[0]) + 1, rows.shape).astype(dtype)
    )

    def there_and_back(rows, destinations):
        received, route = xlaops.dispatch(
            rows, destinations, capacity=capacity, group_assignment=groups
        )
        return received, route.count, route.dropped, xlaops.combine(-received, route)

    received, count, dropped, back = map(
        np.asarray, xlaops.replicate(there_and_back, replicas)(rows, destinations)
    )
    arrived = set()
    for group in groups:
        for position, replica in enumerate(group):
            offered = [
                row for sender in group for row in rows[sender][destinations[sender] == position]
            ]
            kept = offered[:capacity]
            assert received[replica].tolist() == kept + [0] * (capacity - len(kept))
            assert (count[replica], dropped[replica]) == (len(kept), len(offered) - len(kept))
            arrived.update(kept)
    np.testing.assert_array_equal(back, np.where(np.isin(rows, list(arrived)), -rows, 0))


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("replicas", [8, 64])
def test_the_expert_layer_matches_the_dense_one_under_skewed_routing(replicas, drops):
    random = np.random.default_rng(0)
    shapes = [(replicas, 6, 4), (4, replicas), (replicas, 4, 5), (replicas, 5, 4)]
    tokens, router, *_ = arrays = [random.normal(size=shape).astype("f4") for shape in shapes]
    tokens[..., 0], router[0, 1] = 1, 4
    busiest = np.bincount(moe.choose(tokens, router)[0].ravel()).max()
    assert busiest > 3 * 6
    capacity = 6 if drops else int(busiest)

    def value_and_gradients(layer):
        result, pull_back = jax.vjp(layer, *arrays)
        return result, *pull_back(jnp.cos(result))

    layer = functools.partial(moe.expert_layer, capacity=capacity)
    sparse = value_and_gradients(xlaops.replicate(layer, replicas, in_axes=(0, None, 0, 0)))
    dense = value_and_gradients(jax.jit(functools.partial(moe.dense_layer, capacity=capacity)))
    assert (np.asarray(dense[0]) == 0).all(-1).any() == drops
    for got, expected in zip(sparse, dense, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@every_way_to_replicate
def test_a_route_is_a_pytree_that_can_leave_one_program_for_another(replicate):
    rows, destinations = np.array([[1, 2], [3, 4]]), np.array([[1, 1], [0, 1]])
    received, route = replicate(functools.partial(xlaops.dispatch, capacity=2), 2)(
        rows, destinations
    )
    assert received.tolist() == [[3, 0], [1, 2]] and route.dropped.tolist() == [0, 1]

    assert replicate(xlaops.combine, 2)(received, route).tolist() == [[1, 2], [3, 0]]


def test_refusals():
    def dispatched(rows=(1.0, 2.0), destinations=(0, 1), capacity=2, **others):
        return xlaops.dispatch(rows, destinations, capacity=capacity, **others)

    attempts = [
        ("has_rows", lambda: dispatched(rows=1.0)),
        ("one_destination_per_row", lambda: dispatched(destinations=[0])),
        ("dtype", lambda: dispatched(destinations=[0.0, 1.0])),
        ("capacity_in_range", lambda: dispatched(capacity=-1)),
        ("groups_cover_replicas", lambda: dispatched(group_assignment=[[0]])),
        ("has_rows", lambda: xlaops.combine(1.0, dispatched()[1])),
        ("rows_fill_capacity", lambda: xlaops.combine([1.0], dispatched()[1])),
        (
            "route_of_one_replica",
            lambda: xlaops.combine([1, 2], jax.tree.map(lambda x: x[None], dispatched()[1])),
        ),
        (
            "route_of_these_groups",
            lambda: xlaops.combine(
                [1, 2], dataclasses.replace(dispatched()[1], _groups=((0,), (1,)))
            ),
        ),
        ("type", lambda: xlaops.combine([1.0], None)),
    ]
    for constraint, attempt in attempts:
        with refused(constraint):
            xlaops.replicate(attempt, 2)()
