"""Gradients that were missing or wrong, and loops under transforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import xlaops
from forked import printed_by
from helpers import every_way_to_replicate, refused

POINTS = lax.ScatterDimensionNumbers((), (0,), (0,))
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0].astype(np.float32)


@pytest.mark.parametrize("combiner", [jnp.multiply, jnp.subtract, lambda a, b: a * a + b])
def test_a_scatter_has_a_gradient_for_any_combiner(combiner):
    def total(operand, updates):
        return xlaops.scatter(operand, [[0], [0], [0], [2], [9]], updates, combiner, POINTS).sum()

    def in_python(operand, updates):
        for target, update in zip([0, 0, 0, 2], updates, strict=False):
            operand = operand.at[target].set(combiner(operand[target], update))
        return operand.sum()

    arrays = jnp.array([2.0, 3, 4]), jnp.array([3.0, 0, 5, 7, 8])
    jax.tree.map(
        assert_allclose, *(jax.jit(jax.grad(f, (0, 1)))(*arrays) for f in (total, in_python))
    )


@pytest.mark.parametrize("reducer", [jnp.add, jnp.minimum, lambda a, b: a + b * b])
def test_a_window_of_no_dimensions(reducer):
    run = jax.value_and_grad(lambda x: xlaops.reduce_window(x, 4.0, reducer, []))
    assert run(3.0) == jax.value_and_grad(lambda x: reducer(4.0, x))(3.0)


def rebuilt(a):
    s, u, v = xlaops.svd(a)
    return (u[:, : len(s)] * s @ v[:, : len(s)].T * np.arange(a.size).reshape(a.shape)).sum()


@jax.jit
def derivatives_of_rebuilt(a):
    return jax.grad(rebuilt)(a), jax.jvp(rebuilt, [a], [jnp.ones_like(a)])[1]


@pytest.mark.parametrize(
    "a", [np.eye(2), TURN, TURN * [1, 4, 4], np.outer([1, 2, 3], [1, 1]), np.zeros((2, 3))]
)
def test_singular_vectors_that_are_not_unique_have_no_gradient(a):
    gradient, tangent = derivatives_of_rebuilt(np.float32(a))
    assert np.isnan(gradient).any() and np.isnan(tangent)


@pytest.mark.parametrize("turn", [TURN, np.eye(3)], ids=["near", "exact"])
def test_a_tie_spoils_only_the_vectors_that_are_tied(turn):
    a = jnp.float32(turn * [5, 1, 1] @ turn.T)
    for vectors, column in (
        (lambda a: xlaops.svd(a)[1], 0),
        (lambda a: xlaops.self_adjoint_eig(a)[1], 2),
    ):
        gradients = jax.jit(jax.jacrev(lambda a, vectors=vectors: vectors(a)[0]))(a)
        assert np.isnan(gradients).any((1, 2)).tolist() == [k != column for k in range(3)]


@pytest.mark.parametrize(
    ("vector", "shape", "slope"),
    [
        (lambda a: xlaops.self_adjoint_eig(a)[1][:, 2], (3, 3), 1 / 4),
        (lambda a: xlaops.svd(a)[1][:, 0], (3, 3), 1 / 24),
        (lambda a: xlaops.svd(a)[1][:, 0], (5, 3), 1 / 24),
        (lambda a: xlaops.svd(a)[2][:, 0], (3, 5), 5 / 24),
    ],
)
def test_a_unique_vector_has_its_derivative_beside_an_exact_tie(vector, shape, slope):
    def turned(t):
        v = vector((jnp.eye(*shape).at[2, 2].set(5)).at[2, 0].set(t))
        return v[0] * jnp.sign(v[2])

    both_modes = jax.jit(lambda t: (jax.grad(turned)(t), jax.jacfwd(turned)(t)))
    assert_allclose(both_modes(0.0), slope, rtol=1e-5)


def by_replica(kind):
    scaled = kind(lambda x: x)
    if kind is jax.custom_vjp:
        scaled.defvjp(
            lambda x: (x, xlaops.replica_id()), lambda k, g: (g * (k + xlaops.replica_id()),)
        )
    else:
        scaled.defjvp(lambda xs, ts: (xs[0], ts[0] * 2 * xlaops.replica_id()))
    return scaled


@pytest.mark.parametrize("count", [3, 11])
@pytest.mark.parametrize("kind", [jax.custom_vjp, jax.custom_jvp])
def test_a_custom_rule_finds_its_replicas(kind, count):
    run = xlaops.replicate(jax.jit(by_replica(kind)), count, axis_name="model")
    assert_array_equal(jax.grad(lambda x: run(x).sum())(jnp.ones(count)), 2 * np.arange(count))


def test_a_custom_rule_finds_the_innermost_replicas():
    summed = jax.custom_vjp(lambda x: x)
    summed.defvjp(lambda x: (x, None), lambda _, g: (xlaops.all_gather(g[None]).sum(),))
    run = xlaops.replicate(xlaops.replicate(summed, 5), 2)
    assert_array_equal(jax.grad(lambda x: run(x).sum())(jnp.ones((2, 5))), 5)


def test_a_loop_whose_result_is_not_wanted_does_not_run():
    """In a process of its own, since the fault is a hang. Each loop is endless for replica 0."""
    source = """
        import jax, numpy as np, xlaops
        from jax import lax

        def ours(x):
            return xlaops.while_loop([x], lambda x: x < 9, lambda x: x + xlaops.replica_id())[0]

        def nested(x):
            plain = jax.jit(lambda y: lax.while_loop(lambda y: y < 9, lambda y: y + x, y))
            twice = lambda: lax.fori_loop(0, 2, lambda _, y: plain(y), x)
            return lax.cond(x < 99, twice, lambda: x)

        def run(x):
            ends = [xlaops.cond(x > 0, [x], loop, lambda x: x)[0] for loop in (ours, nested)]
            return *ends, xlaops.while_loop([x], lambda x: (0 < x) & (x < 9), ours)[0]

        print(np.array(xlaops.replicate(run, 3)(np.arange(3, dtype="int32"))).tolist())
    """
    assert printed_by(source) == str([[0, 9, 10]] * 3)


def powers(x, limit):
    return xlaops.while_loop([1.0], lambda y: y < 10, lambda y: y * x, max_iterations=limit)[0]


@pytest.mark.parametrize(("limit", "trips"), [(0, 0), (2, 2), (3, 3), (50, 3)])
def test_a_bounded_loop_stops_and_has_a_gradient(limit, trips):
    assert powers(3.0, limit) == 3**trips
    assert jax.jit(jax.grad(powers), static_argnums=1)(3.0, limit) == trips * 3.0 ** (trips - 1)


@every_way_to_replicate
def test_each_replica_makes_its_own_trips(replicate):
    gradient = replicate(jax.grad(lambda x: powers(x, 6)), 3)
    assert_array_equal(gradient(np.float32([1, 2, 20])), [6, 32, 1])


def test_a_generous_bound_costs_nothing_without_a_gradient():
    assert powers(3.0, 2**31 - 1) == 27
    with refused("max_iterations_in_range", "got -1"):
        powers(3.0, -1)


def test_the_nuclear_norm_keeps_a_subgradient_at_low_rank():
    assert np.isfinite(jax.jit(jax.grad(lambda a: xlaops.svd(a)[0].sum()))(jnp.ones((4, 3)))).all()


def test_any_reducer_under_vmap():
    run = jax.vmap(jax.value_and_grad(lambda x: xlaops.reduce(x, 0.0, [0], jnp.hypot)))
    assert_allclose(run(jnp.array([[3.0, 4.0]]))[1], [[0.6, 0.8]], rtol=1e-6)
    assert jax.vmap(lambda x: xlaops.reduce(x, 0, [0], jnp.bitwise_xor))(jnp.array([[1, 2]])) == 3


def test_a_variadic_reduction_of_which_one_input_is_batched():
    def sums(x, y):
        return xlaops.variadic_reduce([x, y], [0, 0], [0], lambda a, b, c, d: (a + c, b + d))

    batched = jax.jit(lambda x, y: jax.vmap(sums, (0, None))(x, y)[1][1])
    assert_array_equal(jax.grad(batched, 1)(jnp.ones((2, 3)), jnp.ones(3)), 1)
