"""What is a fault, what is none, and what is said to be unseen."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from comparing.mistakes import mapped
from helpers import on_its_own_mesh
from xlaops._compare import compare
from xlaops._compare.run import execution, memory
from xlaops._diagnostics import progress

MESH = {"i": 4}
ROWS = P("i"), 16, 8
WRONG = [("error", "wrong_value")]
INTENDED = [("warning", "depends_on_mesh")]
UNSEEN = [("warning", "not_compared")]
NOTHING = [("error", "not_compared")]
pytestmark = pytest.mark.usefixtures("quick_compiler")


def compared(body, out, *operands, **options):
    return xlaops.compare(lambda mesh: mapped(mesh, body, out, *operands), MESH, **options)


def given(body, out, specs, *args, **options):
    def build(mesh):
        return jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False), args

    return xlaops.compare(build, MESH, **options)


def rules(findings):
    return [(each.severity, each.rule) for each in findings]


@pytest.fixture
def never_run(monkeypatch):
    monkeypatch.setattr(execution.Executable, "run", lambda *_, **__: pytest.fail("it was started"))


def test_a_copy_that_is_not_the_first_is_compared():
    def body(x):
        return jnp.where(lax.axis_index("i") == 3, 0, lax.psum(x.sum(0), "i"))

    (finding,) = compared(body, P(), ROWS)
    assert "the copies differ along 'i'" in finding.message


@pytest.mark.parametrize("reduce", [lax.psum, lax.pmean])
def test_explicit_axes(reduce):
    def body(x):
        return reduce(jnp.sin(x).sum(0), "i")

    assert rules(compared(body, P(), ROWS, explicit=True)) == WRONG * (reduce is lax.pmean)


def test_a_mesh_of_the_programs_own_is_no_fault():
    assert not xlaops.compare(on_its_own_mesh, {"data": 2, "model": 4})


def test_a_program_that_would_hang_is_not_started(never_run):
    def body(x):
        return lax.cond(x.sum() > 0, lambda: lax.psum(x, "i"), lambda: x)

    assert rules(compared(body, P("i"), ROWS)) == [("error", "divergent_collective")]


def test_nor_is_one_whose_predicate_cannot_be_followed(never_run):
    def body(x):
        flag = jax.pure_callback(np.any, jax.ShapeDtypeStruct((), bool), x)
        return lax.cond(flag, lambda: lax.psum(x, "i"), lambda: x)

    assert rules(compared(body, P("i"), ROWS)) == [*NOTHING, ("warning", "divergent_collective")]


@pytest.mark.parametrize("is_summed", [True, False])
def test_a_layer_of_experts_with_its_ragged_exchanges(is_summed):
    def body(x, router, up, down):
        best, ids = lax.top_k(x @ router, 2)
        plan = xlaops.moe.route(ids, num_experts=4, axis_name="e")
        rows = xlaops.moe.dispatch(x, plan)
        rows = jnp.tanh(lax.ragged_dot(rows, up, plan.group_sizes))
        rows = lax.ragged_dot(rows, down, plan.group_sizes)
        rows = (lax.psum if is_summed else lax.pmean)(rows, "m")
        return xlaops.moe.combine(rows, plan, jax.nn.softmax(best))

    weights = (P(), 8, 4), (P("e", None, "m"), 4, 8, 8), (P("e", "m"), 4, 8, 8)
    found = xlaops.compare(
        lambda mesh: mapped(mesh, body, P("e"), (P("e"), 16, 8), *weights), {"e": 2, "m": 2}
    )
    assert rules(found) == WRONG * (not is_summed)
    assert all("2 times too small, the size of 'm'" in each.message for each in found)


def test_an_update_that_float32_would_round_away_is_compared():
    def step(w, x, reduce):
        return w - 1e-6 * reduce(jax.grad(lambda w: jnp.tanh(x @ w).mean())(w), "i")

    for reduce, expected in (lax.pmean, []), (lax.psum, WRONG):
        found = compared(functools.partial(step, reduce=reduce), P(), (P(), 8, 8), ROWS)
        assert rules(found) == expected


def test_huge_elements_do_not_hide_their_neighbours():
    def body(x):
        return lax.pmean(x.sum(0), "i") + jnp.where(jnp.arange(8) < 2, 0, -1e12)

    assert rules(compared(body, P(), ROWS)) == WRONG


def test_a_constant_that_is_rounded_for_each_mesh_is_no_fault():
    def build(mesh, slip=1):
        def body(x):
            return lax.pmean(x.sum(0) * (slip / len(x)), "i")

        return mapped(mesh, body, P(), (P("i"), 21, 8))

    assert not xlaops.compare(build, {"i": 3})
    slipped = functools.partial(build, slip=1.001)
    assert rules(xlaops.compare(slipped, {"i": 3}, reference=build)) == WRONG


@pytest.mark.parametrize(("dtype", "unseen"), [("float32", []), ("bfloat16", UNSEEN)])
def test_what_cannot_be_widened_has_its_tolerance_measured(dtype, unseen):
    def body(x, reduce):
        like = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        return reduce(jax.pure_callback(lambda x: np.asarray(x).sum(0), like, x), "i")

    right, wrong = (
        compared(functools.partial(body, reduce=reduce), P(), (*ROWS, dtype))
        for reduce in (lax.psum, lax.pmean)
    )
    assert (rules(right), rules(wrong)[:1]) == (unseen, WRONG)
    assert all("written for bfloat16" in finding.message for finding in right)


def test_a_tie_that_rounding_breaks_is_said_to_be_one():
    """The shares add up to exactly 1, so rounding alone decides the comparison."""

    def body(x):
        total = lax.psum(jnp.exp(x).sum(0), "i")
        return (lax.psum((jnp.exp(x) / total).sum(0), "i") >= 1).astype(int)

    found = compared(body, P(), (P("i"), 16, 64))
    assert rules(found) == UNSEEN
    assert "the tolerance for result is wide" in found[0].message


def test_adams_division_by_a_gradient_that_is_only_rounding_is_no_fault():
    def body(w, x):
        # A batch norm takes no notice of the bias before it, so the bias has no gradient.
        gradient = lax.psum((jnp.exp(x) - lax.pmean(jnp.exp(x).mean(0), "i")).sum(0), "i")
        return w - gradient / (jnp.abs(gradient) + 1e-8), gradient

    assert rules(compared(body, P(), (P(), 8), ROWS, rtol=1e-11))[:1] == WRONG
    assert not compared(body, P(), (P(), 8), ROWS)


def _dropout(key, x, *, is_own=True):
    key = jax.random.fold_in(key, lax.axis_index("i")) if is_own else key
    return jnp.sin(x) * jax.random.bernoulli(key, 0.9, x.shape)


KEYED = (P(), P("i")), jax.random.key(0), jax.ShapeDtypeStruct((16, 8), "float32")


def test_a_draw_for_each_device_is_no_fault():
    assert rules(given(_dropout, P("i"), *KEYED)) == INTENDED


def test_one_draw_for_all_devices_is_pointed_out():
    found = given(functools.partial(_dropout, is_own=False), P("i"), *KEYED)
    assert rules(found) == [*INTENDED, ("warning", "shared_random_draw")]


def test_a_draw_hides_no_fault_behind_it():
    (finding,) = given(lambda key, x: lax.pmean(_dropout(key, x).sum(0), "i"), P(), *KEYED)
    assert "4 times too small" in finding.message


def test_a_comment_accepts_a_finding():
    def body(key, x):
        key = jax.random.fold_in(key, lax.axis_index("i"))
        return x + jax.random.normal(key, x.shape)  # xlaops: accept[depends_on_mesh]

    found = given(body, P("i"), *KEYED)
    assert (rules(found), rules(found.accepted)) == ([], INTENDED)


@pytest.mark.parametrize(
    ("body", "expected", "says"),
    [
        (jnp.log, UNSEEN, "there is NaN or infinity in result"),
        (lambda x: 0 * x, UNSEEN, "every element of result is 0"),
        (lambda x: (x, x.sum(keepdims=True)), UNSEEN, "result[1] has an entry for each device"),
        (lambda x: x * np.nan, NOTHING, "nothing was compared: even on one device there is NaN"),
        (lambda x: None, NOTHING, "returns no array"),
        (lambda x: x.sum(keepdims=True), NOTHING, "result has an entry for each device"),
        (lambda x: (x, x.sum(0)), WRONG, "its shape is [32], and [8] on one device"),
    ],
)
def test_what_could_not_be_compared_is_said(body, expected, says):
    found = given(body, P("i"), P("i"), np.random.default_rng(0).normal(size=(16, 8)))
    assert rules(found) == expected
    assert says in found[0].message


def test_nan_on_the_mesh_is_not_put_down_to_a_draw():
    def body(key, x):
        return jnp.where(lax.axis_index("i") == 1, np.nan, _dropout(key, x))

    (finding,) = given(body, P("i"), *KEYED)
    assert finding.severity == "error" and "NaN on the mesh alone" in finding.message


@pytest.mark.parametrize(("reduce", "expected"), [(lax.psum, INTENDED), (lax.pmean, WRONG)])
def test_the_drops_of_our_own_router_are_known_and_hide_no_fault(reduce, expected):
    def body(x, router):
        experts = (x @ router).argmax(-1)
        plan = xlaops.moe.route(experts, num_experts=4, capacity=len(x), axis_name="i")
        rows = xlaops.moe.combine(jnp.tanh(xlaops.moe.dispatch(x, plan)), plan)
        return reduce(rows.sum(0), "i")

    assert rules(compared(body, P(), (P("i"), 32, 8), (P(), 8, 4))) == expected


@pytest.mark.parametrize(("is_shared", "expected"), [(True, []), (False, INTENDED)])
def test_a_float8_scale_must_not_follow_the_mesh(is_shared, expected):
    def body(x):
        largest = jnp.abs(x).max()
        scale = (lax.pmax(largest, "i") if is_shared else largest) / 448
        return (x / scale).astype(jnp.float8_e4m3fn).astype(x.dtype) * scale

    assert rules(compared(body, P("i"), ROWS)) == expected


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_ref_that_the_step_changes_is_compared(is_argument):
    def build(mesh, reduce):
        run, (x,) = mapped(mesh, lambda x: reduce(x.sum(0), "i"), P(), ROWS)

        def step(total, x):
            total[...] += run(x)

        total = jax.new_ref(jnp.zeros(8))
        return (step, (total, x)) if is_argument else (jax.jit(lambda x: step(total, x)), (x,))

    assert not xlaops.compare(functools.partial(build, reduce=lax.psum), MESH)
    (finding,) = xlaops.compare(functools.partial(build, reduce=lax.pmean), MESH)
    assert f"It affects {'total' if is_argument else 'closed-over ref'}" in finding.message


def test_unreduced_arguments_and_results_are_compared_by_their_sums():
    def build(mesh):
        def step(x, w, total):
            return total + jnp.dot(x, w, out_sharding=specs[2])

        specs = P(None, "i"), P("i"), P(unreduced={"i"})
        shardings = (NamedSharding(mesh, spec) for spec in specs)
        return step, [jax.ShapeDtypeStruct((8, 8), "float32", sharding=x) for x in shardings]

    assert not xlaops.compare(build, MESH, explicit=True)


def test_the_devices_parts_of_an_unreduced_argument_add_up_to_it():
    def build(mesh):
        spec = P(unreduced={"i"})
        step = jax.shard_map(lambda x: lax.psum(x, "i"), mesh=mesh, in_specs=spec, out_specs=P())
        return step, [jax.ShapeDtypeStruct((8, 8), "float32", sharding=NamedSharding(mesh, spec))]

    assert not xlaops.compare(build, MESH, explicit=True)


def _fused(mesh, *, parts=None):
    """A gated layer whose loader gives each device some columns of both halves of its weight."""

    def body(x, w):
        return lax.psum(jnp.prod(jnp.tanh(x @ w).reshape(len(x), 2, -1), 1).sum(), "i")

    draw, specs = np.random.default_rng(0), (P(), P(None, "i"))
    w = draw.normal(size=(8, 2, parts or mesh.size, 16 // (parts or mesh.size))).astype(
        jnp.bfloat16
    )
    loss = jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=P())
    return jax.value_and_grad(loss, 1), (draw.normal(size=(4, 8)), w.swapaxes(1, 2).reshape(8, 32))


def test_each_run_keeps_a_layout_that_follows_its_mesh():
    assert not xlaops.compare(_fused, MESH)
    found = xlaops.compare(lambda mesh: _fused(mesh, parts=min(mesh.size, 2)), MESH)
    assert rules(found)[:1] == WRONG


def test_a_shuffle_is_no_layout_and_unseeded_constants_are_refused():
    draw = np.random.default_rng(0)

    def build(mesh, has_constants):
        w = draw.normal(size=8) if has_constants else 2
        return mapped(mesh, lambda x: lax.psum((x * w).sum(0), "i"), P(), ROWS)[0], (
            draw.permutation(128).reshape(16, 8) / 7,
        )

    assert not xlaops.compare(functools.partial(build, has_constants=False), MESH)
    with pytest.raises(xlaops.InvalidArgumentError, match="other values on each call"):
        xlaops.compare(functools.partial(build, has_constants=True), MESH)


def test_a_build_that_fails_on_one_device_alone_is_pointed_to_a_reference():
    def build(mesh):
        assert mesh.size > 1, "needs several shards"
        return mapped(mesh, jnp.tanh, P("i"), ROWS)

    with pytest.raises(
        xlaops.InvalidArgumentError, match=r"one device.*needs several.*--reference"
    ):
        xlaops.compare(build, MESH)


def test_the_known_answers_for_an_untested_jax_are_right():
    for name, (compute, expected) in compare._known_answers().items():
        assert compute() == expected, name


def test_a_program_that_is_not_sharded_is_said_to_be():
    (finding,) = xlaops.compare(lambda mesh: (jnp.sin, (np.ones(4),)), MESH)
    assert "only compared with itself" in finding.message


def test_rtol_takes_the_place_of_the_measurement():
    def body(x):
        return x * (1 + 1e-3 * lax.axis_index("i"))

    assert rules(compared(body, P("i"), ROWS)) == WRONG
    assert not compared(body, P("i"), ROWS, rtol=1e-2)


def test_a_rewrite_that_is_wrong_on_every_mesh():
    def build(mesh, power):
        return mapped(mesh, lambda x: jnp.tanh(x) ** power, P("i"), ROWS)

    old, new = (functools.partial(build, power=power) for power in (2, 3))
    assert not xlaops.compare(new, MESH)
    assert not xlaops.compare(old, MESH, reference=old)
    (finding,) = xlaops.compare(new, MESH, reference=old)
    assert "other values than in the reference" in finding.message


def test_abstract_arguments_are_drawn_sane_and_from_the_seed():
    seen = []

    def step(w, moment, table, tokens, mask, key):
        jax.debug.callback(lambda *x: seen.append(x), w, moment, tokens, mask)
        y = table[tokens] @ w * mask[:, None] + jax.random.normal(key)
        return y, w / jnp.sqrt(0.9 * moment + 0.1)

    def build(mesh):
        def abstract(dtype, *shape):
            return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P("i")))

        floats = [abstract("float32", *shape) for shape in ((400, 8), (400, 8), (100, 400))]
        key = jax.eval_shape(jax.random.key, 0)
        return step, (*floats, abstract("int32", 64), abstract(bool, 64), key)

    for seed in 1, 2:
        assert not xlaops.compare(build, MESH, seed=seed)
    w, moment, tokens, mask = map(np.asarray, seen[0])
    assert w.std() == pytest.approx(400**-0.5, rel=0.1)
    assert moment.min() >= 0
    assert tokens.min() >= 0 and 50 < tokens.max() < 100
    assert 0 < mask.mean() < 1
    assert np.array_equal(w, seen[1][0])
    assert not np.array_equal(w, seen[-1][0])


def test_shapes_that_follow_the_mesh_are_refused():
    def build(mesh):
        return lambda inputs: inputs["batch"].sum(), ({"batch": np.ones((3 * mesh.size, 5))},)

    words = r"inputs\['batch'\] has the shape \[12, 5\] on the mesh and \[3, 5\] on one device"
    with pytest.raises(xlaops.InvalidArgumentError, match=words):
        xlaops.compare(build, MESH)


def test_arguments_too_large_are_refused_before_they_are_made():
    with pytest.raises(xlaops.InvalidArgumentError, match="needs 26,388,279,066,624 bytes"):
        xlaops.compare(lambda mesh: (jnp.sum, (jnp.ones((2**20, 2**20), "bfloat16"),)), MESH)


def test_values_on_the_way_that_are_too_large_are_refused(monkeypatch, never_run):
    monkeypatch.setattr(memory, "of_machine", lambda: 2**24)
    with pytest.raises(xlaops.InvalidArgumentError, match=r"bytes .* for both runs"):
        compared(lambda x: jnp.tanh(x @ x.T) @ x, P(), (P(), 4096, 2))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (dict(mesh={"i": 64}), "needs 64 CPU devices .* Set JAX_NUM_CPU_DEVICES=64"),
        (dict(build=3), "build must be a function"),
        (dict(reference="old"), "reference must be a function"),
        (dict(explicit=1), "explicit must be True or False"),
        (dict(rtol=float("nan")), "rtol must be a finite number"),
        (dict(topology="v9"), "unknown topology"),
        (dict(seed=-1), "seed must be an integer that is not negative"),
    ],
)
def test_bad_options_are_refused(change, words):
    with pytest.raises(xlaops.InvalidArgumentError, match=words):
        xlaops.compare(**{"build": abs, "mesh": MESH, **change})


def test_a_failed_assertion_shows_the_findings_whole(caplog):
    found = compared(lambda x: x.sum(0), P(), ROWS)
    assert repr(found) == str(found[0]) == caplog.messages[-1]


def test_outside_a_test_a_trainers_own_log_does_not_repeat_them(caplog, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    assert compared(lambda x: lax.pmean(x.sum(0), "i"), P(), ROWS)
    assert not caplog.messages


def test_long_work_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.001)
    assert not compared(jnp.cos, P("i"), ROWS)
    assert "xlaops compare: i=4: compiling" in capsys.readouterr().err
