"""Each fault in plain `lax`, named for its workaround. When one passes, that can go."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

from helpers import needs_libtpu, split
from xlaops._jax.versions import HAS_FAULTY_HALOS, HAS_FAULTY_PARTIAL_SUMS, HAS_FAULTY_YNN

PREAMBLE = """
import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))

def for_tpu(f, shape, dtype, topology="v5e:2x2"):
    mesh = Mesh(topologies.get_topology_desc(topology, "tpu").devices, "a")
    x = jax.ShapeDtypeStruct((mesh.size, *shape), dtype, sharding=NamedSharding(mesh, P("a")))
    run = jax.shard_map(f, mesh=mesh, in_specs=P("a"), out_specs=P("a"), check_vma=False)
    jax.jit(run).lower(x).compile()
"""


def fault(raises=AssertionError, when=True):
    return pytest.mark.xfail(when, reason="a fault of XLA or JAX", raises=raises, strict=True)


class Aborted(Exception):
    pass


def run_apart(source):
    done = subprocess.run([sys.executable, "-c", PREAMBLE + source], capture_output=True, text=True)
    if done.returncode < 0 or "RuntimeError" in done.stderr:
        raise Aborted
    assert done.returncode == 0, done.stderr[-2000:]


@fault(when=HAS_FAULTY_YNN)
def test_hide_reducer_from_ynn():
    x = np.zeros(9000, np.float32)
    x[2] = np.nan
    assert np.isnan(lax.reduce_min(x, (0,)))


@fault(when=HAS_FAULTY_YNN)
def test_hide_product_from_ynn():
    x, turn = np.arange(120_000, dtype=np.float32).reshape(-1, 3) % 7, np.tri(3, dtype=np.float32)
    got = jax.jit(jax.vmap(lambda row: ((turn @ row) ** 2).sum()))(x)
    assert_array_equal(got, ((x @ turn.T) ** 2).sum(1))


@fault()
def test_reduce_on_one_device_for_nan():
    assert np.isnan(lax.reduce_max(split(np.float32([1, 2, np.nan, 0]), 4), (0,)))


@fault(jax.errors.JaxRuntimeError)
def test_reduce_on_one_device_for_other_reducers():
    assert lax.reduce_xor(split(np.int32([1, 2, 4, 9]), 4), (0,)) == 14


@fault(when=HAS_FAULTY_HALOS)
def test_keep_irregular_windows_whole():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, [3], [1], [(1, 1)]).sum()

    x = np.float32([3, 7, 1, 0, 6, 2, 5, 4])
    assert_array_equal(jax.grad(pooled)(split(x, 4)), jax.grad(pooled)(x))


@fault(Aborted)
def test_keep_irregular_convolution_whole():
    run_apart("""
x = jax.device_put(np.ones((1, 1, 4), "f4"), NamedSharding(mesh, P(None, None, ("a", "b"))))
lax.conv_general_dilated(x, jnp.ones((1, 1, 1)), [3], [(3, 3)], [2]).block_until_ready()
""")


@fault(Aborted)
def test_refuse_impossible_size():
    run_apart("jax.vmap(lambda x: lax.pad(x, 0.0, [(0, 2**54, 0)]))(jnp.ones((512, 1)))")


@fault(Aborted, when=HAS_FAULTY_PARTIAL_SUMS)
def test_in_summable_dtype():
    run_apart("""
add = jax.shard_map(
    lambda x: lax.psum(x, "a"), mesh=mesh, in_specs=P("a"), out_specs=P(), axis_names={"a"}
)
jax.jit(add)(jnp.ones(4, "bfloat16")).block_until_ready()
""")


@fault(Aborted)
def test_without_two_bits():
    run_apart("""
gather = lambda x: lax.all_gather(x, ("a", "b"), tiled=True)
run = jax.shard_map(gather, mesh=mesh, in_specs=P(("a", "b")), out_specs=P(("a", "b")))
jax.jit(run)(jnp.ones(1 << 26, "uint2")).block_until_ready()
""")


@fault(jax.errors.JaxRuntimeError)
def test_unpacked_for_a_sort():
    keys, values = lax.sort((jnp.array([3, 1], "uint2"), jnp.array([5, 6], "bfloat16")))
    assert (keys.tolist(), values.tolist()) == ([1, 3], [6, 5])


@fault(jax.errors.JaxRuntimeError)
def test_unpacked_for_a_reduction():
    def larger(a, b):
        return tuple(map(jnp.maximum, a, b))

    tensors = jnp.ones((2, 3), "int2"), jnp.ones((2, 3), "int32")
    results = lax.reduce(tensors, tuple(x[0, 0] for x in tensors), larger, [0])
    assert [x.tolist() for x in results] == [[1, 1, 1]] * 2


@fault((AssertionError, RuntimeError))
def test_in_mesh_order():
    mesh, axes = Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("a", "b")), ("b", "a")
    move = jax.shard_map(
        lambda x: lax.ppermute(x, axes, [(0, 1)]), mesh=mesh, in_specs=P(axes), out_specs=P(axes)
    )
    assert_array_equal(move(jnp.arange(5, 9)), [0, 5, 0, 0])


@fault(NameError)
def test_with_rules_among_replicas():
    scaled = jax.custom_vjp(lambda x: x)
    scaled.defvjp(lambda x: (x, None), lambda _, g: (g * lax.axis_size("a"),))
    assert_array_equal(jax.grad(lambda x: jax.vmap(scaled, axis_name="a")(x).sum())(jnp.ones(2)), 2)


@fault()
def test_only_if():
    trips = []

    def counted(x):
        return lax.while_loop(
            lambda x: x < 3, lambda x: (jax.debug.callback(trips.append, 1), x + 1)[1], x
        )

    jax.vmap(lambda x: lax.cond(x > 9, counted, abs, x))(jnp.zeros(2))
    jax.effects_barrier()
    assert not trips


@fault(NotImplementedError)
def test_combined_in_order():
    gradient = jax.grad(lambda u: jnp.ones(1).at[np.zeros(2, int)].mul(u).sum())
    assert_allclose(gradient(jnp.array([2.0, 3.0])), [3, 2])


@needs_libtpu
@pytest.mark.xdist_group("libtpu")
@fault(Aborted)
@pytest.mark.parametrize(
    "source",
    [
        pytest.param("for_tpu(lambda x: lax.psum(x, 'a'), (8, 128), 'complex64')", id="by_parts"),
        pytest.param(
            "jax.config.update('jax_enable_x64', True)\n"
            "for_tpu(lambda x: lax.bitcast_convert_type(x, 'int64'), (16,), 'float64')",
            id="without_64_bit_casts",
        ),
        pytest.param(
            "ids = np.r_[:7, 8, 7, 9:32].reshape(4, 8).tolist()\n"
            "gather = lambda x: lax.all_gather(x, 'a', axis_index_groups=ids, tiled=True)\n"
            "for_tpu(gather, (64, 128), 'float32', 'v5e:4x8')",
            id="through_whole_axis",
        ),
    ],
)
def test_the_tpu_compiler(source):
    run_apart(source)
