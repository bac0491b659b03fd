"""The memory and the times that `tpu.inspect` estimates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from benches.models import llama
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh

from preflight.slices import GIB, LINE, MIB, array, marked, on_each, pin, updating
from xlaops import tpu
from xlaops._inspect.estimate import chips, memory
from xlaops._inspect.estimate.network import Network, Route
from xlaops._program import topologies

#: 32 MiB on each device.
LARGE = array(LINE, (8192, 8192), "r")


def mebibytes(count):
    return round(count / MIB)


@pytest.mark.parametrize(
    ("topology", "devices", "gibibytes"),
    [
        ("v4:2x2x1", 4, 32),
        ("v5e:1x1", 1, 16),
        ("v5p:2x2x1", 4, 96),
        ("v6e:2x2", 4, 32),
        ("tpu7x:2x2x1", 8, 96),
    ],
)
def test_every_chip(inspect, topology, devices, gibibytes):
    report = inspect(jnp.sum, array(tpu.mesh(topology, {"r": devices}), (1024,), "r"))
    assert gibibytes - 1.5 < report.memory.limit / GIB < gibibytes and report.fits
    assert len(report.collectives) == (devices > 1)
    assert report.seconds > 0


@pytest.mark.parametrize(
    ("total", "verdict", "excess"),
    [(80, True, 0), (85, None, 5), (102, None, 22), (103, False, 23)],
)
def test_the_margins_are_lopsided(total, verdict, excess):
    needed = tpu.Memory(40, 0, total - 40, 0, total, limit=100, margin=20, margin_below=2)
    assert (memory.fits(needed), needed.excess) == (verdict, excess)


def layers(weights, x):
    return lax.scan(lambda x, w: (pin(jnp.tanh(x @ pin(w)), "r"), None), x, weights)[0]


def test_gathered_weights_are_prefetched_only_where_there_is_room(inspect):
    def report(width):
        weights = array(LINE, (16, width, width), None, "r", dtype="bfloat16")
        return inspect(layers, weights, array(LINE, (1024, width), "r", dtype="bfloat16"))

    roomy, tight = report(4096), report(32768)
    ahead = [each.bytes for each in roomy.buffers if each.kind == "prefetched"]
    assert ahead == [32 * MIB] * (chips.FITTED_MEMORY.prefetched_weights - 1) and roomy.fits
    assert sum(each.bytes for each in roomy.buffers) == roomy.memory.total
    assert max(each.bytes for each in roomy.timeline) == roomy.memory.total
    assert 0 < tight.memory.limit - tight.memory.total < 2 * GIB < tight.memory.excess
    assert tight.fits is None


def test_a_program_that_does_not_fit_is_a_report(inspect):
    def attend(inputs):
        scores = inputs["x"] @ inputs["x"].mT  # scores
        return jax.nn.softmax(scores) @ inputs["x"]

    report = inspect(attend, {"x": array(LINE, (8, 1 << 17, 128), "r")})
    assert report.fits is False and report.memory.total > report.memory.limit
    assert report.buffers[0] == tpu.Buffer(64 * GIB, "f32[1,131072,131072]", marked("scores"))
    assert [each.source for each in report.buffers if each.kind == "argument"] == ["inputs['x']"]
    assert sum(each.bytes for each in report.buffers) == report.memory.total
    assert max(each.bytes for each in report.timeline) == report.memory.total


def test_donated_state_is_updated_in_place_also_in_a_loop(inspect):
    def fill(cache):
        return lax.fori_loop(0, 9, lambda k, cache: cache.at[:, k].add(1), cache)

    donating = updating(fill, LARGE)
    programs = fill, donating, lambda cache: donating(cache)
    assert [mebibytes(inspect(fn, LARGE).memory.total) for fn in programs] == [64, 32, 32]


def test_a_checkpoint_saves_less_and_offloading_less_again(inspect):
    def layer(x, w):
        x = checkpoint_name(x, "input")
        return jnp.sin(jnp.sin(x @ w) @ w), None

    def temporaries(layer):
        gradient = jax.grad(lambda w, x: lax.scan(layer, x, w)[0].sum())
        report = inspect(gradient, array(LINE, (64, 128, 128)), array(LINE, (16384, 128), "r"))
        return mebibytes(report.memory.temporaries)

    offloading = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["input"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    # Each of 64 layers keeps 1 MiB for each value that the backward pass reads.
    assert 4 * 64 <= temporaries(layer) < 4 * 64 + 8
    assert 64 <= temporaries(jax.checkpoint(layer)) < 64 + 8
    assert temporaries(jax.checkpoint(layer, policy=offloading)) < 8


def test_state_on_the_host_is_no_argument_of_the_device(inspect):
    def step(state, gradient):
        mean = 0.9 * jax.device_put(state[1], jax.memory.Space.Device) + gradient  # fetched
        return state[0] - mean, mean

    state = LARGE, array(LINE, LARGE.shape, "r", memory="pinned_host")
    report = inspect(updating(step, state), state, LARGE)
    assert (report.memory.arguments, report.memory.results) == (64 * MIB, 32 * MIB)
    sources = [each.source for each in report.buffers if each.bytes > MIB]
    assert sources == ["state[0]", "gradient", marked("fetched")]
    assert any("host's memory" in each.message for each in report.unseen)


def test_the_memory_of_a_published_run(inspect):
    """MaxText logged 11.4 GiB of arguments and 24.5 in all for this model on a v6e-8."""
    mesh = tpu.mesh("v6e:2x4", {"fsdp": 8, "tp": 1})
    step, args = llama.build(mesh, "qwen3-8b", 24, 8192, offload=("input", "qkv", "out"))
    report = inspect(step, *args)
    assert report.memory.arguments == pytest.approx(11.4 * GIB, rel=0.01)
    assert report.memory.total == pytest.approx(24.5 * GIB, rel=0.05) and report.fits
    assert all(each.source for each in report.buffers if each.bytes > MIB)
    assert [each.rule for each in report.findings if each.rule != "narrow_sum"] == []


def test_only_the_first_axis_leaves_a_slice(inspect):
    mesh = tpu.mesh("v5e:2x2", {"outer": 2, "inner": 4}, slices=2)
    both = on_each(lambda x: lax.psum(lax.psum(x, "inner"), "outer"), mesh)
    report = inspect(both, array(mesh, (8192, 1024), ("outer", "inner")))
    inner, outer = report.collectives
    assert (report.slices, inner.axes, outer.axes) == (2, ("inner",), ("outer",))
    assert inner.seconds_between_slices == 0 < inner.seconds < outer.seconds
    assert outer.seconds == outer.seconds_between_slices > 4 * MIB / 3.125e9


def seconds(topology, kind, rows, size=GIB):
    """With the devices in the order of their ids, along the first side first."""
    found = topologies.parse(topology, op="")
    return sum(Route(Network(Mesh(np.array(found.devices), "r"), found), rows).time(kind, size))


def test_the_links_that_a_collective_uses():
    link = GIB / (9e10 * chips.FITTED_TIMES.link_share)
    side, plane = (tuple(range(4)),), (tuple(range(16)),)
    cases = [
        ("v5p:4x4x4", "all-gather", side, 3 / 8),
        ("v5p:4x4x4", "all-gather", plane, 15 / 64),
        ("v5p:4x4x4", "reduce-scatter", side, 3 / 8),
        ("v5p:4x4x4", "all-reduce", side, 3 / 4),
        ("v5p:4x4x4", "all-to-all", side, 1 / 2),
        ("v6e:4x4", "all-gather", side, 3 / 4),  # It is no ring.
        ("v5p:8x4x4", "all-gather", ((0, 2, 4, 6), (1, 3, 5, 7)), 3 / 4),  # They share a ring.
        ("v5p:4x4x4", "collective-permute", ((0, 1), (1, 2), (2, 3), (3, 0)), 1),
        ("tpu7x:4x4x4", "all-gather", ((0, 2, 4, 6), (1, 3, 5, 7)), 3 / 4),  # Two on each chip.
        ("tpu7x:4x4x4", "all-gather", ((0, 1),), 1 / 12),
        ("v6e:4x4", "collective-permute", ((0, 2), (1, 3)), 2),
    ]
    for topology, kind, rows, share in cases:
        found = seconds(topology, kind, rows)
        assert found == pytest.approx(share * link, rel=0.01), (topology, kind, rows)
    assert seconds("v6e:4x4", "all-gather", side, size=8) == pytest.approx(
        3 * chips.HOP_SECONDS, rel=0.01
    )
