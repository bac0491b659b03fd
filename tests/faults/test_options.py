"""JAX's options and versions."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xlaops
from sweep.settings import with_option
from xlaops._jax import scans


def test_our_scan_has_a_gradient_and_a_batching_rule_under_scan3():
    def product(x):
        return scans.scan(lambda total, each: (total * each, None), 1.0, x)[0]

    with with_option("jax_scan3"):
        assert_array_equal(jax.vmap(jax.grad(product))(jnp.array([[2.0, 3.0]])), [[3, 2]])


@pytest.mark.parametrize("count", [2, 16])
@pytest.mark.parametrize("option", ["jax_custom_vjp3", "jax_custom_jvp3"])
def test_a_custom_rule_finds_the_axis_of_its_replicas(option, count):
    with with_option(option):
        if "vjp" in option:
            same = jax.custom_vjp(lambda x: x)
            same.defvjp(lambda x: (x, None), lambda _, g: (xlaops.all_reduce(g),))
        else:
            same = jax.custom_jvp(lambda x: x)
            same.defjvp(lambda xs, ts: (xs[0], xlaops.all_reduce(ts[0])))
        run = xlaops.replicate(same, count, axis_name="mine")
        assert_array_equal(jax.grad(lambda x: run(x).sum())(jnp.ones(count)), count)


def test_a_version_may_be_of_a_build_before_its_release():
    source = """
from importlib import metadata
import jax
jax.__version__, real = "0.13.0rc1", metadata.version
metadata.version = lambda name: "0.12.2.dev20261201+abc" if name == "jaxlib" else real(name)
from xlaops._jax import versions
assert not versions.HAS_OLD_RAGGED_RULES and not versions.HAS_FAULTY_YNN
assert versions.HAS_FAULTY_HALOS
"""
    subprocess.run([sys.executable, "-c", source], check=True, timeout=300)


def test_ranks_need_no_promotion():
    def pooled(x):
        return xlaops.reduce_window(x, 1.0, jnp.multiply, [2], [1]).sum()

    with with_option("jax_numpy_rank_promotion"):
        assert_array_equal(jax.grad(pooled)(np.float32([2, 3, 5])), [3, 7, 3])
