"""The program that is compared is the one that the pod would run, and nothing stays patched."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.interpreters import ad
from jax.sharding import PartitionSpec as P

import xlaops
from comparing.mistakes import mapped
from comparing.test_verdict import MESH, ROWS, WRONG, compared, rules
from xlaops._compare.run import kernels

pytestmark = pytest.mark.usefixtures("quick_compiler")
TILES = P("i"), 16, 128


@jax.jit
def _wrong_on_tpu(x):
    return x - x.mean(0) if jax.default_backend() == "tpu" else x


def test_the_tpus_path_is_compared_and_is_not_cached_for_the_caller():
    assert rules(compared(_wrong_on_tpu, P("i"), ROWS)) == WRONG
    assert _wrong_on_tpu(np.ones((16, 8), "float32")).all()


def test_so_is_the_tpus_branch_of_platform_dependent():
    def body(x):
        return lax.platform_dependent(x, tpu=lambda x: x - x.mean(0), default=lambda x: x)

    assert rules(compared(body, P("i"), ROWS)) == WRONG


def test_each_run_sees_the_chosen_chip_and_its_own_devices_alone():
    seen = set()

    def build(mesh):
        own = jax.make_mesh((jax.device_count(),), ("i",), mesh.axis_types)
        seen.add((own.size, jax.devices()[0].device_kind, pltpu.get_tpu_info().generation))
        return mapped(own, jnp.sin, P("i"), ROWS)

    assert not xlaops.compare(build, MESH, topology="v5p-128")
    assert seen == {(4, "TPU v5", 5), (1, "TPU v5", 5)}
    assert jax.devices()[0].platform == "cpu"


def _double(x, out):
    out[...] = 2 * x[...]


def _call(kernel, x, **options):
    like = jax.ShapeDtypeStruct(x.shape, x.dtype, manual_axis_type=jax.typeof(x).manual_axis_type)
    return pl.pallas_call(kernel, like, **options)(x)


def _on_two(body, check_vma=False):
    def build(mesh):
        run = jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=check_vma)
        return run, (jax.ShapeDtypeStruct((16, 128), "bfloat16"),)

    return xlaops.compare(build, {"i": 2})


def test_a_kernel_under_a_checkpoint_and_check_vma():
    double = jax.custom_vjp(lambda x: _call(_double, x))
    double.defvjp(lambda x: (double(x), None), lambda _, g: (double(g),))
    layer = jax.checkpoint(lambda x: jnp.sin(double(x)))
    assert not _on_two(lambda x: jax.vjp(layer, x)[1](x)[0], check_vma=True)
    assert not jax.config.jax_enable_x64


@pytest.mark.filterwarnings("ignore:pltpu.emit_pipeline without _explicit_indices")
def test_a_kernel_that_emits_its_own_pipeline():
    def kernel(x, out):
        rows = pl.BlockSpec((8, 128), lambda i: (i, 0))
        pltpu.emit_pipeline(_double, grid=(x.shape[0] // 8,), in_specs=[rows], out_specs=rows)(
            x, out
        )

    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    assert not _on_two(lambda x: _call(kernel, x, in_specs=[anywhere], out_specs=anywhere))


def test_a_batched_kernel_with_semantics_for_its_own_grid():
    options = dict(
        grid=(1,), compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel"])
    )
    assert not _on_two(lambda x: jax.vmap(lambda x: _call(_double, x, **options))(x[None])[0])


def test_a_build_may_run_a_kernel_itself():
    def build(mesh):
        return mapped(mesh, jnp.sin, P("i"), TILES)[0], (_call(_double, jnp.ones((16, 128))),)

    assert not xlaops.compare(build, MESH)


def test_a_block_out_of_bounds_on_one_device_is_a_finding_and_stops_no_collective():
    def body(x):
        block = pl.BlockSpec((8, 128), lambda i, start: (start[0], 0))
        grid = pltpu.PrefetchScalarGridSpec(
            1, (1,), [block], pl.BlockSpec(x.shape, lambda *_: (0, 0))
        )

        def kernel(_, x, out):
            out[...] = jnp.full(out.shape, x[0, 0])

        y = pl.pallas_call(kernel, x, grid_spec=grid)(lax.axis_index("i")[None], x)  # the kernel
        return y + lax.psum(y, "i")

    (finding,) = _on_two(body)
    assert (finding.rule, finding.severity) == ("kernel_fault", "error")
    assert finding.source.code.endswith("# the kernel")
    assert "out-of-bounds" in finding.message.lower()


def _exchange(finish):
    def body(x):
        def kernel(x, out, sent, received):
            neighbour = {"i": (lax.axis_index("i") + 1) % size}
            finish(pltpu.make_async_remote_copy(x, out, sent, received, device_id=neighbour), out)

        size = lax.axis_size("i")
        moved = _call(kernel, x, scratch_shapes=[pltpu.SemaphoreType.DMA] * 2)
        return lax.ppermute(moved, "i", [((k + 1) % size, k) for k in range(size)])

    return _on_two(body)


def test_a_race_is_a_finding_with_its_lines(capsys):
    def racing(copy, out):
        copy.start()
        out[...] = jnp.zeros_like(out)
        copy.wait()

    (finding,) = _exchange(racing)
    assert "has a race" in finding.message and __file__ in finding.message
    assert not capsys.readouterr().out
    assert not _exchange(lambda copy, _: (copy.start(), copy.wait()))


def test_a_deadlock_gets_an_answer(monkeypatch):
    monkeypatch.setattr(kernels, "SECONDS_OF_DEADLOCK", 0.5)
    (finding,) = _exchange(lambda copy, _: copy.wait())
    assert "never comes" in finding.message


def test_a_kernel_that_only_some_devices_run():
    def body(x):
        return lax.cond(lax.axis_index("i") == 0, lambda: _call(_double, x), lambda: 2 * x)

    (finding,) = _on_two(body)
    assert finding.rule == "not_compared" and "races were not checked" in finding.message


def test_a_bad_ragged_exchange_is_a_finding_and_leaves_no_patch_behind():
    def body(x):
        sizes = jnp.full(lax.axis_size("i"), len(x))
        return lax.ragged_all_to_all(x, x, 0 * sizes, sizes, 0 * sizes, sizes, axis_name="i")

    before = (
        ad.primitive_transposes[lax.ragged_all_to_all_p],
        jax.jit(lambda: lax.empty((2,), "float32"))(),
    )
    (finding,) = compared(body, P("i"), ROWS)
    assert finding.severity == "error" and "ragged_all_to_all(" in finding.source.code
    assert ad.primitive_transposes[lax.ragged_all_to_all_p] is before[0]
    np.testing.assert_array_equal(jax.jit(lambda: lax.empty((2,), "float32"))(), before[1])
