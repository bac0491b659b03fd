"""Drawn arguments reach each branch, mask and clip, and what given ones do not reach is named."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from comparing.test_verdict import NOTHING, ROWS, UNSEEN, WRONG, compared, given, rules
from xlaops._compare.run.arguments import uneven_share

pytestmark = pytest.mark.usefixtures("quick_compiler")
X = np.random.default_rng(0).normal(size=(64, 8)).astype("float32")


def lengths(x, lengths, *, is_right):
    positions = jnp.arange(len(x)) + lax.axis_index("i") * (len(x) if is_right else len(x) + 1)
    return lax.psum(jnp.exp(x - 1e9 * (positions[:, None] >= lengths)).sum(0), "i")


def padding(x, labels, *, is_right):
    kept = labels != -100
    total, count = (x * kept).sum(), kept.sum()
    return (
        lax.psum(total, "i") / lax.psum(count, "i") if is_right else lax.pmean(total / count, "i")
    )


def rare_step(x, count, *, is_right):
    reduce = lax.pmean if is_right else lax.psum

    def step(x, _):
        is_due = (count > 0) & ((count + 1) % 100 == 0)
        return lax.cond(is_due, lambda: x - reduce(x.mean(), "i"), lambda: x / 2), None

    return lax.scan(step, x, length=2)[0]


def warm_up(x, count, *, is_right):
    return jnp.where(count < 2000, 2 * x, x - (lax.pmean if is_right else lax.psum)(x.mean(), "i"))


def owner(x, position, *, is_right):
    local = position - lax.axis_index("i") * len(x)
    row = local if is_right else position
    return lax.cond((local >= 0) & (local < len(x)), lambda: x.at[row].set(0), lambda: x)


def clip(x, _, *, is_right):
    if is_right:
        return jnp.clip(lax.psum(x.sum(0), "i"), -40, 40)
    return lax.psum(jnp.clip(x.sum(0), -40, 40), "i")


#: The program, its `out_specs`, the spec of its integers, and values of them that miss the fault.
HIDDEN = [
    (
        lengths,
        P(),
        P(),
        np.arange(8, dtype="int32") + 1,
        "on 3 of 4 shards, this comparison was never false",
    ),
    (padding, P(), P("i"), np.ones((64, 8), "int32"), "this comparison was never false"),
    (rare_step, P("i"), P(), np.int32(3), "the branch for true never ran"),
    (warm_up, P("i"), P(), np.int32(3), "this condition was never false"),
    (owner, P("i"), P(), np.int32(3), "on 3 of 4 shards, the branch for true never ran"),
    (clip, P(), P(), np.int32(3), "nothing reached the bound of this clip"),
]


@pytest.mark.parametrize(("program", "out", "spec", "integers", "says"), HIDDEN)
def test_a_hidden_fault_is_reached_or_named(program, out, spec, integers, says):
    right, wrong = (functools.partial(program, is_right=x) for x in (True, False))
    abstract = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (X, integers)]
    assert not given(right, out, (P("i"), spec), *abstract)
    assert rules(given(wrong, out, (P("i"), spec), *abstract)) == WRONG
    found = given(wrong, out, (P("i"), spec), X, integers)
    assert rules(found) == UNSEEN
    assert says in found[0].message


def test_guards_and_what_no_input_decides_are_not_named():
    def body(x, ids):
        x = jnp.where(lax.axis_index("i") < 99, x, 0)[:, ids % 8]
        norm = jnp.sqrt(lax.psum((x * x).sum(), "i"))
        x = jnp.where(norm > 1, x / norm, x) / jnp.maximum(jnp.abs(x), 1e-9)
        return jnp.where(x != x, 0, jax.nn.softmax(x))

    assert not given(body, P("i"), (P("i"), P()), X, np.arange(8))


def test_a_given_mask_of_ones_is_named():
    (finding,) = given(lambda x, mask: x * mask, P("i"), P("i"), X, np.ones(X.shape, bool))
    assert "no padding was compared" in finding.message


def test_sites_in_a_batched_loop_with_explicit_axes():
    def halved(row):
        return lax.while_loop(lambda x: x.max() > 0.5, lambda x: jnp.where(x > 0, x / 2, x), row)

    assert not compared(jax.vmap(halved), P("i"), ROWS, explicit=True)


def test_a_loop_that_never_ends_gets_an_answer(monkeypatch):
    def body(x, goal):
        return lax.while_loop(lambda k: k != goal(), lambda k: k + 2, 0) + x

    monkeypatch.setattr("xlaops._compare.comparison.PATIENCE_IF_DRAWN", 0)
    (finding,) = found = compared(functools.partial(body, goal=lambda: 1), P("i"), ROWS)
    assert rules(found) == NOTHING and "lax.while_loop" in finding.source.code
    found = compared(functools.partial(body, goal=lambda: lax.axis_size("i") + 1), P("i"), ROWS)
    assert rules(found) == WRONG and "though it ends on one device" in found[0].message


@pytest.mark.parametrize("shape", [(16,), (8, 32), (2, 1, 64)])
def test_two_shards_never_get_the_same_count_of_padding(shape):
    for seed in range(50):
        picked = uneven_share(np.random.default_rng(seed), shape, 0.25)
        assert abs(picked.sum() - picked.size / 4) <= 1
        for dimension in np.flatnonzero(np.array(shape) > 1):
            first, second = np.split(picked, 2, dimension)
            assert first.sum() < second.sum()
