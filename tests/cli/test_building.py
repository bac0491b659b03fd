"""What a `build` sees and may do, on fake devices and on CPU devices."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import device_count, lax
from jax.experimental import mesh_utils, multihost_utils
from jax.experimental.pallas import tpu as pltpu
from jax.extend.backend import backends, get_backend
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from xlaops._fake_devices import patches
from xlaops._jax import patching
from xlaops._program import building, meshes

SIZES = {"d": 4, "m": 2}
#: Four TiB of float32.
HUGE = (1 << 20, 1 << 20)
MESHES = {
    "tpu": lambda **options: xlaops.tpu.mesh("v5e:2x4", SIZES, **options),
    "cpu": lambda **options: meshes.cpu_mesh(SIZES, **options),
    "many cpus": lambda **options: meshes.cpu_mesh({"d": 256, "m": 2}, **options),
}


@pytest.fixture(params=["tpu", "tpu explicit", "cpu", "cpu explicit", "many cpus"])
def mesh(request):
    name = request.param.removesuffix(" explicit")
    return MESHES[name](explicit=name != request.param)


def use(build, mesh, act=xlaops.check):
    return building.use(build, mesh, act, op="test")


def made(make, mesh):
    """What becomes of an argument that a build makes."""
    return use(lambda mesh: (abs, (make(mesh),)), mesh, lambda fn, x: x)


def lowered(fn, *args):
    return jax.jit(fn).lower(*args).as_text()


def divergent(x):
    return lax.cond(x.sum() > 0, lambda: lax.psum(x, "d"), lambda: x)


@pytest.mark.parametrize(
    ("topology", "slices", "kind", "count", "generation"),
    [
        ("v4:2x2x2", 1, "TPU v4", 8, 4),
        ("v5e:4x4", 2, "TPU v5 lite", 32, 5),
        ("v5p:8x8x16", 1, "TPU v5", 1024, 5),
        ("v6e:1x1", 1, "TPU v6 lite", 1, 6),
        ("tpu7x:2x2x1", 1, "TPU7x", 8, 7),
    ],
)
def test_the_chip_is_seen_wherever_it_is_asked_for(topology, slices, kind, count, generation):
    mesh = xlaops.tpu.mesh(topology, {"x": count}, slices=slices)
    own = jax.devices
    with patches.entered(mesh):
        assert (jax.default_backend(), jax.sharding.get_mesh()) == ("tpu", mesh)
        assert device_count() == len(jax.devices("tpu")) == count
        assert jax.local_device_count() * jax.process_count() == count
        assert sorted(device.id for device in jax.devices()) == list(range(count))
        assert {device.device_kind for device in [*jax.devices(), *mesh.devices]} == {kind}
        assert pltpu.get_tpu_info().generation == generation
        with jax.set_mesh(None):
            assert pltpu.get_tpu_info().generation == generation
        grid = mesh_utils.create_hybrid_device_mesh([count // slices], [slices])
        assert list(grid) == list(mesh.devices)
        assert len(jax.devices("cpu")) == 8
        assert get_backend().platform == "tpu" and get_backend("cpu").device_count() == 8
        assert backends()["tpu"].platform == jax.export.default_export_platform() == "tpu"
        assert lax.platform_dependent(cpu=lambda: 0, tpu=lambda: 1, default=lambda: 2) == 1
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(pltpu.get_tpu_info).result().generation == generation
        kept = jax.device_count
        jax.set_mesh(xlaops.tpu.mesh("v5e:1x1", {"never left": 1}))
    assert jax.devices is own and kept() == device_count() == 8
    assert jax.sharding.get_mesh().empty and jax.sharding.get_abstract_mesh().empty
    assert jnp.ones(HUGE[0]).sum() == HUGE[0]


def test_two_threads_see_their_own_devices_and_a_third_sees_none():
    meeting, seen = threading.Barrier(3, timeout=30), {}

    def count_devices(topology, count):
        with patches.entered(xlaops.tpu.mesh(topology, {"x": count})):
            meeting.wait()
            seen[count] = jax.device_count()
            meeting.wait()

    with ThreadPoolExecutor(2) as pool:
        pool.map(count_devices, ["v5e:2x2", "v5e:4x4"], [4, 16])
        meeting.wait()
        backend = jax.default_backend()
        meeting.wait()
    assert (seen, backend) == ({4: 4, 16: 16}, "cpu")
    assert jax.devices is patching.own(jax, "devices")


def test_cpu_devices_pass_for_a_tpu_and_still_run():
    mesh = MESHES["cpu"]()
    with patches.disguised_as(xlaops.tpu.mesh("v6e:1x1", {"x": 1}).devices[0]), jax.set_mesh(mesh):
        device = jax.devices("tpu")[1]
        assert (jax.default_backend(), device.platform, get_backend().platform) == ("tpu",) * 3
        assert (device.device_kind, device.coords) == ("TPU v6 lite", (1, 0, 0))
        assert pltpu.is_tpu_device() and pltpu.get_tpu_info().generation == 6
        assert jax.jit(jnp.sum)(jax.device_put(np.arange(8), P("d"))) == 28
    assert device.platform == "cpu" and not hasattr(device, "coords") and not pltpu.is_tpu_device()


def test_pmap_takes_the_fake_devices():
    def build(mesh):
        return jax.pmap(divergent, "d"), (jnp.ones((16, 1 << 20)),)

    findings = use(build, xlaops.tpu.mesh("v5e:4x4", {"d": 16}))
    assert [each.rule for each in findings] == ["divergent_collective"]


def test_weights_keep_their_shardings_and_take_no_memory(mesh):
    cut = NamedSharding(mesh, P("d", "m"))

    def weights(mesh):
        put = jax.device_put(jax.random.normal(jax.random.key(0), HUGE), cut)
        with jax.set_mesh(mesh):
            bare = jax.device_put(jnp.ones(HUGE), P("d", "m")).block_until_ready()
        with ThreadPoolExecutor(1) as pool:
            threaded = pool.submit(lambda: jax.device_put(jnp.ones(HUGE), cut) / 2).result()
        return {
            "put": put,
            "bare": bare,
            "scaled": jax.nn.relu(0.02 * put).astype("bfloat16"),
            "moment": jnp.zeros_like(put),
            "filled": jnp.zeros(HUGE, device=put.sharding),
            "lax": lax.full(HUGE, 0.0, sharding=cut),
            "lax alike": lax.full_like(put, 0),
            "threaded": threaded,
            "laid out": jax.device_put(jnp.ones(HUGE), put.format),
            "jitted": jax.jit(lambda: jnp.ones(HUGE), out_shardings=P("d", "m"))(),
            "mapped": jax.shard_map(jnp.sin, in_specs=cut.spec, out_specs=cut.spec)(put),
            "called back": jax.make_array_from_callback(HUGE, cut, None, "float32"),
            "joined": jax.make_array_from_single_device_arrays(
                HUGE, cut, [shard.data for shard in put.addressable_shards]
            ),
            "from host": multihost_utils.host_local_array_to_global_array(put, mesh, cut.spec),
            "local": jax.make_array_from_process_local_data(cut, np.ones((1024, 1024), "float32")),
        }

    found = made(weights, mesh)
    assert all(isinstance(each, jax.ShapeDtypeStruct) for each in found.values())
    assert {name: each.sharding for name, each in found.items()} == dict.fromkeys(found, cut)
    assert (found["put"].shape, found["scaled"].dtype) == (HUGE, "bfloat16")


def test_a_weight_answers_as_a_real_one_does():
    def answers(mesh):
        w = jax.device_put(jnp.ones((1024, 512)), NamedSharding(mesh, P("d")))
        shards = [(s.device, s.index, s.replica_id, s.data.nbytes) for s in w.addressable_shards]
        flags = w.committed, w.is_fully_addressable, w.is_fully_replicated, w.is_deleted()
        found = shards, flags, w.devices(), w.device, w.on_device_size_in_bytes()
        w.copy_to_host_async()
        w.delete()
        return found, isinstance(w, jax.core.Tracer)

    mesh = MESHES["cpu"]()
    assert made(answers, mesh) == (answers(mesh)[0], True)


def test_a_value_that_is_not_there_may_be_logged():
    logged = made(lambda mesh: f"norm {jnp.ones(HUGE).sum():.3f}", MESHES["tpu"]())
    assert logged == "norm Unallocated<float32[]>"


def test_small_arrays_have_their_values(mesh):
    def values(mesh):
        words = jax.vmap(jax.random.key_data)(jax.random.key(1)[None])
        with jax.default_device(jax.devices()[0]):
            two = jax.device_put(jax.grad(jnp.square)(1.0), jax.devices()[0])
        two = jax.device_put(two, jax.sharding.make_single_device_sharding(jax.devices()[0]))
        return [words.tolist(), float(two), int(jnp.prod(jnp.array([2, 3])))]

    assert made(values, mesh) == [[[0, 1]], 2, 6]


@pytest.mark.parametrize("name", ["tpu", "cpu"])
def test_explicit_weights_may_be_small_or_on_the_same_devices_arranged_otherwise(name):
    def build(mesh):
        key = jax.random.key(0)
        scale = jax.random.uniform(key, (4,), out_sharding=P(None))
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh.update(axis_sizes=(2, 4))):
            experts = jax.random.normal(jax.random.key(1), HUGE, out_sharding=P("d", "m"))
        return lambda scale, _: scale.reshape(2, 2), (scale, experts)

    def placed(fn, scale, experts):
        return xlaops.check(fn, scale, experts), experts.sharding.mesh.devices.shape

    assert use(build, MESHES[name](explicit=True), placed) == ((), (2, 4))


def test_a_small_loop_runs_unless_its_types_name_absent_devices():
    def counted(mesh):
        return lax.fori_loop(0, 3, jnp.add, 0)

    assert made(counted, MESHES["tpu"]()) == 3
    assert isinstance(made(counted, MESHES["tpu"](explicit=True)), jax.ShapeDtypeStruct)


def test_a_program_may_close_over_weights_and_fold_constants(mesh):
    def build(mesh):
        table, small = jnp.ones((1024, 1024)), jnp.arange(4.0)

        def folded():
            with jax.ensure_compile_time_eval():
                return int(jnp.arange(4).sum())

        def step(x):
            x = x * table.sum() * small.sum() * folded()
            options = dict(in_specs=P("d"), out_specs=P("d"), check_vma=False)
            return jax.shard_map(lambda x: divergent(x * folded()), **options)(x)

        return jax.jit(step, in_shardings=P("d")), (jax.device_put(jnp.ones(512), P("d")),)

    assert [each.rule for each in use(build, mesh)] == ["divergent_collective"]
    if mesh.size == 8:
        assert "all_reduce" in use(build, mesh, lowered)


def test_a_program_may_have_a_mesh_of_its_own(mesh):
    def build(mesh):
        own = Mesh(np.array(jax.devices()[:2]), "d")
        run = jax.shard_map(divergent, mesh=own, in_specs=P("d"), out_specs=P("d"), check_vma=False)
        return run, (jnp.ones(HUGE),)

    assert [each.rule for each in use(build, mesh)] == ["divergent_collective"]


@pytest.mark.parametrize("read", [np.asarray, lambda w: float(w.sum()), lambda w: bool(w.any())])
def test_a_value_that_is_not_there_points_to_eval_shape(mesh, read):
    with pytest.raises(jax.errors.JAXTypeError, match=r"jax\.eval_shape"):
        made(lambda mesh: read(jax.device_put(jnp.ones(HUGE), P("d"))), mesh)


def test_so_does_one_that_came_from_an_array_that_is_gone():
    with pytest.raises(jax.errors.JAXTypeError, match=r"jax\.eval_shape"):
        made(lambda mesh: float(jnp.ones(HUGE).sum()), MESHES["cpu"]())


def test_a_build_joins_no_cluster():
    def joined(mesh):
        jax.distributed.initialize("127.0.0.1:1", 1, 0, cluster_detection_method="deactivate")
        return jax.distributed.is_initialized()

    assert made(joined, MESHES["cpu"]()) is False


def test_cpu_devices_give_values_if_they_have_room():
    assert made(lambda mesh: float(jnp.ones(1 << 20).sum()), MESHES["cpu"]()) == 1 << 20


def _splash():
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    mask = splash.MultiHeadMask([splash.LocalMask((4096, 4096), (700, 0), 0)] * 2)
    sizes = splash.BlockSizes(*[1024] * 8)
    kernel = splash.make_splash_mha(mask, block_sizes=sizes, head_shards=1, q_seq_shards=1)
    return jax.grad(lambda q: kernel(q, q, q).sum()), [jnp.ones((2, 4096, 128))]


def _megablox():
    from jax.experimental.pallas.ops.tpu.megablox import gmm

    return gmm, [jnp.ones(shape, "bfloat16") for shape in [(128, 256), (2, 256, 128)]] + [
        jnp.array([100, 28])
    ]


def _paged():
    from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention

    arrays = [jnp.ones(shape, "bfloat16") for shape in [(64, 8, 128), (100, 16, 4, 128)]]
    return ragged_paged_attention, arrays + [jnp.ones(n, "int32") for n in [4, (4, 16), 5, 1]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make", [_splash, _megablox, _paged])
def test_jaxs_own_kernels_trace_unchanged(make):
    def build(mesh):
        kernel, args = make()
        return jax.shard_map(kernel, in_specs=P(), out_specs=P(), check_vma=False), args

    def traced(fn, *args):
        return xlaops.check(fn, *args), "pallas_call" in str(jax.make_jaxpr(fn)(*args))

    assert use(build, xlaops.tpu.mesh("v6e:2x2", {"x": 4}), traced) == ((), True)
