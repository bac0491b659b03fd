"""A whole layer under JAX's stricter checks, and under the implementations it is moving to."""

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


@jax.checkpoint
def layer(x, matrices):
    """With more experts than choices, so that a shared device sorts."""
    gates, ids = lax.top_k(x, 2)
    plan = moe.route(4 * ids, num_experts=16, capacity=5, priority=gates)
    rows = moe.dispatch(x, plan, wire_dtype="float8_e4m3fn")
    return moe.combine(xlaops.ragged_dot(rows, matrices, plan.group_sizes), plan, gates)


def step(replicate):
    loss = lambda *arrays: jnp.square(replicate(layer, 2)(*arrays)).sum()  # noqa: E731
    arrays = np.arange(24, dtype="f4").reshape(2, 3, 4) % 5, np.ones((2, 8, 4, 4), "f4")
    return jax.jit(jax.grad(loss, (0, 1))), arrays


@pytest.fixture
def newest_and_strictest():
    options = STRICT | {name: True for name in UPGRADES if name in jax.config.values}
    before = {name: jax.config.values[name] for name in options}
    yield lambda: [jax.config.update(*each) for each in options.items()]
    for each in before.items():
        jax.config.update(*each)


@pytest.mark.parametrize("replicate", [in_own_shard_map, sharing_a_device])
def test_the_gradients_are_the_same(replicate, newest_and_strictest):
    run, arrays = step(replicate)
    expected = run(*arrays)
    newest_and_strictest()
    jax.tree.map(np.testing.assert_array_equal, run(*arrays), expected)


def test_no_tracer_leaks():
    """In a `shard_map`, jax 0.12 reports a leak in the gradient of its own collectives too."""
    run, arrays = step(sharing_a_device)
    with jax.checking_leaks():
        assert [x.shape for x in jax.eval_shape(run, *arrays)] == [x.shape for x in arrays]
