"""Each rule on waste names a wasteful program's line, and is quiet about its like that is right."""

import dataclasses
import functools
import importlib
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import PartitionSpec as P

from preflight.slices import GRID, LINE, array, marked, on_each, pin, updating
from xlaops import tpu
from xlaops._inspect import rules

ROWS = array(LINE, (4096, 1024), "r")
BATCHES = array(LINE, (8, 256, 512), None, "r")


def found(report):
    return [each.rule for each in report.findings]


def warning(report, rule, source, *phrases, severity="warning"):
    (finding,) = (each for each in report.findings if each.rule == rule)
    assert (finding.severity, finding.source) == (severity, source)
    assert all(phrase in finding.message for phrase in phrases), finding.message


def gradient(w, x):
    return jax.grad(lambda w: (jnp.tanh(x @ w) ** 2).sum())(w)  # gradient


def test_every_rule_file_is_run():
    files = Path(rules.__file__).parent.glob("[a-z]*.py")
    modules = [importlib.import_module(f"{rules.__name__}.{path.stem}") for path in files]
    assert set(rules.RULES) == {module for module in modules if hasattr(module, "find")}


def test_gathered_then_cut(inspect):
    def neighbours(x):
        whole = lax.all_gather(x, "r")  # gathered
        return jnp.sin(whole[(lax.axis_index("r") + 1) % 8])

    report = inspect(on_each(neighbours), ROWS)
    warning(report, "gathered_then_cut", marked("gathered"), "16.0 MiB", " us ", "shard_map")
    assert not found(inspect(on_each(neighbours), array(LINE, (8, 128), "r")))


@pytest.mark.parametrize(
    ("fn", "is_wasteful"),
    [
        (lambda x: pin(jax.nn.softmax(pin(x)), "r"), True),
        (lambda x: pin(jnp.sin(pin(x)), None, "r"), True),
        (lambda x: pin(lax.top_k(x, 2)[0], "r"), None),
        (lambda x: pin(jnp.sin(x), None, "r"), False),
        (lambda x: x @ pin(x).T, False),
    ],
)
def test_a_gather_is_waste_only_if_no_device_needs_the_whole(inspect, fn, is_wasteful):
    report = inspect(fn, ROWS)
    if is_wasteful is None:  # It is up to XLA whether it can split this op.
        is_wasteful = any(each.kind == "all-gather" for each in report.collectives)
    assert ("gathered_then_cut" in found(report)) == is_wasteful


def test_sum_in_loop(inspect):
    def accumulated(w, batches):
        return lax.scan(lambda g, x: (g + gradient(w, x) / 8, None), jnp.zeros_like(w), batches)[0]

    def stacked(w, batches):
        return lax.map(lambda x: gradient(w, x), batches).sum(0)

    def descent(w, batches):
        return lax.scan(lambda w, x: (w - gradient(w, x), None), w, batches)[0].sum()

    def once(w, batches):
        return lax.psum(accumulated(lax.pcast(w, "r", to="varying"), batches), "r")

    w = array(LINE, (512, 512))
    for fn in accumulated, stacked:
        report = inspect(fn, w, BATCHES)
        warning(report, "sum_in_loop", marked("gradient"), "8 times", "8.0 MiB", "sum once")
    once = jax.shard_map(once, mesh=LINE, in_specs=(P(), P(None, "r")), out_specs=P())
    assert found(inspect(descent, w, BATCHES)) == found(inspect(once, w, BATCHES)) == []


def momentum(state, x):
    mean = 0.9 * state["mean"] + gradient(state["w"], x)  # mean
    return {"w": state["w"] - mean, "mean": mean}


def state_on(mesh, w, mean):
    return {"w": array(mesh, (1024, 1024), *w), "mean": array(mesh, (1024, 1024), *mean)}


def test_replicated_state(inspect):
    def report(mesh, w, mean):
        state = state_on(mesh, w, mean)
        return inspect(updating(momentum, state), state, array(mesh, (64, 1024), mesh.axis_names))

    phrases = "8 devices along 'r'", "state['mean'] and state['w']", "7.0 MiB"
    warning(report(LINE, (), ()), "replicated_state", marked("mean"), *phrases)
    assert not found(report(LINE, ["r"], ["r"])) and not found(report(LINE, (), ["r"]))
    slices = tpu.mesh("v5e:2x2", {"slice": 2, "r": 4}, slices=2)
    assert "replicated_state" not in found(report(slices, ["r"], ["r"]))


def test_weights_that_are_only_read_may_be_replicated_until_they_fill_the_chip(inspect):
    for width, expected in (1 << 10, []), (1 << 21, ["replicated_state"]):
        assert found(inspect(jnp.matmul, ROWS, array(LINE, (1024, width)))) == expected


