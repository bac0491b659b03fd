"""Fake devices answer as real ones do: shardings, values, memory and hosts."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from xlaops._fake_devices import patches, watching
from xlaops._fake_devices.allocations import LEDGER
from xlaops._fake_devices.unallocated import NoValueError, Unallocated
from xlaops._program import topologies

MIB = 1 << 20
HUGE = (1 << 16, 1 << 16)


class Script(watching.Watcher):
    is_script = True

    def __init__(self):
        super().__init__()
        self.notes = []

    def left_out(self, message):
        self.notes.append(message)


def on_slice(name):
    @pytest.fixture
    def fixture():
        with patches.seen(topologies.parse(name, op="test").devices), watching.by(Script()):
            yield Mesh(np.array(jax.devices()), "d")

    return fixture


one_host, four_hosts = on_slice("v5e:2x4"), on_slice("v5e:4x4")


def put(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def held():
    return LEDGER.fullest_device()[1]


def results_of_many_ops(axis_type):
    mesh = Mesh(np.array(jax.devices()).reshape(4, 2), ("d", "m"), (axis_type,) * 2)
    a, b = put(np.ones((16, 8), "f"), mesh, "d"), put(np.ones((8, 8), "f"), mesh, None, "m")
    with jax.set_mesh(mesh):
        results = {
            "stacked": jnp.stack([a, a]),
            "product": a @ b,
            "transposed": (a @ b).T,
            "summed": (a @ b).sum(0),
            "cast": a.astype("bfloat16"),
            "eager moment": jnp.zeros_like(a),
            "jitted moment": jax.jit(jnp.zeros_like)(a),
            "scanned": lax.map(lambda k: a * k, jnp.arange(3.0)),
            "gradient": jax.grad(lambda w: jnp.sin(w).sum())(a),
            "mapped": jax.shard_map(jnp.sin, in_specs=P("d"), out_specs=P("d"))(a),
            "keys": jax.vmap(jax.random.key)(a[:, 0].astype("int32")),
            "uploaded": jnp.asarray(np.ones((1024, 512), "f"), device=a.sharding),
            "copied": jnp.array(b, device=a.sharding),
            "counted": jnp.arange(16, device=a.sharding),
            "reference": jax.new_ref(a)[...],
        }
    if axis_type == AxisType.Auto:
        other = Mesh(mesh.devices.reshape(2, 4), ("x", "y"))
        uneven = NamedSharding(mesh, P(None, "d"))
        results |= {
            "reshaped": a.reshape(2, 8, 8),
            "sliced": a[:6],
            "uneven": jax.jit(lambda: lax.with_sharding_constraint(jnp.ones((32, 1)), uneven))(),
            "two meshes": put(np.ones((16, 8), "f"), other, "y") + b.sum(),
        }
    else:
        with jax.set_mesh(mesh):
            results["typed"] = jnp.asarray(np.ones((1024, 512), "f"), out_sharding=P("d"))
    return {name: x.sharding.shard_shape(x.shape) for name, x in results.items()}


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_results_are_sharded_as_on_real_devices(axis_type, request):
    real = results_of_many_ops(axis_type)
    request.getfixturevalue("one_host")
    assert results_of_many_ops(axis_type) == real


def test_a_call_that_jax_would_refuse_is_refused(one_host):
    x = put(jnp.ones(HUGE), one_host, "d")
    with pytest.raises(ValueError, match="does not match the sharding"):
        jax.jit(jnp.sum, in_shardings=NamedSharding(one_host, P(None, "d")))(x)
    with pytest.raises(ValueError, match="incompatible devices"):
        x + put(jnp.ones(HUGE), Mesh(one_host.devices[:2], "d"))
    jax.jit(jnp.sin, donate_argnums=0)(x)
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1


def test_memory_is_counted_while_an_array_lives(one_host):
    before, rows = held(), NamedSharding(one_host, P("d"))
    w = jnp.zeros((8192, 1024), device=rows)
    alias = jax.device_put(w, rows)
    assert held() - before == 4 * MIB
    whole = jnp.ones((8192, 1024))
    assert held() - before == 36 * MIB
    whole.delete()
    offloaded = jax.device_put(w, rows.with_memory_kind("pinned_host"))
    with jax.default_device(jax.devices("cpu")[0]):
        loaded = jnp.ones(HUGE)
    pieces = [jax.device_put(np.ones((1024, 1024), "f"), d) for d in jax.local_devices()]
    joined = jax.make_array_from_single_device_arrays(w.shape, rows, pieces)
    assert held() - before == 8 * MIB
    del w, alias, offloaded, loaded, pieces, joined
    assert held() == before


def test_cheap_values_are_true_and_no_array_is_made_up(one_host):
    def initialise():
        return jnp.int32(7), jnp.ones(HUGE), jax.random.normal(jax.random.key(0), (8,))

    rows = NamedSharding(one_host, P("d"))
    step, w, noise = jax.jit(initialise, out_shardings=(None, rows, rows))()
    assert isinstance(step, Unallocated) and list(range(step, 9)) == [7, 8]
    assert f"{step + 1:03d}" == "008" and jnp.arange(step).shape == (7,)
    assert jax.device_get(noise).tolist() == jax.random.normal(jax.random.key(0), (8,)).tolist()
    assert np.asarray(jnp.arange(1 << 20) * 2)[-1] == 2 * (1 << 20) - 2
    assert not watching.current().notes
    for unknown in (w, w[0, :2], put(jnp.ones((1024, 1024)), one_host)):
        with pytest.raises(NoValueError):
            np.asarray(jax.device_get(unknown)[:2])
    watching.current().notes.clear()
    assert float(jnp.linalg.norm(w)) == 1.0 and jnp.isfinite(w).all() and not jnp.isnan(w).any()
    assert len(watching.current().notes) == 3


def test_a_function_may_be_compiled_ahead_of_time(one_host):
    rows = NamedSharding(one_host, P("d"))
    compiled = (
        jax.jit(jnp.transpose).lower(jax.ShapeDtypeStruct(HUGE, "f", sharding=rows)).compile()
    )
    assert compiled.memory_analysis().argument_size_in_bytes == 2048 * MIB
    assert compiled(jnp.ones(HUGE)).sharding == compiled.output_shardings
    assert compiled.output_shardings.spec == P(None, "d")
    with pytest.raises(TypeError, match="types differ"):
        compiled(jnp.ones((8, 8)))


def test_a_thread_may_place_arrays(four_hosts):
    made = []
    loader = threading.Thread(target=lambda: made.append(put(jnp.ones(HUGE), four_hosts, "d")))
    loader.start()
    loader.join()
    assert made[0].addressable_shards[0].data.shape == (4096, 1 << 16)


@pytest.mark.parametrize(
    ("name", "slices", "hosts", "first_ids"),
    [
        ("v5e:2x4", 1, 1, [0, 1, 2, 3, 4, 5]),
        ("v5e:4x4", 1, 4, [0, 1, 4, 5, 2, 3]),
        ("v6e:2x2", 2, 2, [0, 1, 2, 3, 4, 5]),
        ("v5p:2x2x2", 1, 2, [0, 1, 2, 3, 4, 5]),
        ("tpu7x:4x4x4", 1, 16, [0, 1, 2, 3, 8, 9]),
    ],
)
def test_devices_are_listed_host_by_host(name, slices, hosts, first_ids):
    with patches.seen(topologies.parse(name, slices, op="test").devices):
        assert jax.process_count() == hosts
        assert [device.id for device in jax.devices()[:6]] == first_ids
        assert [d for k in range(hosts) for d in jax.local_devices(k)] == jax.devices()


def test_each_host_gives_its_share(four_hosts):
    rows, share = NamedSharding(four_hosts, P("d")), np.ones((8, 3), "f")
    batch = jax.make_array_from_process_local_data(rows, {"x": share})["x"]
    assert batch.shape == (32, 3) and not batch.is_fully_addressable
    assert jax.make_array_from_process_local_data(rows, np.ones(32), (32,)).shape == (32,)
    with pytest.raises(ValueError, match=r"dimension 0.*multiple of 4"):
        jax.make_array_from_process_local_data(rows, np.ones(6))
    with pytest.raises(RuntimeError, match="non-addressable"):
        np.asarray(put(np.ones(16), four_hosts, "d"))
    assert np.asarray(put(np.ones(16), four_hosts)).sum() == 16
    whole = multihost_utils.host_local_array_to_global_array(share, four_hosts, P("d"))
    local = multihost_utils.global_array_to_host_local_array(whole, four_hosts, P("d"))
    assert (whole.shape, local.shape) == ((32, 3), (8, 3))
    assert multihost_utils.process_allgather(np.int32(5)).tolist() == [5] * 4
    assert multihost_utils.process_allgather(batch, tiled=True).shape == (32, 3)
    assert multihost_utils.broadcast_one_to_all({"seed": 3}) == {"seed": 3}


def test_pmap_spans_the_hosts(four_hosts):
    gather = jax.pmap(lambda x, scale: lax.all_gather(x * scale, "i"), "i", in_axes=(0, None))
    assert gather(np.ones((4, 2), "f"), 2.0).shape == (4, 16, 2)
    with pytest.raises(ValueError, match="this host has 4 devices"):
        gather(np.ones((16, 2), "f"), 2.0)
