import doctest
import importlib
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops
from analysis import programs
from analysis.marks import marked
from analysis.programs import X, line, local, shift, total, when
from helpers import ROOT, refused
from xlaops import TensorSpec, tpu
from xlaops._check import walk
from xlaops._check.rules import RULES
from xlaops._program.tracing import DivergenceWarning

KINDS = {
    ("divergent_collective", "error"): programs.DIVERGENT,
    ("divergent_collective", "warning"): programs.MAYBE_DIVERGENT,
    ("unreplicated_output", "warning"): programs.UNREPLICATED,
    ("gradient_summed_twice", "warning"): programs.SUMMED_TWICE,
    ("type", "warning"): {"psum": line(lambda x: total(x, groups=[[0], [1, 2, 3]]))},
    **{(rule, "error"): dict(enumerate(each)) for rule, each in programs.BROKEN.items()},
}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        pytest.param(program, kind, id=f"{kind[0]}-{name}")
        for kind, each in KINDS.items()
        for name, program in each.items()
    ],
)
def test_a_wrong_program(program, expected):
    findings = xlaops.check(program, X)
    assert {(each.rule, each.severity) for each in findings} == {expected}, findings
    assert all("programs.py:" in each.source and "Fix: " in each.message for each in findings)


@pytest.mark.parametrize("name", programs.CLEAN)
def test_a_right_program(name):
    findings = xlaops.check(programs.CLEAN[name], X)
    assert findings == ()
    assert bool(findings.not_followed) == (name in programs.NOT_FOLLOWED), findings.not_followed


def test_a_finding_has_the_line_of_the_collective_and_names_that_of_the_cond():
    def body(x):
        def exchange():
            return lax.psum(x, "i")  # psum

        chosen = lax.cond(lax.axis_index("i") < 3, exchange, lambda: x)  # cond
        return chosen, x.sum()  # output

    error, warning = xlaops.check(jax.jit(line(body, (P("i"), P()))), X)
    assert error.source == marked("psum")
    assert f"cond at {marked('cond')}" in error.message and "members 0 and 3" in error.message
    assert str(warning).startswith(f"{marked('output')}: warning: an output float32[] is declared")


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_abstract_meshes_and_arguments(axis_type):
    def body(x, n):
        groups = np.arange(4096).reshape(-1, 64).tolist()
        return lax.cond(x[0, 0] > n, lambda x: total(x, ("i", "j"), groups), abs, x)

    mesh = AbstractMesh((64, 64), ("i", "j"), (axis_type,) * 2)
    for spec, count in (P("i"), 0), (P("i", "j"), 1):
        run = jax.shard_map(body, mesh=mesh, in_specs=(spec, P()), out_specs=spec, check_vma=False)
        huge = TensorSpec((1 << 20, 1 << 20), "float32")
        assert len(xlaops.check(jax.jit(run), huge, jax.ShapeDtypeStruct((), "int32"))) == count


def test_it_runs_nothing_and_passes_other_leaves_as_they_are():
    def program(x, *, options):
        assert options == {"mode": "train", "depth": 2, "dtype": np.float32}
        jax.debug.callback(pytest.fail, "ran")
        return when(local)(x), "no array"

    (finding,) = xlaops.check(
        program, X, options={"mode": "train", "depth": 2, "dtype": np.float32}
    )
    assert finding.rule == "divergent_collective"


def test_a_step_counter_that_pmap_was_given_copies_of_is_agreed():
    step = jax.pmap(lambda n, x: lax.cond(n % 8 == 0, total, abs, x), "i")
    assert xlaops.check(step, np.full(4, 7), X[:4]) == ()
    assert len(xlaops.check(step, np.arange(4), X[:4])) == 1


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_the_examples_in_a_rules_docstring(rule):
    page, names = (ROOT / "docs/checking.md").read_text(), {}
    for source in re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S):
        exec(source, names)
    examples = rule.__doc__.replace("```", "\n")
    test = doctest.DocTestParser().get_doctest(examples, names, rule.__name__, None, 0)
    outcome = doctest.DocTestRunner().run(test)
    assert outcome.attempted and not outcome.failed


