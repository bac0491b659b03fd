"""Gradients against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.test_util import check_grads

import xlaops

pytestmark = pytest.mark.usefixtures("x64")

ROWS = np.array([[3], [0], [3], [9]])
GATHER = lax.GatherDimensionNumbers((1,), (0,), (0,))
SCATTER = lax.ScatterDimensionNumbers((1,), (0,), (0,))


def pool(reducer, init, **options):
    return lambda x: xlaops.reduce_window(x, init, reducer, [2, 3], [1, 2], **options)


def larger(a, b):
    return jnp.where(a > b, a, b)


def vectors_up_to_sign(a):
    s, u, v = xlaops.svd(a)
    k = s.shape[-1]
    return (
        s,
        u[..., :k] ** 2,
        v[..., :k] ** 2,
        u[..., k:] @ u[..., k:].mT,
        v[..., k:] @ v[..., k:].mT,
    )


CASES = {
    "max-pool": (pool(jnp.maximum, -np.inf, padding=[[1, 0], [1, -1]]), (4, 7)),
    "max-pool from a traced init": (
        lambda x, init: pool(lambda a, b: lax.max(b, a), init)(x),
        (4, 7),
        (),
    ),
    "dilated min-pool": (
        pool(jnp.minimum, np.inf, window_dilations=[2, 1], base_dilations=[1, 2]),
        (4, 7),
    ),
    "sum-pool": (pool(jnp.add, 0, window_dilations=[2, 1], base_dilations=[1, 2]), (4, 7)),
    "product-pool": (pool(jnp.multiply, 1, padding=[[1, 1], [0, 0]]), (4, 7)),
    "any pool": (pool(larger, -9), (4, 7)),
    "sum": (lambda x, init: xlaops.reduce(x, init, [1], lambda a, b: a + b), (3, 4), ()),
    "product": (lambda x: xlaops.reduce(x, 1, [0], jnp.multiply), (3, 4)),
    "any reduction": (lambda x, init: xlaops.reduce(x, init, [2, 0], larger), (3, 9, 1), ()),
    "argmax": (
        lambda x: xlaops.variadic_reduce(
            [x, jnp.arange(5)],
            [-np.inf, 0],
            [0],
            lambda a, i, b, j: (larger(a, b), jnp.where(a > b, i, j)),
        )[0],
        (5,),
    ),
    "scatter-add": (
        lambda x, u: xlaops.scatter(x, ROWS, u, lambda a, b: a + b, SCATTER),
        (5, 2),
        (4, 2),
    ),
    "scatter-max": (lambda x, u: xlaops.scatter(x, ROWS, u, jnp.maximum, SCATTER), (5, 2), (4, 2)),
    "overwrite": (
        lambda x, u: xlaops.scatter(x, ROWS[1:], u, lambda a, b: b, SCATTER),
        (5, 2),
        (3, 2),
    ),
    "gather": (lambda x: xlaops.gather(x, ROWS, GATHER, [1, 2]), (5, 2)),
    "sort": (xlaops.sort, (2, 5)),
    "key-value sort": (xlaops.key_value_sort, (2, 5), (2, 5)),
    "any sort": (
        lambda x, y: xlaops.variadic_sort([x, y, np.ones((4, 2), int)], 0, lambda a, b, *_: a > b)[
            :2
        ],
        (4, 2),
        (4, 2),
    ),
    "dot": (lambda a, b: xlaops.dot_general(a, b, (([2], [1]), ([0], [2]))), (2, 3, 4), (5, 4, 2)),
    "conv": (
        lambda x, w: xlaops.conv(x, w, [2], [[2, -1]], [2], [1], ("NWC", "WIO", "NWC"), 2),
        (2, 5, 4),
        (3, 2, 6),
    ),
    "pad": (lambda x, value: xlaops.pad(x, value, [1, -1], [-1, 2], [1, 0]), (3, 3), ()),
    "slice": (lambda x: xlaops.dynamic_slice(x, [9, -1], [2, 2]), (4, 3)),
    "update": (lambda x, u: xlaops.dynamic_update_slice(x, u, [9, -1]), (4, 3), (2, 2)),
    "eig": (lambda a: [x**2 for x in xlaops.self_adjoint_eig(a, lower=False)], (2, 3, 3)),
    "square svd": (vectors_up_to_sign, (2, 3, 3)),
    "tall svd": (vectors_up_to_sign, (5, 3)),
    "wide svd": (vectors_up_to_sign, (2, 4)),
    "cond": (lambda x: xlaops.cond(x[0] > 0, [x], jnp.sin, jnp.cos), (3,)),
}


@pytest.mark.parametrize("name", CASES)
def test_reverse_mode(name):
    function, *shapes = CASES[name]
    random = np.random.default_rng(0)
    arrays = tuple(jnp.asarray(random.normal(size=shape)) for shape in shapes)
    check_grads(jax.jit(function), arrays, order=1, modes=["rev"], eps=1e-6)


def test_singular_values_have_a_gradient_at_a_matrix_of_low_rank():
    gradient = jax.grad(lambda a: xlaops.svd(a)[0][0])(jnp.ones((4, 3)))
    np.testing.assert_allclose(gradient, 12**-0.5)
