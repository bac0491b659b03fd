"""Each rule on waste names a wasteful program's line, and is quiet about its like that is right."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from helpers import ROOT
from preflight.slices import GRID, LINE, array, marked, on_each, pin, updating
from xlaops import tpu
from xlaops._inspect import rules

ROWS = array(LINE, (4096, 1024), "r")
BATCHES = array(LINE, (8, 256, 512), None, "r")


def found(report):
    return [each.rule for each in report.findings]


def warning(report, rule, source, *phrases):
    (finding,) = (each for each in report.findings if each.rule == rule)
    assert (finding.severity, finding.source) == ("warning", source)
    assert all(phrase in finding.message for phrase in phrases), finding.message


def gradient(w, x):
    return jax.grad(lambda w: (jnp.tanh(x @ w) ** 2).sum())(w)  # gradient


def test_the_docs_list_every_rule():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/tpu.md").read_text())
    assert {each.RULE for each in rules.RULES} <= set(listed)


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
    assert found(report) == ["gathered_then_cut"] * is_wasteful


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
    assert not found(report(jax.checkpoint(layer)))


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
