"""A JAX that we have not tested, or a library's primitive, never gets a clean result unseen."""

import jax
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive, primitives
from jax.interpreters import mlir

import xlaops
from analysis.programs import X, line, local, total, when
from xlaops._check import known_answers
from xlaops._check.program import findings_of
from xlaops._check.transfer import local as local_transfer
from xlaops._jax import self_test
from xlaops._jaxpr import walk

HANGS = line(lambda x: lax.cond(local(x), total, abs, x))


def renamed(closed, primitive, old, **changes):
    def rename(equation):
        if equation.primitive is not primitive:
            return equation
        parameters = {"new" if name == old else name: x for name, x in equation.params.items()}
        return equation.replace(params=parameters, **changes)

    return walk.rewritten(closed, rename)


@pytest.mark.parametrize("changes", [{}, {"effects": frozenset()}], ids=["effects", "no effects"])
def test_a_psum_whose_parameter_is_renamed_is_not_followed(changes):
    closed = jax.make_jaxpr(HANGS)(X)
    assert [each.rule for each in findings_of(closed)] == ["divergent_collective"]
    assert findings_of(renamed(closed, primitives.psum_p, "axes", **changes)).not_followed


def test_a_cond_whose_parameter_is_renamed_is_not_followed():
    closed = renamed(jax.make_jaxpr(HANGS)(X), primitives.cond_p, "branches")
    assert findings_of(closed).not_followed


def test_a_bug_of_ours_is_raised(monkeypatch):
    monkeypatch.setattr(local_transfer, "after", lambda *_: {}["ours"])
    with pytest.raises(KeyError, match="ours"):
        xlaops.check(HANGS, X)


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(self_test, "TESTED", ((0, 1),))
    self_test._require_once.cache_clear()


def test_an_untested_jax_that_gives_the_known_answers_is_used(untested):
    assert [each.rule for each in xlaops.check(HANGS, X)] == ["divergent_collective"]


def test_an_untested_jax_that_hides_the_groups_is_refused(untested, monkeypatch):
    def with_other_names(closed):
        return findings_of(renamed(closed, primitives.psum_p, "axis_index_groups"))

    monkeypatch.setattr(known_answers, "findings_of", with_other_names)
    with pytest.raises(RuntimeError, match=r"cannot be trusted .* self-test of groups gave"):
        xlaops.check(HANGS, X)


def library_op(function):
    primitive = Primitive("library_op")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive.bind


def test_a_librarys_primitive_is_followed_if_its_lowering_is_local():
    findings = xlaops.check(when(lambda x: local(library_op(lax.sin)(x))), X)
    assert ([each.rule for each in findings], findings.not_followed) == (
        ["divergent_collective"],
        (),
    )


def test_a_librarys_primitive_that_may_communicate_is_not_followed():
    partitioned = custom_partitioning(lambda x: 2 * x)
    partitioned.def_partition(partition=pytest.fail, sharding_rule="i -> i")
    assert xlaops.check(library_op(partitioned), np.ones(4, "float32")).not_followed
    assert xlaops.check(line(library_op(total)), X).not_followed
