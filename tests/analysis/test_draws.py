"""`shared_random_draw`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops
from analysis.holders import kernel, local_copy
from analysis.marks import marked
from analysis.programs import X, line

MESH = AbstractMesh((4, 2), ("data", "model"), (AxisType.Auto,) * 2)
BOTH = P(("data", "model"))


def findings(body, around=lambda f: f, key=None):
    """`body(key, x, up, down)` has rows cut along `data`, and hidden units along `model`."""
    specs = P(), P("data"), P(None, "model"), P("model")
    run = jax.shard_map(body, mesh=MESH, in_specs=specs, out_specs=BOTH, check_vma=False)
    arrays = [jax.ShapeDtypeStruct(each, "float32") for each in [(24, 8), (8, 32), (32, 8)]]
    return xlaops.check(around(run), random.key(0) if key is None else key, *arrays)


def own(key, axis="data"):
    return random.fold_in(key, lax.axis_index(axis))


def dropout(key, x):
    return jnp.where(random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def noisy(shape):
    return lambda key, x, *_: x + random.normal(key, shape)


def masked_by_a_kernel(x, mask):
    return pl.pallas_call(lambda x, mask, y: y.set(x[...] * mask[...]), jax.typeof(x))(x, mask)


def kernel_giving(shape, *arrays):
    return pl.pallas_call(lambda *_: None, jax.ShapeDtypeStruct(shape, "float32"))(*arrays)


def layers(key, x, f):
    return lax.scan(jax.checkpoint(lambda x, key: (f(key, x), None)), x, random.split(key))[0]


#: With the axes along which the draw is wrongly shared.
SHARED = {
    "dropout": (lambda key, x, *_: dropout(key, x), "'data'"),
    "a mask that multiplies": (lambda key, x, *_: x * (random.uniform(key, x.shape) < 1), "'data'"),
    "scaled noise": (
        lambda k, x, up, _: x + lax.psum(up[0, :8], "model") * random.normal(k, x.shape),
        "'data'",
    ),
    "noise times data": (lambda k, x, *_: jnp.exp(x) * random.normal(k, x.shape), "'data'"),
    "whole rows dropped": (noisy((6, 1)), "'data'"),
    "drawn flat": (lambda k, x, *_: x + random.gumbel(k, (48,)).reshape(6, 8), "'data'"),
    "integers": (lambda k, x, *_: x + random.randint(k, x.shape, 0, 5), "'data'"),
    "gamma": (lambda k, x, *_: x * random.gamma(k, 2.0, x.shape), "'data'"),
    "a choice": (lambda k, x, *_: x * random.choice(k, jnp.array([0, 2.0]), x.shape), "'data'"),
    "correlated": (lambda k, x, *_: x + random.normal(k, x.shape) @ jnp.tri(8), "'data'"),
    "a walk": (lambda k, x, *_: x + random.normal(k, x.shape).cumsum(1)[:, ::-1], "'data'"),
    "on some columns": (lambda k, x, *_: x.at[:, :4].add(random.normal(k, (6, 4))), "'data'"),
    "probes": (lambda k, x, *_: jnp.einsum("bd,bd->b", x, random.normal(k, x.shape)), "'data'"),
    "in a kernel": (lambda k, x, *_: masked_by_a_kernel(x, random.normal(k, x.shape)), "'data'"),
    "sampling": (lambda key, x, *_: random.categorical(key, x), "'data'"),
    "a key for each row": (lambda k, x, *_: jax.vmap(dropout)(random.split(k, 6), x), "'data'"),
    "in scanned layers": (lambda key, x, *_: layers(key, x, dropout), "'data'"),
    "folded with the other axis": (lambda key, x, *_: dropout(own(key, "model"), x), "'data'"),
    "hidden units": (lambda key, x, up, _: dropout(own(key), x @ up), "'model'"),
    "heads": (lambda k, x, up, _: dropout(own(k), (x @ up).reshape(6, 2, 8).mT), "'model'"),
    "both axes": (lambda key, x, up, _: dropout(key, x @ up), "('data', 'model')"),
    "after a kernel": (lambda key, x, *_: dropout(key, kernel(local_copy)(x)), "'data'"),
    "after a kernel that pads": (
        lambda key, x, up, _: dropout(own(key), kernel_giving((8, 128), x, up)[:6, :16]),
        "'model'",
    ),
    "after a lookup": (lambda k, x, *_: dropout(k, jnp.eye(9)[x[:, 0].astype(int)]), "'data'"),
    "after a scatter": (
        lambda key, x, up, down: dropout(
            own(key), lax.psum_scatter(x @ up @ down, "model", tiled=True)
        ),
        "'model'",
    ),
    "cut by hand": (
        lambda k, x, *_: dropout(own(k), lax.dynamic_slice_in_dim(x, lax.axis_index("model"), 3)),
        "'model'",
    ),
}
RIGHT = {
    "a key for each shard": lambda key, x, *_: dropout(own(key), x),
    "a key for each device": lambda key, x, up, _: dropout(own(key, ("data", "model")), x @ up),
    "a key from a table": lambda k, x, *_: dropout(random.split(k, 4)[lax.axis_index("data")], x),
    "the same activations": lambda key, x, up, down: dropout(
        own(key), lax.psum(x @ up @ down, "model")
    ),
    "the same activations, cut later": lambda key, x, up, _: dropout(own(key), x) @ up * (x @ up),
    "the terms of a sum": lambda key, x, up, down: dropout(own(key), x @ up @ down),
    "gathered rows": lambda key, x, *_: dropout(key, lax.all_gather(x, "data", tiled=True)),
    "a scalar": lambda key, x, *_: x * random.uniform(key),
    "one mask for all rows": noisy((8,)),
    "one mask for all rows, of rank 2": noisy((1, 8)),
    "random weights": lambda key, x, *_: x @ random.normal(key, (8, 8)) + x,
    "random weights, square": lambda k, x, *_: x[:, :6] @ random.normal(k, (6, 6)) + x[:, :6],
    "the same rows of each shard": lambda k, x, *_: x[random.randint(k, (6,), 0, 6)] + x,
    "noise on a summed gradient": lambda k, x, *_: (
        lax.psum(x.T @ x, "data") + random.normal(k, (8, 8))
    ),
    "a piece of a global draw": lambda key, x, *_: (
        x + lax.dynamic_slice_in_dim(random.normal(key, (24, 8)), 6 * lax.axis_index("data"), 6)
    ),
}


@pytest.mark.parametrize("name", SHARED)
def test_a_shared_draw(name):
    body, axes = SHARED[name]
    (finding,) = findings(body)
    assert (finding.rule, finding.severity) == ("shared_random_draw", "warning")
    assert f"lax.axis_index({axes})" in finding.message


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_draw(name):
    found = findings(RIGHT[name])
    assert (found, found.not_followed) == ((), ())


@pytest.mark.parametrize("key", [random.PRNGKey, lambda seed: random.key(seed, impl="rbg")])
def test_other_keys_and_under_grad(key):
    def gradient(run):
        return jax.grad(lambda *args: run(*args).sum(), 1)

    assert len(findings(SHARED["in scanned layers"][0], gradient, key(0))) == 1
    assert findings(lambda k, x, *_: layers(own(k), x, dropout), gradient, key(0)) == ()


def test_each_draw_is_reported_on_its_own_line():
    def body(key, x, *_):
        first = random.normal(key, x.shape)  # first
        second = random.normal(key, x.shape)  # second
        return x * first + x * second  # applied

    found = findings(body)
    assert [each.source for each in found] == [marked("first"), marked("second")]
    assert f"meets data at {marked('applied')}" in found[0].message


def test_a_draw_from_outside_the_shard_map():
    def rules(rows, spec):
        def program(key, x):
            run = jax.shard_map(jnp.add, mesh=MESH, in_specs=(P("data"), spec), out_specs=P("data"))
            return run(x, random.normal(key, (rows, 8)))

        return [each.rule for each in xlaops.check(program, random.key(0), np.ones((24, 8), "f"))]

    assert (rules(6, P()), rules(24, P("data"))) == (["shared_random_draw"], [])


@pytest.mark.parametrize(
    "over_devices",
    [
        lambda f, axes: jax.pmap(f, in_axes=axes),
        lambda f, axes: xlaops.replicate(f, 4, in_axes=axes),
    ],
    ids=["pmap", "replicate"],
)
def test_one_key_for_all_replicas(over_devices):
    x, key = np.ones((4, 6, 8), "float32"), random.key(0)
    assert len(xlaops.check(over_devices(dropout, (None, 0)), key, x)) == 1
    assert xlaops.check(over_devices(dropout, (0, 0)), random.split(key, 4), x) == ()


def test_data_whose_cut_a_kernel_hides_is_not_followed():
    def body(key, x, *_):
        y = kernel_giving((3, 3), x)
        return 2 * y.T + random.normal(key, y.shape)  # hidden

    found = findings(body)
    assert (found, found.not_followed) == ((), (marked("hidden"),))
    assert findings(lambda key, x, *_: body(own(key), x)).not_followed == ()


def test_a_key_from_the_host_is_not_followed():
    def body(_, x, *__):
        seed = jax.pure_callback(np.int32, jax.ShapeDtypeStruct((), "int32"), 0)  # host
        return dropout(random.key(seed), x)

    found = findings(body)
    assert (found, found.not_followed) == ((), (marked("host"),))


def _by_key(seed, x):
    return jnp.where(random.bernoulli(random.key(seed), 0.9, x.shape), x, 0)  # in a kernel


def _by_the_tpus_generator(seed, x):
    pltpu.prng_seed(seed)
    return x + pltpu.prng_random_bits(x.shape)


@pytest.mark.parametrize("draw", [_by_key, _by_the_tpus_generator])
@pytest.mark.parametrize("folded", ["nowhere", "outside", "inside"])
def test_a_kernel_needs_a_seed_for_each_shard(draw, folded):
    def own(seed, where):
        return seed + lax.axis_index("i") if folded == where else seed

    def kernel(seed, x, out):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out[...] = draw(own(seed[0], "inside"), x[...])

    def body(x):
        call = pl.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype), grid=(1,))
        return call(own(jnp.int32([7]), "outside"), x)

    findings = xlaops.check(line(body), X)
    assert [each.rule for each in findings] == (
        ["shared_random_draw"] if folded == "nowhere" else []
    )
    if findings and draw is _by_key:
        assert findings[0].source == marked("in a kernel")
