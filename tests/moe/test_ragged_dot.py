"""The ragged product, through both of its kernels."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

import xlaops
from xlaops._ops.experts import ragged_dot_kernels as kernels


def one_hot_product(lhs, rhs, sizes):
    ends, rows = jnp.cumsum(sizes), jnp.arange(len(lhs))[:, None]
    return jnp.einsum("mk,gkn,mg->mn", lhs, rhs, (rows >= ends - sizes) & (rows < ends))


def whole_numbers(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, shape).astype("f4") for shape in shapes]


def with_gradients(product, lhs, rhs, sizes):
    result, pull = jax.vjp(lambda *factors: product(*factors, sizes), lhs, rhs)
    return result, *pull(result + 1)


def assert_agree(transform, *arrays):
    ragged, dense = (jax.jit(transform(f))(*arrays) for f in (xlaops.ragged_dot, one_hot_product))
    jax.tree.map(np.testing.assert_array_equal, ragged, dense)


def test_groups_of_every_length_around_a_tile():
    lhs, rhs = whole_numbers((100, 3), (5, 3, 2))
    sizes = [[0] * 5, [100, 0, 0, 0, 0], [15, 16, 0, 17, 33], [0, 1, 1, 97, 1], [0, 90, 0, 5, 0]]
    assert_agree(
        lambda f: lambda *xs: lax.map(functools.partial(with_gradients, f, *xs), jnp.array(sizes)),
        lhs,
        rhs,
    )


def test_sizes_are_clamped():
    run = jax.jit(lambda sizes: xlaops.ragged_dot([[1]] * 3, np.arange(1, 5)[:, None, None], sizes))
    assert run(np.array([-5, 1, 2**31 - 1, 2**31 - 1])).ravel().tolist() == [2, 3, 3]
    assert run(np.array([0, 2**32 - 1, 1, 1], "uint32")).ravel().tolist() == [2, 2, 2]


def test_a_nan_stays_in_its_group():
    lhs, rhs, sizes = np.ones((4, 1), "f4"), np.ones((3, 1, 1), "f4"), np.array([1, 0, 2])
    lhs[[0, 3]] = rhs[1] = np.nan
    result, d_lhs, d_rhs = jax.jit(functools.partial(with_gradients, xlaops.ragged_dot))(
        lhs, rhs, sizes
    )
    np.testing.assert_array_equal(
        np.hstack([result, d_lhs]).T, [[np.nan, 1, 1, 0], [np.nan, 2, 2, 0]]
    )
    np.testing.assert_array_equal(d_rhs.ravel(), [np.nan, 0, 4])


@pytest.mark.parametrize("axes", [(0, None, None), (None, 2, None), (1, None, 1), (0, 0, 0)])
def test_vmap_over_any_argument(axes):
    batched = *whole_numbers((3, 7, 2), (3, 2, 2, 4)), np.array([[2, 3], [0, 0], [6, 1]])
    arrays = [
        x[0] if d is None else np.moveaxis(x, 0, d) for x, d in zip(batched, axes, strict=True)
    ]
    assert_agree(lambda f: jax.vmap(functools.partial(with_gradients, f), axes), *arrays)


def test_second_derivatives():
    def second(f):
        def first(*factors):
            return sum((x * x).sum() for x in with_gradients(f, *factors, np.array([2, 1]))[1:])

        return jax.grad(first, (0, 1))

    assert_agree(second, *whole_numbers((4, 2), (2, 2, 3)))


@pytest.mark.parametrize("form", kernels.Form)
def test_the_kernel_for_tpu_and_gpu_agrees_with_that_for_cpu(form):
    b_shape = (9, 4) if form is kernels.Form.MATRICES else (2, 3, 3)
    a, b = whole_numbers((9, 3), b_shape)
    arrays = a.astype(jnp.bfloat16), b, np.array([3, 4], "int32")
    options = dict(form=form, dtype=np.dtype("float32"), precision=None)
    results = (
        jax.jit(functools.partial(f, **options))(*arrays)
        for f in (kernels.with_xla, kernels.in_tiles)
    )
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize(
    ("rows", "weights", "result"),
    [
        ("bfloat16", "int4", "float32"),
        ("bfloat16", "float8_e4m3fn", "bfloat16"),
        ("int32", "float16", "float32"),
        ("uint8", "int8", "int32"),
    ],
)
def test_factors_of_two_dtypes_in_both_kernels(rows, weights, result):
    lhs, rhs = whole_numbers((9, 3), (2, 3, 2))
    lhs, rhs = (abs(lhs) / 2).astype(rows), (rhs / 2).astype(weights)
    sizes = np.int32([3, 4])
    expected = one_hot_product(lhs.astype("f4"), rhs.astype("f4"), sizes).astype(result)
    on_cpu = xlaops.ragged_dot(lhs, rhs, sizes, preferred_element_type=result)
    elsewhere = jax.jit(kernels.with_xla, static_argnums=(3, 4, 5))
    np.testing.assert_array_equal(on_cpu, expected, strict=True)
    np.testing.assert_array_equal(
        elsewhere(lhs, rhs, sizes, kernels.Form.ROWS, np.dtype(result), None), expected, strict=True
    )


def test_rows_have_a_gradient_through_quantized_weights():
    lhs, rhs = whole_numbers((5, 3), (2, 3, 2))
    sizes = np.int32([1, 3])
    product = functools.partial(xlaops.ragged_dot, preferred_element_type="float32")
    got = jax.grad(lambda x: product(x, rhs.astype("int8"), sizes).sum())(jnp.bfloat16(lhs))
    expected = jax.grad(lambda x: one_hot_product(x, rhs, sizes).sum())(lhs)
    np.testing.assert_array_equal(got, expected.astype("bfloat16"), strict=True)


def test_python_numbers_in_either_factor_take_the_dtype_of_the_other():
    assert xlaops.ragged_dot([[1]], np.ones((1, 1, 1), "float16"), [1]).dtype == "float16"
    assert xlaops.ragged_dot(np.ones((1, 1), "float16"), [[[1]]], [1]).dtype == "float16"


def test_on_cpu_the_rows_multiplied_do_not_follow_the_number_of_groups(monkeypatch):
    def counting(a, b, *rest):
        jax.debug.callback(lambda: tiles.append(len(a)))
        return dot_general(a, b, *rest)

    dot_general = lax.dot_general
    monkeypatch.setattr(lax, "dot_general", counting)
    for groups in (4, 64):
        tiles, arrays = [], whole_numbers((8192, 1), (groups, 1, 1))
        sizes = jnp.int32(np.random.default_rng(0).multinomial(4096, [1 / groups] * groups))
        jax.block_until_ready(xlaops.ragged_dot(*arrays, sizes))
        assert 4096 <= sum(tiles) < 7168


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_on_accelerators_it_is_xlas_own_with_the_callers_settings(platform):
    def step(*arrays):
        with set_xla_metadata(ragged_dot_tiling="8,8,8"), jax.default_matmul_precision("highest"):
            return with_gradients(xlaops.ragged_dot, *arrays)

    arrays = *whole_numbers((8, 3), (2, 3, 4)), np.array([3, 4])
    text = jax.jit(step).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
    dots = [line for line in text.splitlines() if 'chlo.ragged_dot"' in line]
    assert len(dots) == 3 and "while" not in text
    assert all("HIGHEST" in line and "8,8,8" in line for line in dots)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [("int4", "int8"), ("uint2", "uint4"), ("int4", "uint8"), ("int8", "uint32")],
)
def test_on_accelerators_the_product_is_taken_in_the_dtype_asked_for(narrow, wide):
    run = jax.jit(functools.partial(xlaops.ragged_dot, preferred_element_type=wide))
    traced = run.trace(np.ones((4, 8), narrow), np.ones((2, 8, 3), narrow), np.array([2, 2]))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert re.findall(r'ragged_dot".*-> tensor<4x3x(\w+)>', text) == [wide.replace("int", "i")]
