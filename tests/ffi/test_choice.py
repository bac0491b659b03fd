"""Which programs get a custom call. They are only lowered, so their size costs nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import xlaops
from xlaops._ops import ffi
from xlaops._ops.collectives import stacked

COUNT = 16
LARGE = jax.ShapeDtypeStruct((COUNT, 1024, 1024), np.float32)
KERNEL, LAYOUT = np.ones((1, 1024, 1), "f4"), ("NCW", "OIW", "NCW")


def exchange(x):
    return xlaops.all_to_all(x, split_dimension=0, concat_dimension=0)


def lowered(fn, *arguments, count=COUNT, platform="cpu"):
    traced = jax.jit(xlaops.replicate(fn, count)).trace(*arguments)
    return traced.lower(lowering_platforms=(platform,)).as_text()


def has_call(text):
    return "@xlaops_" in text


@jax.custom_vjp
def with_own_gradient(x):
    return exchange(x)


with_own_gradient.defvjp(lambda x: (exchange(x), None), lambda _, g: [exchange(g)])

PROGRAMS = {
    "alone": (True, exchange),
    "between views": (True, lambda x: exchange(x.reshape(16, -1)[..., None]).ravel()),
    "in a jit": (True, jax.jit(exchange)),
    "in a custom_vjp": (True, with_own_gradient),
    "between products": (True, lambda x: exchange(x @ x) @ x),
    "before a convolution": (
        True,
        lambda x: xlaops.conv(exchange(x)[None], KERNEL, [1], [(0, 0)], [1], [1], LAYOUT),
    ),
    "before steps in place": (True, lambda x: jax.nn.relu(exchange(x) * 3)),
    "after a step": (False, lambda x: exchange(x + 1)),
    "after a step outside its jit": (False, lambda x: jax.jit(exchange)(x + 1)),
    "after a step in a jit": (False, lambda x: exchange(jax.jit(jnp.sin)(x))),
    "after a transpose": (False, lambda x: exchange(x.T)),
    "before a sum": (False, lambda x: jax.jit(exchange)(x).sum()),
    "before a cast": (False, lambda x: exchange(x).astype(np.int8)),
    "in a loop": (False, lambda x: lax.fori_loop(0, 9, lambda _, x: exchange(x), x)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_engine_is_not_put_where_xla_would_fuse(name):
    expected, fn = PROGRAMS[name]
    assert has_call(lowered(fn, LARGE)) == expected


def test_one_function_in_two_places_is_judged_in_each():
    shared = jax.jit(exchange)
    assert lowered(lambda x: (shared(x), shared(x + 1)), LARGE).count("@xlaops_") == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((16, 511, 1024), False),
        ((16, 512, 1024), True),
        ((16, 1023, 16), False),
        ((16, 1024, 16), True),
        ((16, 1024, 64), False),
    ],
)
def test_sizes_and_runs(shape, expected):
    def fn(x):
        return xlaops.all_to_all(x, split_dimension=1, concat_dimension=0)

    assert has_call(lowered(fn, jax.ShapeDtypeStruct(shape, "f4"))) == expected


@pytest.mark.parametrize("can_ask", [False, True])
def test_a_gather_wins_only_by_its_huge_pages(can_ask, monkeypatch):
    monkeypatch.setattr(stacked, "gets_huge_pages_by_asking", lambda: can_ask)
    assert has_call(lowered(lambda x: xlaops.all_gather(x[:64] + 1), LARGE)) == can_ask
    assert not has_call(lowered(lambda x: xlaops.all_gather(x)[0], LARGE))


@pytest.mark.parametrize(
    ("columns", "step", "expected"), [(256, None, True), (256, jnp.sin, False), (2, jnp.sin, True)]
)
def test_ragged_rows(columns, step, expected):
    def fn(x, sizes):
        return xlaops.ragged_all_to_all(step(x) if step else x, jnp.zeros_like(x), *[sizes] * 4)

    x = jax.ShapeDtypeStruct((COUNT, 4096, columns), "f4")
    assert has_call(lowered(fn, x, np.zeros((COUNT, COUNT), "i4"))) == expected


@pytest.mark.parametrize("platform", ["tpu", "cuda", "rocm"])
def test_other_platforms_see_no_custom_call(platform):
    assert "custom_call" not in lowered(exchange, LARGE, platform=platform)


@pytest.mark.parametrize("platforms", [["cpu"], ["cpu", "tpu"]])
def test_an_export_sees_none_before_or_after_a_run_that_does(platforms):
    run = jax.jit(xlaops.replicate(exchange, COUNT))
    for _ in range(2):
        exported = jax.export.export(run, platforms=platforms)(LARGE)
        assert "custom_call" not in exported.mlir_module() + exported.vjp().mlir_module()
        assert has_call(run.lower(LARGE).as_text())


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [PartitionSpec("a"), PartitionSpec(None, "a"), PartitionSpec()])
def test_sharded_operands_see_none(axis_type, spec):
    sharding = NamedSharding(jax.make_mesh((8,), ("a",), (axis_type,)), spec)
    assert not has_call(lowered(exchange, LARGE.update(sharding=sharding)))


def test_a_program_for_several_devices_sees_none_whatever_its_types_say():
    sharding = NamedSharding(jax.make_mesh((8,), ("a",), (AxisType.Auto,)), PartitionSpec("a"))
    run = xlaops.replicate(exchange, COUNT)
    assert not has_call(jax.jit(run, out_shardings=sharding).lower(LARGE).as_text())
    assert not has_call(lowered(exchange, LARGE.update(shape=(8, 2048, 1024)), count=8))


@pytest.mark.parametrize("header", ["0 7", "1 3", "0 2", "0 99999999999", "", None])
def test_an_unknown_version_falls_back_to_xla(header, tmp_path, monkeypatch):
    if header is not None:
        (tmp_path / "xla/ffi/api").mkdir(parents=True)
        pairs = zip(("MAJOR", "MINOR"), header.split(), strict=False)
        lines = (f"#define XLA_FFI_API_{name} {number}\n" for name, number in pairs)
        (tmp_path / "xla/ffi/api/c_api.h").write_text("".join(lines))
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    monkeypatch.setattr(ffi, "has_handlers", ffi.has_handlers.__wrapped__)
    assert not has_call(lowered(exchange, LARGE))


def test_handlers_that_xla_refuses_are_not_called(monkeypatch):
    def refuse(*_):
        raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: too old")

    monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    monkeypatch.setattr(ffi, "has_handlers", ffi.has_handlers.__wrapped__)
    assert not has_call(lowered(exchange, LARGE))
