import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlaops
from every_op import typical_call
from helpers import refused

POINTS = lax.ScatterDimensionNumbers((), (0,), (0,))
#: Each folds [1, 2] from 0 with a function of two scalars.
FOLDS = {
    "reduce": lambda f: xlaops.reduce([1, 2], 0, [0], f),
    "window": lambda f: xlaops.reduce_window([1, 2], 0, f, [2])[0],
    "scatter": lambda f: xlaops.scatter([0], [[0], [0]], [1, 2], f, POINTS)[0],
    "select": lambda f: xlaops.select_and_scatter([5], [2], [1], [[1, 1]], [1, 2], 0, lax.ge, f)[0],
}
every_fold = pytest.mark.parametrize("fold", FOLDS.values(), ids=FOLDS)


#: Each gives its argument, by a way that XLA cannot compile inside a function of scalars.
DETOURS = {
    "while": lambda x: jnp.gcd(x, 0),
    "scan": lambda x: lax.scan(lambda total, _: (total + x, None), -x, length=2)[0],
    "sort": lambda x: jnp.sort(jnp.stack([x + 1, x]))[0],
    "dot": lambda x: jnp.stack([x, x]) @ jnp.array([2, -1]),
    "special": lambda x: x + (lax.igamma(1.0, x + 0.5) > 2),
    "frexp": lambda x: jnp.ldexp(*jnp.frexp(x + 0.0)).astype(int),
}
every_detour = pytest.mark.parametrize("detour", DETOURS.values(), ids=DETOURS)


@every_fold
@every_detour
def test_a_fold_may_hold_any_op(fold, detour):
    assert jax.jit(lambda: fold(lambda a, b: detour(a) + b))() == 3


@every_detour
def test_a_comparator_may_hold_any_op(detour):
    def run(x):
        _, order = xlaops.variadic_sort([x, jnp.arange(5)], 0, lambda a, b, *_: detour(a) < b)
        kept = xlaops.select_and_scatter(
            x, [5], [1], [[0, 0]], [1], 0, lambda a, b: detour(a) >= b, jnp.add
        )
        return order, kept

    order, kept = jax.jit(run)(jnp.array([3, 7, 1, 3, 2]))
    assert (order.tolist(), kept.tolist()) == ([2, 4, 0, 3, 1], [0, 1, 0, 0, 0])


@every_fold
def test_a_function_is_traced_once_and_its_closure_is_never_stale(fold):
    calls, table = [], np.arange(8, dtype="int32")

    def looked_up(a, b):
        calls.append(1)
        return jnp.asarray(table)[a | b]

    assert (fold(looked_up), len(calls)) == (3, 1)
    table = table | 4
    assert (fold(looked_up), len(calls)) == (7, 2)


def test_branches_and_loop_bodies_are_traced_once_and_may_use_outer_values():
    calls = []

    def run(step):
        def add(x):
            calls.append(1)
            return x + step

        return xlaops.while_loop(xlaops.cond(True, [0], add, jnp.negative), lambda x: x < 10, add)

    assert (jax.jit(run)(4), len(calls)) == ((12,), 2)


@every_fold
def test_a_users_exception_passes_through_intact(fold):
    class Mine(TypeError):
        pass

    mine = Mine("mine")

    def failing(a, b):
        raise mine

    for attempt in (
        lambda: fold(failing),
        lambda: xlaops.infer("XlaReduce", **{**typical_call("XlaReduce"), "reducer": failing}),
    ):
        with pytest.raises(Mine) as caught:
            attempt()
        assert caught.value is mine


@every_fold
@pytest.mark.parametrize(
    ("function", "constraint"),
    [
        (lambda a: a, "function_arity"),
        (jnp.negative, "function_arity"),
        (lambda a, b: {"a": a}, "function_result"),
        ("add", "type"),
        (lambda a, b: (jax.debug.print("{}", a), a - b)[1], "function_pure"),
    ],
)
def test_functions_that_are_refused(fold, function, constraint):
    with refused(constraint):
        fold(function)


@every_fold
def test_a_function_of_scalars_cannot_use_a_traced_value_from_outside(fold):
    with refused("function_pure", "traced value"):
        jax.jit(lambda shift: fold(lambda a, b: a + b + shift))(1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda a, b: a + a, 0), (lambda a, b: (a + b, a)[1], 0), (lambda a, b: b + a, 3)],
)
def test_only_a_true_sum_is_taken_for_one(function, expected):
    assert FOLDS["scatter"](function) == expected
