"""A whole layer under JAX's stricter checks, and under the implementations it is moving to."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlaops
from helpers import in_own_shard_map, sharing_a_device
from xlaops import moe

UPGRADES = "jax_remat3", "jax_custom_vjp3", "jax_custom_jvp3", "jax_scan3"
STRICT = {"jax_numpy_rank_promotion": "raise", "jax_enable_checks": True}


def layer(deduplicate, x, matrices):
    """With more experts than choices, so that a shared device sorts."""
    gates, ids = lax.top_k(x, 2)
    plan = moe.route(4 * ids, num_experts=16, capacity=5, priority=gates, deduplicate=deduplicate)
    rows = moe.dispatch(x, plan, wire_dtype="float8_e4m3fn")
    return moe.combine(xlaops.ragged_dot(rows, matrices, plan.group_sizes), plan, gates)


def step(replicate, deduplicate=True):
    """A replica's axis is gone by the time that JAX asks for the checkpoint's derivatives."""
    run = replicate(jax.checkpoint(functools.partial(layer, deduplicate)), 2)
    loss = lambda *arrays: jnp.square(run(*arrays)).sum()  # noqa: E731
    arrays = np.arange(24, dtype="f4").reshape(2, 3, 4) % 5, np.ones((2, 8, 4, 4), "f4")
    return jax.jit(jax.grad(loss, (0, 1))), arrays


@pytest.fixture(scope="module")
def expected():
    run, arrays = step(sharing_a_device, deduplicate=False)
    return run(*arrays)


@pytest.fixture
def newest_and_strictest():
    options = STRICT | {name: True for name in UPGRADES if name in jax.config.values}
    before = {name: jax.config.values[name] for name in options}
    for each in options.items():
        jax.config.update(*each)
    yield
    for each in before.items():
        jax.config.update(*each)


def test_the_gradients_are_the_same(expected, newest_and_strictest):
    run, arrays = step(in_own_shard_map)
    jax.tree.map(np.testing.assert_array_equal, run(*arrays), expected)


def test_no_tracer_leaks(newest_and_strictest):
    """In a `shard_map`, jax 0.12 reports a leak in the gradient of its own collectives too."""
    run, arrays = step(sharing_a_device)
    with jax.checking_leaks():
        assert [x.shape for x in jax.eval_shape(run, *arrays)] == [x.shape for x in arrays]
