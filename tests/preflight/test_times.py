"""The time that `tpu.inspect` estimates: of products, of kernels, and of traffic beside them."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas.ops.tpu import megablox
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from preflight.slices import LINE, MIB, array, marked, on_each, pin
from xlaops import tpu

V6E = tpu.mesh("v6e:2x2", {"r": 4})


def on_each_device(mesh, *shapes, dtype="bfloat16"):
    return [array(mesh, (mesh.size * rows, *rest), "r", dtype=dtype) for rows, *rest in shapes]


def product(inspect, dtype="bfloat16", mesh=LINE, depth=8192, **options):
    left, right = (array(mesh, shape, dtype=dtype) for shape in [(8192, depth), (depth, 8192)])
    return inspect(functools.partial(jnp.dot, **options), left, right)


@pytest.mark.parametrize(
    ("dtype", "options", "ratio"),
    [
        ("float32", {"precision": "highest"}, 6),
        ("float32", {"precision": lax.DotAlgorithmPreset.BF16_BF16_F32_X3}, 3),
        ("float32", {"precision": lax.DotAlgorithmPreset.BF16_BF16_F32_X9}, 9),
        ("complex64", {}, 4),
        ("int8", {}, 0.5),
    ],
)
def test_a_product_takes_its_passes(inspect, dtype, options, ratio):
    slower = product(inspect, dtype, **options).seconds / product(inspect).seconds
    assert slower == pytest.approx(ratio, rel=0.06)


def test_a_product_is_as_fast_as_one_that_was_measured_on_tpu7x(inspect):
    report = product(inspect, mesh=tpu.mesh("tpu7x:2x2x1", {"r": 8}))
    assert 0.77 < report.flops / report.seconds / 1.1535e15 < 0.85


def test_a_product_is_padded_to_the_matrix_unit(inspect):
    shallow, deep = (product(inspect, "float32", V6E, n, precision="highest") for n in (257, 512))
    assert shallow.seconds == pytest.approx(deep.seconds, rel=0.02)


def test_cheap_ops_take_as_long_as_their_bytes(inspect):
    def two_results(x):
        return jnp.sin(jnp.cos(x) * x), jnp.exp(x)

    report = inspect(two_results, array(LINE, (8192, 8192), "r"))
    assert report.seconds == pytest.approx(3 * 32 * MIB / (0.85 * 8.1e11))


def test_few_rows_read_few_experts(inspect):
    def seconds(rows):
        sizes = on_each_device(LINE, (64,), dtype="int32")
        operands = on_each_device(LINE, (rows, 1024), (64, 1024, 1024))
        return inspect(on_each(lax.ragged_dot), *operands, *sizes).seconds

    assert seconds(64) == pytest.approx(8 * seconds(8), rel=0.05)


def test_a_kernel_is_counted_from_its_body_and_not_from_what_it_states(inspect):
    def body(x, w, out):
        @pl.when(pl.program_id(0) % 4 == 0)
        def _():
            # The grid's points 0 and 4 take one and five steps.
            out[...] = lax.fori_loop(0, pl.program_id(0) + 1, lambda _, y: y @ w[...], x[...])

    def run(x, w):
        rows = pl.BlockSpec((256, 128), lambda i: (i, 0))
        blocks = dict(in_specs=[rows, pl.BlockSpec((128, 128), lambda i: (0, 0))], out_specs=rows)
        stated = pl.CostEstimate(flops=10**15, transcendentals=0, bytes_accessed=0)
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return pl.pallas_call(body, shape, grid=8, cost_estimate=stated, **blocks)(x, w)  # kernel

    report = inspect(on_each(run), *on_each_device(LINE, (2048, 128), (128, 128), dtype="float32"))
    (kernel,) = report.kernels
    assert report.flops == kernel.flops == 6 * 2 * 256 * 128 * 128
    assert kernel.source == marked("kernel")
    assert kernel.vmem_bytes == 4 * (2 * 2 * 256 * 128 + 128 * 128)
    assert kernel.seconds > 4 * (2 * 2048 * 128 + 128 * 128) / 8.1e11


@pytest.mark.parametrize(
    ("mask", "blocks"),
    [(splash.CausalMask((8192, 8192)), 10), (splash.LocalMask((8192, 8192), (64, 0), 0), 7)],
)
def test_splash_attention_runs_the_blocks_that_its_mask_leaves(inspect, mask, blocks):
    """On a v6e, the causal call was measured at 9.4 ms."""

    def attend(q, k, v):
        options = dict(block_sizes=splash.BlockSizes(*[2048] * 8), head_shards=1, q_seq_shards=1)
        kernel = splash.make_splash_mha(splash.MultiHeadMask([mask] * 32), **options)
        return jax.vmap(kernel)(q, k, v)

    report = inspect(on_each(attend, V6E), *on_each_device(V6E, *[(3, 32, 8192, 128)] * 3))
    assert report.flops == blocks * 3 * 32 * 4 * 2048**2 * 128
    assert report.seconds == pytest.approx(blocks * 0.94e-3, rel=0.15)
    assert not any("the data skips" in each.message for each in report.unseen)


@pytest.mark.parametrize(("rows", "tile", "steps"), [(4096, 128, 32 + 63), (8, 8, 8)])
def test_a_grouped_product_has_a_step_for_each_tile_and_group(inspect, rows, tile, steps):
    run = on_each(functools.partial(megablox.gmm, tiling=(tile, 128, 128)))
    sizes = on_each_device(LINE, (64,), dtype="int32")
    report = inspect(
        run, *on_each_device(LINE, (rows, 256), (64, 256, 128), dtype="float32"), *sizes
    )
    assert report.flops == steps * 2 * tile * 256 * 128
    assert any("the data skips" in each.message for each in report.unseen)


def test_a_grouped_product_after_an_exchange_counts_the_rows_that_even_routing_fills(inspect):
    def experts(x, w, sizes, *, is_exchanged):
        rows = jnp.tile(x, (4, 1))
        if is_exchanged:
            rows = lax.ragged_all_to_all(x, rows, *[sizes] * 4, axis_name="r")
        return megablox.gmm(rows, w, sizes)

    arrays = on_each_device(LINE, (1024, 256), (4, 256, 128), dtype="float32")
    arrays += on_each_device(LINE, (4,), dtype="int32")
    full, even = (
        inspect(on_each(functools.partial(experts, is_exchanged=is_exchanged)), *arrays)
        for is_exchanged in (False, True)
    )
    assert even.flops == full.flops // 4
    assert even.kernels[0].seconds == pytest.approx(full.kernels[0].seconds / 4)
    assert any("fills 25% of its rows" in gap.message for gap in even.unseen)
    assert any("all that it could need count" in gap.message for gap in full.unseen)


def gather(w):
    return lax.all_gather(w, "r", tiled=True)


@pytest.mark.parametrize(
    ("body", "is_hidden"),
    [
        (lambda x, v, w: jnp.tanh(x @ v) @ gather(w), True),
        (lambda x, v, w: jnp.tanh(x @ gather(w)) @ v, False),
        (lambda x, v, w: lax.psum(x @ v, "r") @ v, False),
        # No transfer runs across the start of a loop.
        (lambda x, v, w: lax.fori_loop(0, 3, lambda _, y: y @ v, x) @ gather(w), False),
    ],
)
def test_traffic_hides_only_behind_compute_that_does_not_depend_on_it(inspect, body, is_hidden):
    report = inspect(
        on_each(body), *on_each_device(LINE, (16384, 8192), (8192, 8192), (1024, 8192))
    )
    share = report.hidden_seconds / report.traffic_seconds
    assert share > 0.7 if is_hidden else share < 0.01
    assert report.seconds == report.compute_seconds + report.traffic_seconds - report.hidden_seconds
    end = max(span.start + span.seconds for span in report.schedule)
    assert end == pytest.approx(report.seconds, rel=0.05)


def test_gathers_of_one_array_and_sums_that_are_added_are_merged(inspect):
    def body(x, w):
        first, second = (lax.psum(fn(x @ gather(w)), "r") for fn in (jnp.sin, jnp.cos))
        return first + second

    report = inspect(on_each(body), *on_each_device(LINE, (256, 1024), (128, 1024)))
    assert [each.kind for each in report.collectives] == ["all-gather", "all-reduce"]


def test_a_weight_that_is_cast_after_its_gather_is_sent_as_bfloat16(inspect):
    def seconds(dtype):
        run = on_each(lambda w: gather(w).astype("bfloat16"))
        return inspect(run, *on_each_device(LINE, (1024, 1024), dtype=dtype)).traffic_seconds

    assert seconds("float32") == seconds("bfloat16")


def test_such_a_weight_is_never_whole_in_float32(inspect):
    def report(dtype):
        run = on_each(lambda w: gather(w).astype("bfloat16"))
        return inspect(run, *on_each_device(LINE, (1024, 1024), dtype=dtype))

    wide, narrow = report("float32"), report("bfloat16")
    assert wide.memory.temporaries == narrow.memory.temporaries
    assert wide.compute_seconds == narrow.compute_seconds
    assert any("cast to bfloat16 before it gathers" in gap.message for gap in wide.unseen)


def test_recomputed_flops_are_not_useful(inspect):
    def layer(x, w):
        return jnp.sin(pin(x @ w, "r"))

    def report(layer):
        loss = jax.value_and_grad(lambda x, w: layer(x, w).sum())
        return inspect(loss, array(LINE, (65536, 8192), "r"), array(LINE, (8192, 8192)))

    for found, products in (report(layer), 2), (report(jax.checkpoint(layer)), 3):
        assert found.flops == products * 2 * 8192**3
        assert found.utilization == pytest.approx(2 * 2 * 8192**3 / 1.97e14 / found.seconds)