def test_bad_calls():
    with refused("type", "fn must be a function, got int"):
        xlaops.check(3)
    with refused("shape", "known shape"):
        xlaops.check(abs, TensorSpec((None,), "float32"))
    setting = jax.config.jax_traceback_filtering
    with pytest.raises(NameError, match="unbound axis name"):
        xlaops.check(total, X)
    assert jax.config.jax_traceback_filtering == setting


def test_an_equation_that_cannot_be_read_hides_no_other():
    def body(x):
        for name in "scan", "while", "cond", "shard_map", "psum", "all_to_all":
            primitive = jax.extend.core.Primitive(name)
            primitive.def_abstract_eval(lambda x, **_: x)
            primitive.bind(x, axis_name="i")  # unreadable
        return lax.cond(local(x), total, abs, x)

    findings = xlaops.check(line(body), X)
    assert [each.rule for each in findings] == ["divergent_collective"]
    assert findings.not_followed == (marked("unreadable"),)


def walked_equations(monkeypatch, body):
    made = []

    class Counted(walk.Step):
        def __init__(self, *arguments):
            made.append(None)
            super().__init__(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(walk, "Step", Counted)
        xlaops.check(line(body), X)
    return len(made)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: jax.jit(lambda x: inner(inner(x))),
        lambda inner: lambda x: lax.fori_loop(0, 9, lambda _, x: inner(x), x),
        lambda inner: lambda x: lax.while_loop(programs.agreed, inner, x),
        lambda inner: lambda x: lax.map(inner, x[None])[0],
    ],
    ids=["calls", "scans", "loops", "maps"],
)
def test_the_work_grows_in_step_with_the_depth(monkeypatch, wrap):
    def nest(depth):
        return wrap(nest(depth - 1)) if depth else lambda x: x + shift(x)

    assert walked_equations(monkeypatch, nest(20)) < 2.5 * walked_equations(monkeypatch, nest(10))


@pytest.mark.parametrize(
    "name", sorted(p.stem for p in ROOT.glob("examples/*.py") if "replicate(" in p.read_text())
)
def test_our_examples_have_no_findings(name, monkeypatch):
    class Checked(Exception):
        pass

    def checking(*arguments, **options):
        def call(*arrays):
            assert xlaops.check(replicate(*arguments, **options), *arrays) == ()
            raise Checked

        return call

    replicate, example = xlaops.replicate, importlib.import_module(f"examples.{name}")
    monkeypatch.setattr(xlaops, "replicate", checking)
    with pytest.raises(Checked):
        jax.eval_shape(example.main)


@pytest.mark.parametrize("count", [4, 16], ids=["devices", "one device"])
def test_replicate_warns_once_and_traces_once(count):
    traces = []

    def body(x, limit):
        traces.append(x)
        x = lax.cond(limit > 0, xlaops.cross_replica_sum, abs, x[0]) + x[1]
        return lax.cond(x > limit, lambda x: xlaops.cross_replica_sum(x), abs, x)  # warned

    run, x = xlaops.replicate(body, count, in_axes=(0, None)), jnp.ones((count, 2))
    with pytest.warns(DivergenceWarning, match="sum over 'replica' is under the cond") as caught:
        assert run(x, 1.0).tolist() == [count * (count + 1)] * count
    assert [f"{each.filename}:{each.lineno}" for each in caught] == [marked("warned")]
    with warnings.catch_warnings(action="error"):
        run(x, 1.0)
    assert len(traces) == 1


def test_tpu_compile_stops_at_an_error_before_the_compiler(monkeypatch):
    def body(x):
        return lax.cond(x > 0, lambda x: xlaops.cross_replica_sum(x), abs, x)  # stopped

    # CPU devices stand in for the slice, which needs libtpu.
    monkeypatch.setattr(tpu, "_devices", lambda topology: jax.devices()[:4])
    monkeypatch.setattr(jax.stages.Traced, "lower", pytest.fail)
    with refused("divergent_collective", f"{marked('stopped')}: error: psum over 'replica'"):
        tpu.compile(body, TensorSpec((), "float32"), topology="v5e:2x2")
