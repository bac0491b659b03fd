"""What `tpu.inspect` takes, and the collectives, work and blind spots that it reports."""

import functools
import types
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from helpers import on_its_own_mesh, refused
from preflight.slices import GRID, LINE, array, marked, on_each, pin
from xlaops import tpu
from xlaops._inspect import inspection
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Frame
from xlaops._program import building

ROWS = array(LINE, (1024, 128), "r")


def kinds(report):
    return [(each.kind, each.axes, each.count) for each in report.collectives]


def unseen(report, phrase):
    return [each.source for each in report.unseen if phrase in each.message]


def layer(x, w):
    return jnp.tanh(x @ w)  # product


def model(x, w):
    return jax.jit(layer)(x, w)  # caller


LAYER = (
    array(GRID, (256, 1024), "data", "model", dtype="bfloat16"),
    array(GRID, (1024, 512), "model", dtype="bfloat16"),
)


def test_a_collective_that_the_compiler_inserts():
    report = tpu.inspect(model, *LAYER)
    (found,) = report.collectives
    assert kinds(report) == [("all-reduce", ("model",), 1)]
    assert (found.shape, found.bytes, found.phase) == ("bf16[128,512]", 1 << 17, "forward")
    assert (found.source, found.stack) == (marked("product"), (marked("caller"),))
    assert found.groups == ((0, 1, 2, 3), (4, 5, 6, 7)) and "all-reduce(" in report.hlo
    assert (report.topology, report.mesh) == ("v5e:2x4", {"data": 2, "model": 4})
    assert report.flops == 2 * 128 * 256 * 512 and report.traffic_seconds == found.seconds
    assert report.seconds == report.compute_seconds + found.seconds and report.findings == ()
    assert [each.platform for each in jax.devices()] == ["cpu"] * 8


def test_every_form_of_a_program_gives_one_report(inspect):
    jitted, shapes = jax.jit(layer), [xlaops.TensorSpec(x.shape, "bfloat16") for x in LAYER]
    reports = [
        inspect(jitted, *LAYER),
        inspect(jitted.trace(*LAYER)),
        inspect(jitted.lower(*LAYER)),
        inspect(jax.jit(layer, in_shardings=tuple(x.sharding for x in LAYER)), *shapes),
        inspect(lambda name, x, w: {"layer": layer}[name](x, w), "layer", *LAYER),
    ]
    figures = {(*kinds(each), each.collectives[0].source, each.memory) for each in reports}
    assert len(figures) == 1
    assert [bool(unseen(each, "check finds")) for each in reports] == [0, 0, 1, 0, 0]


def test_a_librarys_own_jit_is_seen_through(inspect):
    class Wrapper:
        """As Flax's `nnx.jit`."""

        def trace(self, x):
            return types.SimpleNamespace(traced=jax.jit(lambda x: x.sum()).trace(x))

        __call__ = lower = trace

    assert kinds(inspect(Wrapper(), ROWS)) == [("all-reduce", ("r",), 1)]


def test_a_weight_that_is_closed_over_keeps_its_sharding():
    def build(mesh):
        w = jax.device_put(jnp.ones((1024, 1024)), NamedSharding(mesh, P(None, "r")))
        return lambda x: x @ w, (array(mesh, (8, 1024)),)  # closed over

    report = building.use(build, LINE, lambda fn, *args: inspection.inspect(fn, args, LINE), op="")
    assert report.buffers[0] == tpu.Buffer(
        1 << 19, "f32[1024,128]", marked("closed over"), "argument"
    )


def test_what_is_no_program_on_a_slice_is_refused(inspect):
    with refused("type", "function or a Lowered", "int"):
        tpu.inspect(3)
    with refused("type", "Lowered has its arguments already"):
        tpu.inspect(jax.jit(jnp.sin).lower(ROWS), ROWS)
    with refused("mesh", "no mesh", "xlaops.tpu.mesh"):
        inspect(jnp.sin, np.ones(3))
    with refused("mesh", "a mesh of cpu devices"):
        inspect(jnp.sin, array(Mesh(jax.devices(), "r"), (8,), "r"))
    with refused("shape", "known shape"):
        inspect(jnp.sin, xlaops.TensorSpec([None], "float32"))


def summed(x):
    return x + lax.psum(x, "r")


def scanned(body, length, **options):
    return lambda x: lax.scan(lambda x, _: (body(x), None), x, length=length, **options)[0]


def counted_down(x):
    return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 2, summed(s[1])), (9, x))[1]


def until_large(x):
    return lax.while_loop(lambda x: lax.pmax(x.max(), "r") < 9, scanned(summed, 3), x)


@pytest.mark.parametrize(
    ("fn", "counts"),
    [
        (scanned(scanned(summed, 5), 12, reverse=True), [60]),
        (scanned(summed, 5, unroll=2), [2, 2, 1]),
        (lambda x: lax.fori_loop(3, 10, lambda _, x: summed(x), x), [7]),
        (counted_down, [5]),
        (until_large, [None, None]),
    ],
)
def test_loops_multiply_the_count(inspect, fn, counts):
    report = inspect(on_each(fn), ROWS)
    assert [each.count for each in report.collectives] == counts
    assert bool(unseen(report, "length of a loop")) == (None in counts)


