"""Each fault in plain `lax`, named for its workaround. When one passes, that can go."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal
from packaging.version import Version

from forked import run_forked
from helpers import ROOT, needs_libtpu, split
from xlaops._jax.versions import (
    HAS_FAULTY_EMPTIES,
    HAS_FAULTY_HALOS,
    HAS_FAULTY_PARTIAL_SUMS,
    HAS_FAULTY_YNN,
)
from xlaops._ops.workarounds.table import WORKAROUNDS

PREAMBLE = """
import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import faulthandler, jax, jax.numpy as jnp, numpy as np
from jax import lax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))

def ends_within(seconds):
    faulthandler.dump_traceback_later(seconds, exit=True)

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


class Hung(Exception):
    pass


def run_apart(source):
    """The source may start a watch on itself with `ends_within`."""
    done = run_forked(PREAMBLE + source)
    if done.status < 0 or "RuntimeError" in done.stderr:
        raise Aborted
    if "Timeout (" in done.stderr:
        raise Hung
    assert done.status == 0, done.stderr[-2000:]


@fault(when=HAS_FAULTY_YNN)
def test_hide_reducer_from_ynn():
    x = np.zeros(9000, np.float32)
    x[2] = np.nan
    assert np.isnan(lax.reduce_min(x, (0,)))


# This case is right in 0.11.2. The workaround stays for as long as YNNPACK's reductions are wrong.
@fault(when=Version(jax.__version__) < Version("0.11.2"))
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


@fault()
def test_clamped_starts():
    write = jax.jit(lambda x, start: lax.dynamic_update_slice(x, jnp.ones(1), [start]))
    assert write(split(np.zeros(8, np.float32), 4), 100)[-1] == 1


@fault(jax.errors.JaxRuntimeError, when=HAS_FAULTY_EMPTIES)
def test_unread_if_empty():
    mesh, x = Mesh(jax.devices()[:2], "a"), np.zeros((2, 0), np.float32)
    add = jax.shard_map(
        lambda x, y: x.sum(1) + y.sum(1),
        mesh=mesh,
        in_specs=P("a"),
        out_specs=P("a"),
        check_vma=False,
    )
    assert_array_equal(jax.jit(add)(x, x), [0, 0])


@fault(when=HAS_FAULTY_EMPTIES)
def test_with_an_index():
    numbers = lax.ScatterDimensionNumbers((), (0,), ())
    total = lax.scatter_add(jnp.zeros(2), jnp.zeros((3, 0), int), jnp.ones(3), numbers)
    assert_array_equal(total, [3, 0])


@fault(Aborted)
def test_without_a_window():
    run_apart("jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, [], [], []))(1.0)")


@fault(Aborted)
def test_trimmed():
    run_apart("lax.pad(jnp.ones(2), 0.0, [(2**62, -(2**62), 0)])")


@fault(Hung, when=Version(jax.__version__) < Version("0.12.2"))
def test_without_non_finite():
    run_apart("""
svd = jax.jit(lax.linalg.svd)
svd(jnp.ones((3, 3)))[0].block_until_ready()
x = jnp.ones((3, 3)).at[0, 0].set(np.inf)
ends_within(1)
svd(x)[0].block_until_ready()
""")


@fault(jax.errors.JaxRuntimeError)
def test_with_one_float():
    tensors = jnp.ones(3, "float16"), jnp.ones(3, "float32")
    sums = lax.reduce(
        tensors, tuple(x[0] for x in tensors), lambda a, b: tuple(map(lax.max, a, b)), [0]
    )
    assert sums == (1, 1)


@fault(Aborted)
def test_in_plain_arithmetic():
    run_apart("lax.reduce(jnp.array([12, 18]), 0, jnp.gcd, [0]).item()")


@fault((Aborted, Hung))
def test_always_stable():
    """`lax` has no sort by any comparator, so this is ours with the other platforms' lowering."""
    run_apart("""
import xlaops
from xlaops._ops.lowerings import sort_primitive
jax.interpreters.mlir.register_lowering(sort_primitive.sort_p, sort_primitive._lower, "cpu")
sort = jax.jit(lambda x: xlaops.variadic_sort([x], 0, jnp.equal, is_stable=False)[0])
sort = sort.lower(jnp.ones(1 << 20)).compile()
ends_within(2)
sort(jnp.ones(1 << 20)).block_until_ready()
""")


@pytest.mark.xfail(reason="a race, which many cores can hide", raises=Hung, strict=False)
def test_must_be_waited_for():
    run_apart("""
rows = P(("a", "b"))
step = lambda x: lax.all_to_all(x, ("a", "b"), 1, 1, tiled=True)
step = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=rows, out_specs=rows))
x = step(step(jnp.ones((4, 4))))
for _ in range(2000):
    ends_within(2)
    x = step(x)
x.block_until_ready()
""")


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
            "sizes = [jnp.zeros(4, 'int32')] * 4\n"
            "move = lambda x: lax.ragged_all_to_all(x[0], x[0], *sizes, axis_name='a')[None]\n"
            "for_tpu(move, (8, 128), 'complex64')",
            id="in_halves",
        ),
        pytest.param(
            "jax.config.update('jax_enable_x64', True)\n"
            "for_tpu(lambda x: lax.psum_scatter(x[0], 'a', tiled=True), (8, 128), 'int64')",
            id="by_sum",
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


@pytest.mark.parametrize("workaround", WORKAROUNDS, ids=lambda each: each.__name__)
def test_a_workaround_has_its_test_and_its_row_in_the_docs(workaround):
    assert re.search(f'(def test_|id="){workaround.__name__}', Path(__file__).read_text())
    assert f"`{workaround.__name__}`" in (ROOT / "docs/faults.md").read_text()


def test_the_docs_name_no_other_workaround():
    rows = re.findall(r"^\|[^|]+\| `(\w+)`", (ROOT / "docs/faults.md").read_text(), re.MULTILINE)
    assert set(rows) == {each.__name__ for each in WORKAROUNDS}