def test_state_not_donated(inspect):
    state, x = state_on(LINE, ["r"], ["r"]), array(LINE, (64, 1024), "r")
    warning(inspect(momentum, state, x), "state_not_donated", marked("mean"), "1.0 MiB", "donate")


def test_a_cache_is_state_and_a_models_input_is_not(inspect):
    def block(x, up, down):
        return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down

    def decode(cache, key, slot):
        cache = jnp.where(jnp.arange(1024)[:, None] == slot, key[:, None], cache)
        return cache, jnp.einsum("bsd,bd->bs", cache, key)

    weights = array(GRID, (512, 1024), None, "model"), array(GRID, (1024, 512), "model")
    assert not found(inspect(block, array(GRID, (8192, 512), "data"), *weights))
    cache, key = array(LINE, (8, 1024, 128), "r"), array(LINE, (8, 128), "r")
    assert found(inspect(decode, cache, key, jnp.int32(3))) == ["state_not_donated"]


@pytest.mark.parametrize("scan", [True, False])
def test_gathered_weights_kept(inspect, scan):
    def layer(x, w):
        return jnp.tanh(x @ lax.all_gather(w, "r", tiled=True)), None  # kept

    def report(layer):
        def model(weights, x):
            if scan:
                return lax.scan(layer, x, weights[0])[0]
            for w in weights:
                x, _ = layer(x, w)
            return x

        stack = array(LINE, (8, 8, 64, 512), "r") if scan else [array(LINE, (512, 512), "r")] * 8
        loss = jax.grad(lambda *args: on_each(model)(*args).sum())
        return inspect(loss, stack, array(LINE, (64, 512), "r"))

    warning(report(layer), "gathered_weights_kept", marked("kept"), " MiB", "jax.checkpoint")
    assert "gathered_weights_kept" not in found(report(jax.checkpoint(layer)))


def test_narrow_sum(inspect):
    def widened(x):
        return (x.T @ x).astype(jnp.float32)  # narrow

    x = array(LINE, (1024, 256), "r", dtype="bfloat16")
    warning(inspect(widened, x), "narrow_sum", marked("narrow"), "8 devices", "128.0 KiB")
    for right in (
        lambda x: x.T @ x,
        lambda x: jnp.matmul(x.T, x, preferred_element_type=jnp.float32),
        lambda x: x.max(0).astype(jnp.float32),
        on_each(lambda x: lax.psum(x[:1, :1], "r").astype(jnp.float32)),
    ):
        assert not found(inspect(right, x))


def test_repeated_flops(inspect):
    def layer(x, first, second):
        hidden = jnp.tanh(x @ first)  # first product
        return hidden @ second

    x, whole = array(GRID, (32768, 2048), "data"), array(GRID, (2048, 2048))
    sharded = array(GRID, (2048, 2048), None, "model")
    report = inspect(layer, x, whole, sharded)
    warning(report, "repeated_flops", marked("first product"), "4 devices along 'model'", "60% of")
    useful = report.utilization * report.seconds * 1.97e14
    assert useful == pytest.approx(2 * 2 * 32768 * 2048**2 / 8)
    assert not found(inspect(layer, x, sharded, array(GRID, (2048, 2048), "model")))
    assert not found(inspect(layer, array(GRID, (64, 2048), "data"), whole, sharded))


def own_rows(x):
    return lax.dynamic_slice_in_dim(x, lax.axis_index("model") * 8, 8)


def rotated_in_a_loop(x):
    """The carry is replicated in the first step alone."""
    return lax.scan(lambda carry, _: (carry + own_rows(x).sum(), carry), x, length=2)[1][1]


