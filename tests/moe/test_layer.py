"""A whole expert layer, against a dense one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benches.models import expert_layers as experts
from examples import mixture_of_experts as example
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from xlaops import moe

RANDOM = np.random.default_rng(0)
ARRAYS = [RANDOM.normal(size=shape).astype("f4") / 2 for shape in ((16, 4), (4, 8), (8, 4, 4))]


def choose(x, router):
    """Nobody chooses the last two experts."""
    return lax.top_k(jax.nn.softmax(x @ router[:, :6]), 2)


def layer(x, router, matrices, axis_name="e", wire_dtype=None, deduplicate=False):
    gates, ids = choose(x, router)
    plan = moe.route(
        ids, num_experts=8, priority=gates, axis_name=axis_name, deduplicate=deduplicate
    )
    rows = moe.dispatch(x, plan, wire_dtype=wire_dtype)
    return moe.combine(jnp.tanh(xlaops.ragged_dot(rows, matrices, plan.group_sizes)), plan, gates)


deduplicated = functools.partial(layer, deduplicate=True)
both_ways = pytest.mark.parametrize("layer", [layer, deduplicated], ids=["plain", "deduplicated"])


def dense(x, router, matrices):
    gates, ids = choose(x, router)
    return jnp.einsum("etd,tke,tk->td", jnp.tanh(x @ matrices), jax.nn.one_hot(ids, 8), gates)


def on_devices(f, mesh=None, axes="e", **options):
    mesh = mesh or Mesh(np.array(jax.devices()[:2]), "e")
    return jax.shard_map(
        f, mesh=mesh, in_specs=(P(axes), P(), P(axes)), out_specs=P(axes), **options
    )


def on_one_device(f):
    def run(x, router, matrices):
        x, matrices = (each.reshape(2, len(each) // 2, *each.shape[1:]) for each in (x, matrices))
        return lax.collapse(jax.vmap(f, (0, None, 0), axis_name="e")(x, router, matrices), 0, 2)

    return run


def results(f, arrays=ARRAYS):
    def loss(*arrays):
        y = f(*arrays)
        return (y * y).sum(), y

    return jax.jit(jax.grad(loss, range(len(arrays)), has_aux=True))(*arrays)


def assert_close(got, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-4), got, expected)


def in_layers_and_batches(f):
    """Under `scan`, `remat` and `vmap` at once."""

    def run(x, *weights):
        one = jax.vmap(jax.checkpoint(lambda x: f(x, *weights)), 1, 1)
        return lax.scan(lambda x, _: (one(x), None), jnp.stack([x, -x], 1), length=2)[0].prod(1)

    return run


@pytest.mark.parametrize(
    ("place", "layer"), [(on_devices, layer), (on_one_device, layer), (on_devices, deduplicated)]
)
def test_under_scan_remat_and_vmap(place, layer):
    assert_close(
        results(place(in_layers_and_batches(layer))), results(in_layers_and_batches(dense))
    )


@both_ways
def test_second_derivatives_taken_inside_the_replicas(layer):
    def slope(f):
        return jax.grad(lambda *arrays: (f(*arrays) ** 2).sum())

    assert_close(results(on_one_device(slope(layer))), results(slope(dense)))


def test_over_two_axes_of_an_explicit_mesh():
    mesh, axes = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2), ("b", "a")
    run = on_devices(functools.partial(layer, axis_name=axes), mesh, axes)
    with jax.set_mesh(mesh):
        got = results(run, jax.device_put(ARRAYS, [P(axes), P(), P(axes)]))
    assert_close(got, results(dense))


@both_ways
def test_beside_an_axis_that_the_compiler_shards(layer):
    mesh = jax.make_mesh((2, 2), ("e", "t"), (AxisType.Explicit,) * 2)
    specs = P("e"), P(), P("e", None, "t")
    arrays = [jax.device_put(x, NamedSharding(mesh, p)) for x, p in zip(ARRAYS, specs, strict=True)]
    with jax.set_mesh(mesh):
        got = results(on_devices(layer, mesh, axis_names={"e"}), arrays)
    assert_close(got, results(dense))


@both_ways
def test_in_a_vmap_whose_batch_is_sharded_by_type(layer):
    with jax.set_mesh(jax.make_mesh((2,), ("a",), (AxisType.Explicit,))):
        got = jax.jit(on_one_device(layer))(*jax.device_put(ARRAYS, [P("a"), P(), P("a")]))
    assert_close(got, jax.jit(dense)(*ARRAYS))


@pytest.mark.parametrize("place", [on_devices, on_one_device])
def test_with_no_tokens(place):
    run = place(functools.partial(layer, wire_dtype="float8_e4m3fn"))
    (_, _, gradient), y = results(run, [ARRAYS[0][:0], *ARRAYS[1:]])
    assert y.shape == (0, 4) and not np.any(gradient)


def test_the_examples_layer_has_the_dense_gradients_on_its_mesh():
    mesh = Mesh(np.reshape(jax.devices(), (2, 2, 2)), ("data", "expert", "tensor"))
    arrays, run = (
        (example.initial_weights(RANDOM, 4, 6), ARRAYS[0]),
        example.on_mesh(mesh, None, None),
    )
    assert_close(results(lambda *xs: run(*xs)[0], arrays), results(example.dense_layer, arrays))


@pytest.mark.parametrize("wire", [None, "float8_e4m3fn"])
def test_the_hand_written_layer_of_the_benchmarks_is_right(wire, monkeypatch):
    def exchange(*arrays, axis_name):
        return xlaops.ragged_all_to_all(*arrays, axis_name=axis_name)

    monkeypatch.setattr(lax, "ragged_all_to_all", exchange)
    arrays, mesh = [*ARRAYS, ARRAYS[2]], Mesh(np.array(jax.devices()[:2]), experts.AXIS)
    got = results(experts.on_mesh(experts.by_hand, mesh, k=2, wire=wire), arrays)
    expected = results(functools.partial(experts.dense, k=2), arrays)
    for a, b in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert np.linalg.norm(a - b) < (0.1 if wire else 1e-5) * np.linalg.norm(b)
