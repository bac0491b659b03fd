"""Programs that are no plain train step: stencils, host work, layouts, random bits and the like."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import compute_on
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.layout import Format, Layout, with_layout_constraint
from jax.sharding import PartitionSpec as P

from preflight.slices import LINE, MIB, array, marked, on_each, updating
from xlaops import tpu

FIELD = array(LINE, (1024, 1024))


def in_mib(count):
    return round(count / MIB)


def said(report):
    return " ".join(entry.message for entry in report.unseen)


def in_loop(step):
    return lambda u: lax.fori_loop(0, 9, lambda _, u: step(u), u)


def in_branch(step):
    return lambda u: lax.cond(u[0, 0] > 0, step, jnp.sin, u)


@pytest.mark.parametrize("within", [lambda step: step, in_loop, in_branch])
@pytest.mark.parametrize(
    ("step", "fields"),
    [
        (lambda u: jnp.tanh(u) + u, 1),
        (lambda u: u + jnp.roll(u, 1, 0), 2),
        (lambda u: u + u.T, 2),
        (lambda u: lax.dynamic_update_slice(u, u[2:] + u[:-2], (1, 0)), 2),
    ],
)
def test_only_an_elementwise_step_runs_in_place(inspect, within, step, fields):
    report = inspect(updating(within(step), FIELD), FIELD)
    assert in_mib(report.memory.total) == 4 * fields


def test_constants_are_all_in_memory_at_once(inspect):
    weights = [np.arange(1 << 18, dtype="float32").reshape(512, 512) + k for k in range(4)]

    def step(x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    assert in_mib(inspect(step, array(LINE, (8, 512), "r")).memory.total) == 4


@pytest.mark.parametrize(("impl", "rows"), [("rbg", 8192), ("unsafe_rbg", 8191)])
def test_a_device_draws_only_its_shard_of_the_bits(inspect, impl, rows):
    def step(x):
        return (x[:rows] * jax.random.uniform(jax.random.key(0, impl=impl), (rows, 1024))).sum()

    report = inspect(step, array(LINE, (8192, 1024), "r"))
    assert in_mib(report.memory.total) <= 3 * 4
    assert not report.findings
    assert f"each device draws all of u32[{rows},1024]" in said(report)


def test_bits_that_the_program_slices_itself_are_drawn_whole(inspect):
    def body(x):
        bits = jax.random.bits(jax.random.key(0, impl="rbg"), (8192, 1024))
        return x + lax.dynamic_slice_in_dim(bits, lax.axis_index("r") * 1024, 1024)

    report = inspect(on_each(body), array(LINE, (8192, 1024), "r", dtype="uint32"))
    assert in_mib(report.memory.temporaries) == 32


def on_host(fn, result=jax.memory.Space.Host):
    try:
        return compute_on.compute_on(fn, compute_type="device_host", out_memory_spaces=result)
    except TypeError:
        return compute_on.compute_on("device_host")(jax.jit(fn))


def test_what_the_host_computes_takes_none_of_the_chip(inspect):
    state = array(LINE, (8192, 1024), "r", memory="pinned_host")
    update = on_host(lambda m, g: jnp.sqrt(0.9 * m + g @ g[:1024].T @ g[:1024]))
    report = inspect(jax.jit(on_host(lambda m: 0.9 * m + 1), out_shardings=state.sharding), state)
    assert in_mib(report.memory.total) == 0 and "computed on the host" in said(report)
    whole = array(LINE, (1024, 1024), memory="pinned_host")
    assert inspect(jax.jit(update, out_shardings=whole.sharding), whole, whole).flops == 0


def test_what_the_host_computes_for_the_chip_comes_back(inspect):
    wide = on_host(lambda x: jnp.cumsum(jnp.tile(x, (8, 1)), 1)[:1024], jax.memory.Space.Device)
    assert in_mib(inspect(lambda x: wide(x) @ x, FIELD).memory.total) == 12


@pytest.mark.parametrize(("order", "mib"), [((0, 1), 32), ((1, 0), 1)])
def test_a_layout_decides_the_padding(inspect, order, mib):
    plain = array(LINE, (65536, 4))
    fixed = Format(Layout(order), plain.sharding)
    given = jax.ShapeDtypeStruct(plain.shape, plain.dtype, sharding=fixed)
    assert in_mib(inspect(jnp.sum, given).memory.arguments) == mib
    assert in_mib(inspect(jax.jit(jnp.sin, out_shardings=fixed), plain).memory.results) == mib
    within = inspect(lambda x: with_layout_constraint(jnp.sort(x), Layout(order)).sum(), plain)
    assert in_mib(within.memory.temporaries) == mib


def test_a_layout_may_be_left_to_the_compiler(inspect):
    plain = array(LINE, (65536, 4))
    chosen = jax.jit(jnp.sin, out_shardings=Format(Layout.AUTO, plain.sharding))
    assert in_mib(inspect(chosen, plain).memory.total) == 2


def test_a_result_that_is_left_a_partial_sum_needs_no_collective(inspect):
    mesh = tpu.mesh("v5e:2x2", {"d": 4}, explicit=True)
    operands = array(mesh, (64, 64), None, "d"), array(mesh, (64, 64), "d")
    report = inspect(lambda x, w: jnp.dot(x, w, out_sharding=P(unreduced={"d"})), *operands)
    assert not report.collectives


@pytest.mark.parametrize(("wanted", "sums"), [(1, 0), (2, 2), (3, 2)])
def test_the_state_of_a_loop_counts_only_if_it_is_read(inspect, wanted, sums):
    def run(x, w):
        def step(state):
            k, y, total, _ = state
            return k + 1, y * 2, total + y @ w, total

        return lax.while_loop(lambda state: state[0] < 5, step, (0, x, x @ w, jnp.zeros((64, 64))))[
            wanted
        ]

    report = inspect(run, array(LINE, (64, 64), None, "r"), array(LINE, (64, 64), "r"))
    assert len(report.collectives) == sums


def with_rule(piece):
    op = custom_partitioning(lambda x: (x, x))

    def partition(mesh, arguments, _):
        sharding = arguments[0].sharding
        return mesh, lambda x: piece(x, sharding.spec[0]), (sharding, sharding), (sharding,)

    op.def_partition(partition=partition, sharding_rule="i j -> i j, i j")
    return op


def test_custom_partitioning_runs_its_own_rule(inspect):
    op = with_rule(lambda x, axis: (lax.all_to_all(x, axis, 0, 0, tiled=True), x))

    def step(x):
        return op(x)  # custom

    (sent,) = inspect(step, array(LINE, (512, 128), "r")).collectives
    assert (sent.kind, sent.axes, sent.source) == ("all-to-all", ("r",), marked("custom"))


def test_an_error_in_a_custom_rule_is_the_users_own(inspect):
    with pytest.raises(ZeroDivisionError):
        inspect(with_rule(lambda x, axis: 1 / 0), array(LINE, (512, 128), "r"))


def test_counts_inside_a_loop_of_unknown_length(inspect):
    def layers(x):
        return lax.fori_loop(0, 48, lambda _, x: lax.psum(jnp.tanh(x), "r"), x)

    def decode(x):
        return lax.while_loop(lambda x: x[0, 0] < 1, layers, x)

    once, looped = (inspect(on_each(fn), array(LINE, (64, 128), "r")) for fn in (layers, decode))
    assert [(sent.count, sent.runs) for sent in looped.collectives] == [(None, 48)]
    assert sum(cost.traffic_bytes for cost in looped.costs) == 48 * 8 * 128 * 4
    assert looped.traffic_seconds == pytest.approx(once.traffic_seconds)


def test_an_unused_argument_still_fills_the_chip(inspect):
    state = {"w": FIELD, "moments": array(LINE, (256, 1 << 14, 1 << 14), "r")}
    state["offloaded"] = array(LINE, (1 << 14, 1 << 14), memory="pinned_host")
    evaluate = jax.jit(lambda state: state["w"].sum())
    report = inspect(evaluate, state)
    assert (report.fits, in_mib(report.memory.kept)) == (False, 32 * 1024)
    assert report.buffers[0].source == "state['moments'] (unused)"
    assert [finding.rule for finding in report.findings] == ["does_not_fit"]
    assert "state['moments']" in said(inspect(evaluate.lower(state)))


@pytest.mark.parametrize(
    ("topology", "axes", "rule", "phrase"),
    [
        ("v5e:32x32", {"d": 1024}, "no_such_slice", "use v5e:16x16, which is a whole pod"),
        ("v5p:3x4x4", {"d": 48}, "no_such_slice", "use v5p:2x4x4 or v5p:4x4x4"),
        ("v6e:8x8", {"a": 16, "d": 4}, "mesh_refused", "allow_split_physical_axes=True)"),
        ("v5p:4x4x28", {"a": 32, "d": 14}, "mesh_refused", "allow_split_physical_axes"),
        ("v5e:8x8", {"a": 16, "d": 4}, None, ""),
    ],
)
def test_a_slice_or_a_mesh_that_could_not_be_had(inspect, topology, axes, rule, phrase):
    findings = inspect(jnp.sum, array(tpu.mesh(topology, axes), (axes["d"],), "d")).findings
    assert [(found.rule, phrase in found.message) for found in findings] == [(rule, True)] * bool(
        rule
    )


def test_the_types_that_a_tpu_lacks(inspect):
    def spectrum(x):
        return abs(jnp.fft.fft(x))  # wide

    with jax.enable_x64():
        findings = inspect(spectrum, array(LINE, (64, 64), dtype="float64")).findings
        assert not inspect(in_loop(lambda x: x * 2.0), array(LINE, (64, 64))).findings
    assert [(found.problem.split(":")[0], found.source) for found in findings] == [
        (f"a TPU has no {name}", marked("wide")) for name in ("complex128", "float64")
    ]
