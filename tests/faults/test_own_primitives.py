"""A program holds JAX's own primitives, and the workarounds reach only those of our ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet, pallas, sparse
from numpy.testing import assert_allclose, assert_array_equal

import xlaops
from forked import printed_by
from xlaops._jax.versions import HAS_FAULTY_YNN
from xlaops._jaxpr.walk import equations

LAYOUTS = "NCW", "OIW", "NCW"
OPS = {
    "dot_general": lambda x: xlaops.einsum(x, x, "ij,kj->ik"),
    "reduce_sum": lambda x: xlaops.reduce(x, 0.0, [1], jnp.add),
    "conv_general_dilated": lambda x: xlaops.conv(
        x[None], x[:2, :, None], [1], [[0, 0]], [1], [1], LAYOUTS
    ),
}
PLAIN = {"dot_general": lambda x: x @ x.T, "reduce_sum": lambda x: x.sum(1)}
#: On either side of the size from which YNNPACK is used.
sizes = pytest.mark.parametrize("size", [4, 96])
products_and_sums = pytest.mark.parametrize("name", PLAIN)


def matrix(size):
    return jnp.arange(size * size, dtype=np.float32).reshape(size, size) % 5


@sizes
@pytest.mark.parametrize("name", OPS)
def test_a_program_and_its_gradient_hold_no_primitive_of_ours(name, size):
    gradient = jax.grad(lambda x: (jax.vmap(OPS[name])(x[None]) ** 2).sum())
    names = {each.primitive.name for each in equations(jax.make_jaxpr(gradient)(matrix(size)))}
    assert name in names
    assert not [each for each in names if each.startswith("xlaops")]


@sizes
@products_and_sums
def test_checkify_finds_a_nan(name, size):
    x = matrix(size).at[0, :2].set(jnp.array([np.inf, -np.inf]))
    error, _ = checkify.checkify(OPS[name], checkify.nan_checks)(x)
    assert name in error.get()


@sizes
@pytest.mark.parametrize("name", ["dot_general", "conv_general_dilated"])
def test_a_policy_that_saves_dots_saves_ours(name, size):
    def count(policy):
        loss = jax.checkpoint(lambda x: jnp.sin(OPS[name](x)).sum(), policy=policy)
        program = jax.make_jaxpr(jax.grad(loss))(matrix(size))
        return sum(each.primitive.name == name for each in equations(program))

    assert count(jax.checkpoint_policies.dots_saveable) == count(None) - 1


def in_a_kernel(fn):
    def body(x, out):
        out[...] = fn(x[...])

    return lambda x: pallas.pallas_call(body, jax.eval_shape(fn, x), interpret=True)(x)


def by_jet(fn):
    return lambda x: jet.jet(fn, [x], [[x, x]])[1][1]


def on_sparse(fn):
    return lambda x: sparse.todense(sparse.sparsify(fn)(sparse.BCOO.fromdense(x)))


@products_and_sums
@pytest.mark.parametrize(("transform", "size"), [(in_a_kernel, 96), (by_jet, 96), (on_sparse, 4)])
def test_other_transforms_know_our_ops(transform, name, size):
    assert_allclose(transform(OPS[name])(matrix(size)), transform(PLAIN[name])(matrix(size)))


def smallest(x):
    return xlaops.reduce(x, np.inf, [1], jnp.minimum)


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        jax.checkpoint,
        in_a_kernel,
        lambda fn: lambda x: jax.jvp(fn, [x], [x])[0],
        lambda fn: lambda x: checkify.checkify(fn)(x)[1],
        lambda fn: lambda x: jax.vmap(lambda row: fn(row[None])[0])(x),
    ],
)
def test_a_workaround_applies_under_a_transform(transform):
    x = matrix(96).at[0, 2].set(np.nan)
    assert_array_equal(transform(smallest)(x), np.min(np.asarray(x), 1))


def lowered(fn, x, platform="cpu"):
    return jax.jit(fn).trace(x).lower(lowering_platforms=(platform,)).as_text()


def test_a_workaround_applies_only_where_its_fault_can_be():
    assert ("select" in lowered(smallest, matrix(96))) == HAS_FAULTY_YNN
    assert "select" not in lowered(smallest, matrix(4))
    assert "select" not in lowered(smallest, matrix(96), "tpu")


def test_the_same_op_in_plain_jax_is_left_alone():
    def both(x):
        return smallest(x), lax.reduce_min(x, (1,))

    assert lowered(both, matrix(96)).count("stablehlo.select") == HAS_FAULTY_YNN


@products_and_sums
def test_the_mark_does_not_reach_xla(name):
    assert "xlaops =" not in lowered(OPS[name], matrix(96))


def test_a_jax_without_its_private_tables_still_runs_ops_and_says_what_is_lost():
    source = """
        import warnings, jax, numpy as np
        del jax.interpreters.mlir._lowerings, jax.interpreters.mlir._platform_specific_lowerings
        import xlaops
        with warnings.catch_warnings(action="error"):
            print(xlaops.pad([1], 0, [1], [0]))
        with warnings.catch_warnings(record=True) as caught:
            total = jax.jit(lambda x: xlaops.reduce(x, 0, [0], jax.numpy.add))
            print(total(np.arange(4)), "xlaops =" in total.lower(np.arange(4)).as_text())
        print(*{str(warning.message) for warning in caught})
    """
    padded, total, warning = printed_by(source).splitlines()
    assert (padded, total) == ("[0 1]", "6 False")
    assert "'_lowerings'" in warning and "without the workarounds" in warning
