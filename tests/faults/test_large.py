"""Past the sizes at which XLA changes kernels, and where a cost could grow out of proportion."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import references
import xlaops
from helpers import scratch_bytes
from xlaops._jaxpr.walk import equations

VAST = 2**31 - 1


def counting(*shape):
    return (np.arange(np.prod(shape)) % 11).reshape(shape).astype(np.float32)


@pytest.mark.parametrize(("reducer", "init"), [(jnp.add, 0), (jnp.maximum, -np.inf)])
def test_a_large_window_keeps_its_base_dilation(reducer, init):
    x, window = counting(70, 128), ([1, 4], [1, 4], [[0, 0]] * 2, [2, 1])
    expected = getattr(np, reducer.__name__).reduce(references.windows(x, init, *window), -1)
    assert_array_equal(xlaops.reduce_window(x, init, reducer, [1, 4], [1, 4], [2, 1]), expected)


@pytest.mark.parametrize(("reducer", "init"), [(jnp.minimum, np.inf), (jnp.maximum, -np.inf)])
def test_a_large_extreme_keeps_nan(reducer, init):
    x = counting(3, 3000)
    x[1, 5] = np.nan
    assert_array_equal(np.isnan(xlaops.reduce(x, init, [1], reducer)), [False, True, False])
    assert np.isnan(xlaops.reduce_window(x, init, reducer, [1, 100], [1, 100])).sum() == 1
    rows = jax.vmap(lambda row: xlaops.reduce(row, init, [0], reducer))(x.T)
    assert np.isnan(rows).nonzero()[0].tolist() == [5]


def test_a_sum_of_a_product_of_rank_eight():
    small, large = counting(5, 3, 4, 1, 1, 1, 1, 1), counting(5, 3, 4, 6, 6, 6, 6, 6)
    run = jax.jit(lambda a, b: jnp.sqrt(xlaops.reduce(a * b, 0.0, [2], jnp.add)))
    assert_allclose(run(small, large), np.sqrt((small * large).sum(2)), rtol=1e-6)


@pytest.mark.parametrize(
    ("dot", "add"),
    [
        (jnp.dot, lambda x: xlaops.reduce(x, 0.0, [0], jnp.add)),
        (lambda a, b: xlaops.dot_general(a, b, (([1], [0]), ([], []))), jnp.sum),
        (lambda a, b: xlaops.einsum(a, b, "ij,j->i"), jnp.sum),
    ],
)
def test_a_sum_after_a_dot_if_either_is_ours(dot, add):
    x, turn = counting(36_000, 3), np.tri(3, dtype=np.float32)
    got = jax.jit(jax.vmap(lambda row: add(dot(turn, row) ** 2)))(x)
    assert_array_equal(got, ((x @ turn.T) ** 2).sum(1))


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_other_platforms_get_the_plain_program(platform):
    def ours(x):
        return xlaops.reduce(xlaops.dot_general(x, x, (([1], [0]), ([], []))), 0.0, [0], jnp.add)

    text = jax.jit(ours).trace(counting(99, 99)).lower(lowering_platforms=(platform,)).as_text()
    assert "applies stablehlo.add" in text and "select" not in text


def test_a_dot_is_still_one_to_the_policies_of_checkpoint():
    def loss(x):
        return jnp.sin(xlaops.dot_general(x, x, (([1], [0]), ([], [])))).sum()

    saving = jax.checkpoint(loss, policy=jax.checkpoint_policies.dots_saveable)
    names = [
        each.primitive.name for each in equations(jax.make_jaxpr(jax.grad(saving))(jnp.eye(2)))
    ]
    assert names.count("dot_general") == 3


def test_a_windows_gradient_is_not_unrolled():
    def length(n):
        def pooled(x):
            return xlaops.reduce_window(x, 1.0, jnp.multiply, [n, n], window_dilations=[2, 2]).sum()

        return len(list(equations(jax.make_jaxpr(jax.grad(pooled))(counting(70, 70)))))

    assert length(32) < 5 * length(4)


@pytest.mark.parametrize(("reducer", "init"), [(jnp.add, 0), (jnp.maximum, -np.inf)])
def test_a_dilated_window_is_not_laid_out(reducer, init):
    def pooled(x):
        return xlaops.reduce_window(x, init, reducer, [2], [VAST], [VAST], padding=[[-1, 0]])

    x = np.float32([1, 2, 3, 4])
    gradient = jax.grad(lambda x: xlaops.reduce_window(x, init, reducer, [1], [VAST], [VAST]).sum())
    assert max(scratch_bytes(pooled, x), scratch_bytes(gradient, x)) < 10_000
    assert_array_equal(pooled(x), [init] * 3)
    assert_array_equal(gradient(x), 1)


def test_a_dilated_and_trimmed_convolution_is_not_laid_out():
    def convolved(x):
        window = [2**28], [[0, -1]], [2**28], [1], ("NCW", "OIW", "NCW")
        return xlaops.conv(x, jnp.ones((1, 1, 1)), *window)

    x = np.float32([[[1, 2, 3, 4]]])
    assert scratch_bytes(convolved, x) < 10_000
    assert_array_equal(convolved(x), x[..., :3])


@pytest.mark.parametrize("size", [2**41, 2**54])
def test_results_that_are_too_large_only_together(size):
    run = xlaops.replicate(lambda x: xlaops.pad(x, 0.0, [size], [0]), 512)
    with pytest.raises(MemoryError, match="too large"):
        run(np.ones((512, 1), np.float32))


def test_a_batch_that_overflows():
    with pytest.raises(MemoryError, match="too large"):
        jax.vmap(lambda x: xlaops.pad(x, 0.0, [2**53], [0]))(np.ones((1024, 1), np.float32))


def test_a_long_list_takes_little_more_than_its_array():
    rows = [[0.5] * 500] * 400
    xlaops.reduce(np.float32(rows), 0.0, [0, 1], lax.add)
    tracemalloc.start()
    total = xlaops.reduce(rows, 0.0, [0, 1], lax.add)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 100_000 and peak < 16 * 200_000
