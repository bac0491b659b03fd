"""JAX's options and versions."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import xlaops
from forked import printed_by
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
    printed_by(source)


def test_ranks_need_no_promotion():
    def pooled(x):
        return xlaops.reduce_window(x, 1.0, jnp.multiply, [2], [1]).sum()

    with with_option("jax_numpy_rank_promotion"):
        assert_array_equal(jax.jit(jax.grad(pooled))(np.float32([2, 3, 5])), [3, 7, 3])


def running_product(x):
    return jax.lax.scan(lambda total, each: (total * each, None), 1.0, x)[0]


def gradient_of_a_map(x):
    def one(x):
        return jax.lax.psum(jnp.sin(x), "a")

    mesh = Mesh(jax.devices()[:2], "a")
    run = jax.jit(jax.shard_map(one, mesh=mesh, in_specs=P("a"), out_specs=P("a"), check_vma=False))
    return jax.grad(lambda x: run(x).sum())(x)


@pytest.mark.parametrize(
    ("option", "run", "when"),
    [
        ("jax_scan3", jax.vmap(running_product), True),
        ("jax_scan3", jax.grad(lambda x: running_product(x[0])), True),
        ("jax_check_tracer_leaks", gradient_of_a_map, True),
        (
            "jax_check_tracer_leaks",
            lambda x: sparse.sparsify(jax.jit(jnp.sum, inline=True))(sparse.BCOO.fromdense(x)),
            jax.__version_info__ >= (0, 11),
        ),
    ],
)
def test_what_the_sweep_leaves_out_fails_in_plain_jax(option, run, when, monkeypatch):
    # JAX takes many seconds to word that error.
    monkeypatch.setattr("jax._src.core.leaked_tracer_error", lambda *_: NotImplementedError())
    failing = pytest.raises(NotImplementedError) if when else contextlib.nullcontext()
    with with_option(option), failing:
        run(jnp.ones((2, 2)))