@pytest.mark.parametrize(
    ("fn", "copies"),
    [
        (lambda x: x, 4),
        (lambda x: lax.psum(x, "data"), 8),
        (lambda x: lax.psum(own_rows(x), "model"), 4),
        (lambda x: lax.all_gather(own_rows(x), ("data", "model"), tiled=True), 8),
        (lambda x: lax.ppermute(x, "data", [(0, 1), (1, 0)]), 4),
        (lambda x: lax.psum_scatter(x, "model", tiled=True), 1),
        (lambda x: lax.all_to_all(x, "data", 0, 0, tiled=True), 4),
        (lambda x: x + lax.axis_index("model") // 2, 2),
        (own_rows, 1),
        (rotated_in_a_loop, 1),
    ],
)
def test_devices_that_hold_the_same_share_their_flops(inspect, fn, copies):
    def body(x):
        return fn(x) @ jnp.tanh(fn(x)).T

    specs = {"in_specs": P("data"), "out_specs": P(("data", "model")), "check_vma": False}
    report = inspect(jax.shard_map(body, mesh=GRID, **specs), array(GRID, (64, 128), "data"))
    assert report.utilization * report.seconds * 1.97e14 == pytest.approx(report.flops / copies)


def test_a_costly_reshard_is_blamed_on_its_constraint(inspect):
    def attend(q, k, after):
        scores = pin(jnp.einsum("bhtd,bhsd->bhts", q, k), None, "r")
        weights = jnp.exp(scores) * 2
        return pin(jnp.tanh(weights), *after).sum(-1)  # by batch

    q = array(LINE, (8, 8, 2048, 128), None, "r")
    (finding,) = inspect(functools.partial(attend, after=["r"]), q, q).findings
    assert (finding.rule, finding.source.callers[0]) == ("costly_reshard", marked("by batch"))
    assert re.search(rf"called from \S*:{marked('by batch').rpartition(':')[2]}", finding.message)
    assert not found(inspect(functools.partial(attend, after=[None, "r"]), q, q))
    assert not found(inspect(on_each(lambda x: lax.all_to_all(x, "r", 1, 0, tiled=True)), ROWS))


def test_sum_of_large_product(inspect):
    def scores(q, k):
        return jnp.einsum("htd,hsd->hts", q, k).max(-1)  # scores

    q = array(LINE, (8, 2048, 128), None, None, "r")
    warning(
        inspect(scores, q, q), "sum_of_large_product", marked("scores"), "128.0 MiB", "16.0 MiB"
    )
    deep = array(LINE, (8, 2048, 2048), None, None, "r")
    assert not found(inspect(scores, deep, deep))


@pytest.mark.parametrize(
    ("use", "share"),
    [
        (lambda x: lax.top_k(x, 64)[0], "0.78%"),
        (lambda x: jnp.argmax(x * 2, 1), "0.012%"),
        (lambda x: jnp.sort(x)[:, :512], "6.2%"),
        (lambda x: jnp.sort(x)[:, :4096], None),
        (lambda x: lax.map(jnp.sort, x)[:1], None),
    ],
)
def test_little_kept(inspect, use, share):
    def sample(x):
        return use(lax.all_gather(x, "r", axis=1, tiled=True))  # whole rows

    report = inspect(on_each(sample), array(LINE, (4096, 1024), "r"))
    if share:
        warning(report, "little_kept", marked("whole rows"), f"only {share} of it")
    else:
        assert "little_kept" not in found(report)


def test_gathered_in_loop(inspect):
    def layer(x, w):
        return jnp.tanh(x @ lax.all_gather(w, "r", tiled=True)), None  # each step

    def layers(stack, x):
        return lax.scan(layer, x, stack[0])[0]

    def decode(stack, x):
        return lax.fori_loop(0, 10, lambda _, x: layers(stack, x), x)

    x, stack = array(LINE, (64, 1024), "r"), array(LINE, (8, 4, 128, 1024), "r")
    report = inspect(on_each(decode), stack, x)
    warning(report, "gathered_in_loop", marked("each step"), "160.0 MiB", "12.0 MiB more memory")
    assert "gathered_in_loop" not in found(inspect(on_each(layers), stack, x))
    too_large = array(LINE, (8, 4096, 128, 1024), "r")
    assert "gathered_in_loop" not in found(inspect(on_each(decode), too_large, x))


def test_a_loop_along_a_sharded_dimension_is_blamed_on_the_reshape(inspect):
    def total(batches):
        return lax.scan(lambda total, x: (total + jnp.sin(pin(x, "r")).sum(), None), 0.0, batches)[
            0
        ]

    def split(x):
        batches = x.reshape(8, -1, 1024)  # split
        return total(batches * 2)

    warning(inspect(split, ROWS), "gathered_in_loop", marked("split"), "does not step through")
    assert not found(inspect(lambda x: total(x.reshape(-1, 8, 1024).swapaxes(0, 1)), ROWS))


def test_a_gather_that_a_scan_hands_on_has_the_line_that_wants_it(inspect):
    def layer(x, w):
        whole = jax.shard_map(jnp.matmul, mesh=LINE, in_specs=(P("r"), P()), out_specs=P("r"))
        return whole(x, w), None  # edge

    stack = array(LINE, (4, 1024, 1024), None, "r")
    for body in layer, jax.checkpoint(layer):
        loss = jax.grad(lambda stack, x, body=body: lax.scan(body, x, stack)[0].sum())
        gathers = [c for c in inspect(loss, stack, ROWS).collectives if c.kind == "all-gather"]
        assert {gather.source for gather in gathers} == {marked("edge")}


def test_what_does_not_fit_gets_the_remedy_that_applies(inspect):
    def error(report, mark, *phrases):
        warning(report, "does_not_fit", mark, *phrases, severity="error")

    def log_probabilities(x, head):
        logits = x @ head  # logits
        return jnp.sort(logits)[:, 0]

    def layer(x, w):
        return x + jnp.tanh(x @ w) @ w.T, None  # layer

    def deep(layer):
        return jax.grad(lambda stack, x: lax.scan(layer, x, stack)[0].sum())

    def decay(cache):
        return cache * 0.5  # decay

    x, head = array(LINE, (1 << 19, 128), "r"), array(LINE, (128, 1 << 17))
    (finding,) = inspect(log_probabilities, x, head).findings
    assert finding.rule == "does_not_fit" and "in chunks" in finding.fix
    stack, x = array(LINE, (256, 128, 1024)), array(LINE, (1 << 18, 128), "r")
    error(inspect(deep(layer), stack, x), marked("layer"), "wrap the layer in jax.checkpoint")
    assert not found(inspect(deep(jax.checkpoint(layer)), stack, x))
    error(inspect(decay, array(LINE, (80, 1 << 28), "r")), marked("decay"), "donate cache")
    donating = jax.jit(decay, donate_argnums=0)
    error(inspect(donating, array(LINE, (24, 1 << 28))), marked("decay"), "cache", "along 'r'")
    error(inspect(donating, array(LINE, (256, 1 << 28), "r")), marked("decay"), "more devices")


def test_a_replicated_result_has_a_line_though_it_is_a_constant(inspect):
    def start(w):
        return w, jnp.zeros(w.shape)  # zeros

    def report(gib, **options):
        w = array(LINE, (gib << 8, 1 << 20), "r")
        return inspect(jax.jit(start, donate_argnums=0, **options), w)

    phrases = "shard it along 'r'", "out_shardings"
    warning(report(8), "replicated_array", marked("zeros"), *phrases, "7.0 GiB")
    warning(report(24), "does_not_fit", marked("zeros"), *phrases, severity="error")
    assert report(1).buffers[0].source == marked("zeros")
    assert not found(report(1)) and not found(report(24, out_shardings=ROWS.sharding))


def copied(x, block, **limits):
    def kernel(x, out):
        out[...] = x[...]

    spec, grid = pl.BlockSpec(block, lambda i: (i, 0)), (len(x) // block[0],)
    blocks = {"grid": grid, "in_specs": [spec], "out_specs": spec}
    options = {"compiler_params": pltpu.CompilerParams(**limits), **blocks}
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)  # kernel


def test_tile_padding(inspect):
    def report(rows, columns):
        fn = on_each(lambda x: copied(x, (1024, columns)).sum(0))
        return inspect(fn, array(LINE, (rows, columns), "r"))

    warning(report(1 << 25, 4), "tile_padding", marked("kernel"), "64.0 MiB", "2.0 GiB")
    assert not found(report(1 << 25, 128)) and not found(report(1 << 15, 4))


def test_kernel_exceeds_vmem(inspect, monkeypatch):
    def report(rows, **limits):
        fn = on_each(lambda x: copied(x, (rows, 1024), **limits))
        return inspect(fn, array(LINE, (1 << 18, 1024), "r"))

    rule, line = "kernel_exceeds_vmem", marked("kernel")
    monkeypatch.delenv("LIBTPU_INIT_ARGS", raising=False)
    warning(report(2048), rule, line, "32.0 MiB", "16.0 MiB", "LIBTPU_INIT_ARGS")
    warning(report(512, vmem_limit_bytes=1 << 20), rule, line, "8.0 MiB", severity="error")
    warning(report(16384, vmem_limit_bytes=1 << 30), rule, line, "128.0 MiB", severity="error")
    assert not found(report(512)) and not found(report(2048, vmem_limit_bytes=64 << 20))
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_tpu_scoped_vmem_limit_kib=65536")
    assert not found(report(2048))


def test_captured_constants(inspect):
    def closing_over(table):
        def lookup(x):
            x = jnp.sin(x)
            return x @ table  # table

        return jax.jit(lookup)

    table = np.zeros((1024, 16384), "float32")
    warning(inspect(closing_over(table), ROWS), "captured_constants", marked("table"), "64.0 MiB")
    assert not found(inspect(closing_over(table[:, :128]), ROWS))


def test_traced_again(inspect):
    def report(*, eq, scale):
        @dataclasses.dataclass(frozen=True, eq=eq)
        class Settings:
            scale: float

        @functools.partial(jax.jit, static_argnums=1)
        def layer(x, settings):
            for _ in range(8):
                x = jnp.sin(x) * settings.scale
            return x

        def model(x):
            return sum(layer(x, Settings(scale(k))) for k in range(9))  # call

        return inspect(model, ROWS)

    warning(report(eq=False, scale=lambda _: 2.0), "traced_again", marked("call"), "9 times")
    assert not found(report(eq=True, scale=lambda _: 2.0))
    assert not found(report(eq=False, scale=float))
