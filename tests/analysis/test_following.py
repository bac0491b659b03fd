"""How far `check` sees, and what it says where it does not."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.sharding import PartitionSpec as P

import xlaops
from analysis import random_programs
from analysis.holders import WRAPPERS, kernel, local_copy, plus_position, remote_copy, upgraded
from analysis.marks import marked
from analysis.programs import X, grid, line, local, me, over_e, shift, swap, total, when

FLAG = jax.ShapeDtypeStruct((), bool)


def seen(program, *args):
    findings = xlaops.check(program, *(args or [X]))
    return [each.rule for each in findings], findings.not_followed


@pytest.mark.parametrize("name", WRAPPERS)
def test_it_sees_into_and_through_what_holds_a_program(name):
    wrap, flag = WRAPPERS[name]
    with upgraded(flag):
        divergent = wrap(lambda x: lax.cond(local(x), total, abs, x))
        assert seen(line(divergent)) == (["divergent_collective"], ())
        assert seen(when(lambda x: local(wrap(jnp.sin)(x)))) == (["divergent_collective"], ())
        assert seen(when(lambda x: local(wrap(lambda x: total(x))(x)))) == ([], ())


def test_it_sees_through_a_run_state():
    def leaving(f):
        return lambda x: local(pl.run_state(lambda ref: ref.set(f(ref[...])))(x))

    assert seen(when(leaving(total))) == ([], ())
    assert seen(when(leaving(jnp.sin))) == (["divergent_collective"], ())


def test_a_primitive_that_it_does_not_know_is_listed_and_looked_into():
    holder = Primitive("unheard_of")
    holder.def_abstract_eval(lambda x, **_: x)

    def held(f):
        return line(lambda x: holder.bind(x, jaxpr=jax.make_jaxpr(f)(x)))  # held

    assert seen(held(lambda x: lax.cond(local(x), total, abs, x))) == ([], (marked("held"),))
    rules, _ = seen(held(lambda x: lax.cond(me() == 0, total, abs, x)))
    assert rules == ["divergent_collective"]


def test_what_a_custom_partitioning_runs_on_each_device_is_listed():
    whole = custom_partitioning(lambda x: 2 * x)
    whole.def_partition(partition=pytest.fail, sharding_rule="i -> i")
    assert seen(lambda x: whole(x)) == ([], (marked("partitioned"),))  # partitioned
    assert seen(when(lambda x: local(whole(x)))) == (["divergent_collective"], ())


def test_a_kernel_that_keeps_to_itself_differs_where_its_inputs_do():
    copy = kernel(local_copy)
    assert seen(line(copy, P())) == (["unreplicated_output"], ())
    assert seen(line(lambda x: copy(total(x)), P())) == ([], ())
    assert seen(line(lambda x: total(copy(x)), P())) == ([], ())
    assert seen(line(lambda x: kernel(plus_position)(total(x)), P()))[0] == ["unreplicated_output"]


def test_a_kernel_that_talks_is_not_followed_along_its_axes():
    def talking(to):
        return lambda x: kernel(remote_copy(to))(x[None])[0]

    rules, lines = seen(grid(talking({"e": 0}), P("d")))
    assert not rules and len(lines) == 1
    assert seen(grid(talking({"e": 0}), P("e"))) == (["unreplicated_output"], ())
    assert seen(grid(lambda x: over_e(talking({"e": 0})(x)), P("d"))) == ([], ())
    assert seen(grid(talking((0, 1)), P("e"))) == ([], lines)
    assert seen(when(local, talking({"e": 0}), grid)) == ([], lines)


def test_only_what_a_verdict_depends_on_is_listed():
    def body(x):
        pure = jax.pure_callback(np.any, FLAG, x)  # pure
        impure = io_callback(np.any, FLAG, x)  # impure
        foreign = jax.ffi.ffi_call("flag", FLAG)(x)  # foreign
        agreed_on = lax.pmax(jax.pure_callback(np.all, FLAG, x), "i")
        harmless = lax.cond(jax.pure_callback(np.all, FLAG, -x), jnp.sin, abs, x)
        return lax.cond(pure & impure & agreed_on, total, abs, harmless), foreign

    findings = xlaops.check(line(body, (P("i"), P())), X)
    assert findings == () and findings.collectives == 2
    assert set(findings.not_followed) == {marked("pure"), marked("impure"), marked("foreign")}
    assert marked("pure") in repr(findings)
    assert vars(pickle.loads(pickle.dumps(findings))) == vars(findings)


def test_what_is_not_known_hides_no_error():
    assert seen(when(lambda x: local(x) & jax.pure_callback(np.any, FLAG, x))) == (
        ["divergent_collective"],
        (),
    )


def test_a_loop_whose_state_does_not_settle_is_listed(monkeypatch):
    def body(x):
        def step(flags, _):
            return (local(x), *flags[:-1]), lax.cond(flags[-1], total, abs, x)

        return lax.scan(step, (True,) * 9, length=20)[1][0]  # unsettled

    monkeypatch.setattr("xlaops._check.loops.MAX_ROUNDS", 4)
    assert seen(line(body)) == ([], (marked("unsettled"),))


def test_a_message_says_where_the_difference_comes_from():
    def body(x):
        mine = lax.psum_scatter(total(x), "i")  # scattered
        return lax.cond(mine > 0, total, abs, x)

    (finding,) = xlaops.check(line(body), X)
    assert f"it comes from the psum_scatter at {marked('scattered')}" in finding.message


@pytest.mark.parametrize("count", [4, 16], ids=["devices", "one device"])
def test_the_collectives_of_replicas_are_counted_once(count):
    run = xlaops.replicate(lambda x: xlaops.cross_replica_sum(xlaops.cross_replica_sum(x)), count)
    assert xlaops.check(run, X[:count]).collectives == 2


def test_a_fault_in_an_installed_package_is_reported_at_each_call():
    text = "def dropout(key, x): return x * jax.random.bernoulli(key, 0.9, x.shape)"
    exec(compile(text, "/site-packages/layers.py", "exec"), library := {"jax": jax})
    dropout, key = jax.jit(library["dropout"]), jax.random.key(0)

    def body(x):
        first = dropout(key, x)  # first
        accepted = dropout(key, x)  # xlaops: accept[shared_random_draw]
        return first, accepted, dropout(key, x)  # last

    findings = xlaops.check(line(body), X)
    assert [each.source for each in findings] == [marked("first"), marked("last")]
    assert findings[0].message.startswith("in /site-packages/layers.py:1, which this line calls: ")
    assert len(findings.accepted) == 1
    (finding,) = xlaops.check(line(functools.partial(dropout, key)), X)
    assert finding.source == "/site-packages/layers.py:1"


def test_an_output_that_lacks_its_sum_is_reported_once_with_its_product():
    @jax.checkpoint
    def body(x):
        term = x @ x  # product
        return jnp.sin(term)  # result

    (finding,) = xlaops.check(jax.value_and_grad(line(body, P())), X)
    assert finding.source == marked("result")
    assert f"a partial sum of the product at {marked('product')}" in finding.message


def test_a_comment_accepts_one_rule_on_its_line():
    def body(x):
        def accepted():
            return lax.psum(x, "i")  # xlaops: accept[unreplicated_output, divergent_collective]

        def other():
            return lax.pmax(x, "i")  # xlaops: accept[unreplicated_output]  # other

        return lax.cond(local(x), accepted, other)

    findings = xlaops.check(line(body), X)
    assert [each.source for each in findings] == [marked("other")]
    assert [each.message.split()[0] for each in findings.accepted] == ["psum"]


@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        jax.jit,
        lambda f: jax.grad(lambda x: f(x).sum()),
        lambda f: lambda x: lax.map(f, x[None]),
    ],
    ids=["plain", "jit", "grad", "scan"],
)
def test_what_was_found_survives_a_failure(around):
    def body(x):
        flag = local(x)

        @jax.checkpoint
        def layer(y):
            y = lax.cond(flag, total, abs, y)
            return y + jnp.ones(3)  # fails

        return jax.jit(layer)(swap(x))

    found, stop = xlaops.check(around(line(body)), X)
    assert (found.rule, found.severity) == ("divergent_collective", "error")
    assert (stop.rule, stop.severity, stop.source) == ("not_traced", "error", marked("fails"))
    assert "TypeError: add got incompatible shapes" in stop.message


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint])
def test_the_function_that_fails_has_its_arguments_followed(wrap):
    body = wrap(lambda x: lax.cond(local(x), total, abs, x) + jnp.ones(3))
    assert seen(line(body)) == (["divergent_collective", "not_traced"], ())


def test_a_refused_collective_comes_with_what_was_found_before_it():
    rules, _ = seen(line(lambda x: swap(lax.cond(local(x), total, abs, x)[:3])))
    assert rules == ["divergent_collective", "split_divisible"]


def test_a_failure_with_no_finding_is_raised():
    with pytest.raises(TypeError, match="incompatible shapes"):
        xlaops.check(line(lambda x: total(x) + jnp.ones(3)), X)


def test_it_keeps_no_tracer():
    with jax.checking_leaks():
        assert seen(lambda x: 2 * x) == ([], ())


def test_a_value_keeps_few_differences_however_many_permutations_it_meets(monkeypatch):
    from xlaops._check.facts import differences

    sizes, permuted = [], differences.permuted

    def counting(found, *others):
        sizes.append(len(found))
        return permuted(found, *others)

    def body(x):
        for distance in range(1, 60):
            x += shift(x, [(k, k + distance) for k in range(64 - distance)])
        return x

    monkeypatch.setattr(differences, "permuted", counting)
    mesh = jax.sharding.AbstractMesh((64,), ("i",), (jax.sharding.AxisType.Auto,))
    assert seen(jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P("i")), np.ones(64)) == (
        [],
        (),
    )
    assert len(sizes) == 59 and max(sizes) <= 2


def test_no_random_program_is_called_agreed_and_is_not():
    wrong, counts = random_programs.sweep(range(30))
    assert not wrong
    assert counts["agreed", True] > 5 and counts["differs", False] > 5


MASK = np.array([True, False, True, False])


@pytest.mark.parametrize(
    "mixed",
    [
        lambda x: jnp.where(MASK, total(x), x),
        lambda x: MASK * total(x) + ~MASK * x,
        lambda x: jnp.where(MASK[:, None], total(x), x)[:, 0],
    ],
    ids=["where", "product", "rows"],
)
def test_a_constant_mask_chooses_which_elements_differ(mixed):
    assert seen(when(lambda x: mixed(x)[2] > 0))[0] == []
    assert seen(when(lambda x: mixed(x)[1] > 0))[0] == ["divergent_collective"]