def test_each_pass_has_its_collectives_and_flops(inspect):
    @jax.checkpoint
    def step(x, w):
        return jnp.sin(x @ lax.all_gather(w, "r", tiled=True)), None

    run = on_each(lambda x, w: lax.scan(step, x, w[0])[0])
    gradient = jax.value_and_grad(lambda *args: run(*args).sum(), (0, 1))
    report = inspect(gradient, ROWS, array(LINE, (8, 6, 16, 128), "r"))
    assert {(c.phase, c.kind) for c in report.collectives if c.count == 6} == {
        ("forward", "all-gather"),
        ("recomputed", "all-gather"),
        ("backward", "reduce-scatter"),
    }
    for phase, products in ("forward", 1), ("recomputed", 1), ("backward", 2):
        flops = sum(each.flops for each in report.costs if each.phase == phase)
        assert flops == products * 6 * 2 * 128**3


def test_a_sum_of_which_each_keeps_a_piece_is_a_reduce_scatter(inspect):
    report = inspect(lambda x: pin(x.T @ x, "r"), ROWS)
    assert [(c.kind, c.shape) for c in report.collectives] == [("reduce-scatter", "f32[16,128]")]


def test_explicit_axes(inspect):
    mesh = tpu.mesh("v5p:2x2x2", {"data": 2, "model": 4}, explicit=True)

    def twice(x, w):
        parts = jnp.matmul(x, w, out_sharding=P("data", None, unreduced={"model"}))
        return jax.sharding.reshard(parts + parts, P("data"))  # reduced

    report = inspect(twice, *(array(mesh, x.shape, *x.sharding.spec) for x in LAYER))
    assert kinds(report) == [("all-reduce", ("model",), 1)]
    assert report.collectives[0].source == marked("reduced")


def test_a_convolution_exchanges_its_edges(inspect):
    convolve = functools.partial(lax.conv, window_strides=(1, 1), padding="SAME")
    images = array(GRID, (4, 16, 64, 64), "data", None, "model")
    report = inspect(convolve, images, array(GRID, (32, 16, 3, 3)))
    assert kinds(report) == [("collective-permute", ("model",), 1)] * 2
    assert report.flops == 2 * (2 * 32 * 16 * 64) * (16 * 3 * 3)


def test_a_ragged_product_meets_one_group_a_row(inspect):
    weights, sizes = array(LINE, (8, 128, 1024), None, None, "r"), array(LINE, (8,), dtype="int32")
    assert (
        inspect(lax.ragged_dot, array(LINE, (512, 128)), weights, sizes).flops == 2 * 512 * 128**2
    )


@pytest.mark.parametrize(
    ("topology", "kind"), [("v5e:4x4", "ragged-all-to-all"), ("v5e:4x8", "all-to-all")]
)
def test_our_ragged_exchange_is_the_one_that_the_slice_would_get(inspect, topology, kind):
    count = 16 if topology == "v5e:4x4" else 32
    mesh = tpu.mesh(topology, {"r": count})
    rows, sizes = array(mesh, (count * 64, 128), "r"), array(mesh, (count**2,), "r", dtype="int32")
    exchange = on_each(functools.partial(xlaops.ragged_all_to_all, axis_name="r"), mesh)
    report = inspect(exchange, rows, rows, *[sizes] * 4)
    assert max(report.collectives, key=lambda each: each.bytes).kind == kind
    assert bool(unseen(report, "counts as full")) == ("ragged" in kind)


def test_prints_and_callbacks_are_named_and_never_run(inspect, capsys):
    def noisy(x):
        jax.debug.print("{}", x.sum())  # printed
        io_callback(print, None, x.max(), ordered=True)  # called
        return x.min()

    report = inspect(noisy, ROWS)
    assert set(unseen(report, "callback")) == {marked("printed"), marked("called")}
    assert kinds(report) == [("all-reduce", ("r",), 1)] * 3 and not capsys.readouterr().out


def test_an_error_of_check_is_a_finding(inspect):
    report = inspect(on_each(lambda x: lax.cond(x[0, 0] > 0, summed, jnp.sin, x)), ROWS)
    assert [(f.rule, f.severity) for f in report.findings] == [("divergent_collective", "error")]
    assert kinds(report) == [("all-reduce", ("r",), 1)] and unseen(report, "which branch")


def test_a_pod_needs_no_devices(inspect):
    mesh = tpu.mesh("v5p:16x16x32", {"data": 1024, "model": 8})
    x, w = array(mesh, (1 << 16, 1024), "data"), array(mesh, (1024, 1024), "data", "model")
    step = jax.jit(layer, out_shardings=NamedSharding(mesh, P("data", "model")))
    report = inspect(step, x, w)
    assert kinds(report) == [("all-gather", ("data",), 1)]
    assert np.shape(report.collectives[0].groups) == (8, 1024)


def test_a_library_of_layers_is_not_the_users_code_unless_it_is_all_of_it():
    def source(ops):
        inside = [Frame("/env/site-packages/layers/dense.py", k, "", 1) for k in range(1, ops + 1)]
        frames = [Frame("train.py", 5, "", 0), *inside]
        lines = Lines(SimpleNamespace(frames=frames, origins=[(1, ""), (2, "")], results=[]))
        return lines.source(2), lines.callers(2)

    assert source(3) == ("train.py:5", ())
    assert source(100) == ("/env/site-packages/layers/dense.py:1", ("train.py:5",))


def test_a_mesh_of_the_programs_own_keeps_its_axes():
    mesh = tpu.mesh("v5e:2x4", {"data": 2, "model": 4})
    report = building.use(
        on_its_own_mesh, mesh, lambda fn, *args: inspection.inspect(fn, args, mesh), op=""
    )
    assert kinds(report) == [("all-reduce", ("data",), 1)]
