"""Each mistake is found once, at its line, and the same program without it gives nothing."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import PartitionSpec as P

import xlaops
from comparing import buffer_mistakes, mistakes, training_mistakes, trials
from comparing.mistakes import MISTAKES, mapped
from helpers import on_its_own_mesh
from xlaops._compare import comparison

pytestmark = pytest.mark.usefixtures("quick_compiler")


def compared(build, *, wrong=True, **options):
    mesh = MISTAKES[build.__name__][1]
    return xlaops.compare(functools.partial(build, wrong=wrong), mesh, **options)


#: The finding for each is in a helper that it calls, and only mentions the mistake's line.
IN_A_HELPER = {
    "ring_that_mistakes_whose_keys_it_has": "scores = jnp.where(mine[:, None] >= theirs",
    "pipeline_that_keeps_its_bubbles": "return lax.psum(jnp.where(stage == count - 1",
    "router_gradient_unreduced": "return jax.tree.map(lambda p, g: p - 0.1 * g",
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_found_at_its_line(name):
    build, _, line, found, says = MISTAKES[name]
    assert not compared(build, wrong=False)
    (finding,) = compared(build)
    assert (finding.rule, finding.severity) == ("wrong_value", "error")
    assert says in finding.message
    assert finding.source.path == inspect.getfile(build)
    if name in IN_A_HELPER:
        assert finding.source.code.startswith(IN_A_HELPER[name]), finding
    else:
        assert finding.source.line in (found or (line, line + 1)), finding
    assert len(set(re.findall(rf"{re.escape(finding.source.path)}:(\d+)", str(finding)))) <= 6


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 11])
def test_a_random_program(seed):
    outcome = trials.trial(seed)
    assert outcome.verdict in ("found", "harmless"), outcome.text
    assert outcome.is_line_right is not False, outcome.text


def test_a_finding_says_the_pass_the_step_and_the_callers():
    (finding,) = compared(mistakes.rule_that_forgets_its_sum)
    assert finding.source == f"{mistakes.__file__}:{MISTAKES['rule_that_forgets_its_sum'][2]}"
    assert re.search(
        r"in the backward pass, at step \d of its loop .*, called from", finding.message
    )


def test_a_finding_names_just_the_results_that_it_spoils():
    (finding,) = compared(training_mistakes.router_gradient_unreduced)
    assert re.findall(r"result\[\d\]", finding.message) == ["result[0]"]
    assert "the copies differ along 'expert'" in finding.message


def test_two_faults_give_two_findings_with_their_paths():
    def body(x):
        mean = lax.psum(jnp.sin(x).mean(0), "i")
        total = lax.pmean(jnp.cos(x).sum(0), "i")
        return {"mean": mean, "more": [mean * 3], "right": lax.pmax(x.max(), "i"), "total": total}

    first, second = xlaops.compare(lambda m: mapped(m, body, P(), (P("i"), 8, 4)), {"i": 4})
    assert re.findall(r"result\[\S+", first.message) == ["result['mean']", "result['more'][0]"]
    assert re.findall(r"result\[\S+", second.message) == ["result['total']"]
    assert "Fix: take a mean along 'i'" in first.message
    assert "Fix: sum with lax.psum" in second.message


def test_many_results_are_named_by_their_common_paths():
    def body(x):
        total = lax.pmean(x.sum(0), "i")
        state = {name: {f"w{k}": total * k for k in range(1, 5)} for name in ("mu", "nu")}
        return {"state": state, "loss": total.sum()}

    (finding,) = xlaops.compare(lambda mesh: mapped(mesh, body, P(), (P("i"), 8, 4)), {"i": 4})
    assert "result['loss'] (off by 75%)" in finding.message
    assert re.search(
        r"result\['state'\]\['mu'\] \(4 of its 4 arrays; off by up to 75%", finding.message
    )


def test_a_missing_sum_is_placed_between_two_lines():
    def product(x, w):
        return (x @ w)[:-1]

    def body(x, w):
        y = product(x, w)
        return y[::-1]

    operands = (P(None, "i"), 8, 8), (P("i"), 8, 4)
    (finding,) = xlaops.compare(lambda mesh: mapped(mesh, body, P(), *operands), {"i": 4})
    line = body.__code__.co_firstlineno
    assert finding.message.endswith(f"between {__file__}:{line + 1} and {__file__}:{line + 2}")


def line_of(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def test_a_program_with_a_mesh_of_its_own_is_searched():
    def body(x):
        return lax.pmean(jnp.sort(x, 0).sum(0), "data")

    build = functools.partial(on_its_own_mesh, body=body)
    (finding,) = xlaops.compare(build, {"data": 2, "model": 4})
    assert finding.source == line_of(body, 1)


def test_a_buffer_that_only_the_devices_need_is_not_blamed():
    def layer(x, w):
        y = lax.pmean(jnp.tanh(x @ w) @ w.T, "i")
        if lax.axis_size("i") > 1:
            y = lax.dynamic_update_slice(buffer(), y, (0, 0))
        return y

    def build(mesh):
        run, _ = mapped(mesh, layer, P(), (P(), 8, 16), (P(None, "i"), 16, 32))

        def loss(x, ws):
            return (lax.scan(lambda x, w: (x + run(x, w), None), x, ws)[0] ** 2).sum()

        shapes = (8, 16), (2, 16, 32)
        return jax.value_and_grad(loss), [jax.ShapeDtypeStruct(x, "float32") for x in shapes]

    buffer = functools.partial(lax.empty, (8, 16), "float32")
    (finding,) = xlaops.compare(build, {"i": 4})
    assert finding.source == line_of(layer, 1)


def test_a_gather_with_swapped_axes_is_found_behind_a_slice_and_a_sort():
    def body(x, scores):
        whole = lax.all_gather(x, ("j", "i"), tiled=True)
        own = lax.dynamic_slice_in_dim(whole, len(x) * lax.axis_index(("i", "j")), len(x))
        order = jnp.argsort(scores)
        weighed = own.reshape(-1, 2, 4)[order] * scores[order, None, None]
        return weighed[jnp.argsort(order)]

    rows = P(("i", "j"))
    (finding,) = xlaops.compare(
        lambda mesh: mapped(mesh, body, rows, (rows, 32, 8), (rows, 32)), {"i": 2, "j": 2}
    )
    assert finding.source == line_of(body, 1)


def test_a_small_slip_in_one_of_many_narrow_layers():
    def build(mesh, slip):
        def layer(x, inputs):
            up, down, number = inputs
            part = jnp.tanh(x @ up) @ down
            error = jnp.where(number == 17, slip * lax.axis_index("i"), 0).astype(x.dtype)
            return x + lax.psum(part + part * error, "i"), None

        def body(x, up, down):
            return lax.scan(layer, x, (up, down, jnp.arange(24)))[0]

        up, down = (P(None, None, "i"), 24, 8, 16), (P(None, "i"), 24, 16, 8)
        return mapped(mesh, body, P(), *[(*x, "bfloat16") for x in ((P(), 8, 8), up, down)])

    assert not xlaops.compare(functools.partial(build, slip=0.0), {"i": 4})
    (finding,) = xlaops.compare(functools.partial(build, slip=0.01), {"i": 4})
    assert "at step 17 of its loop (steps 0 to 23)" in finding.message


def test_a_small_update_is_traced_to_its_backward_rule():
    (finding,) = compared(buffer_mistakes.rule_of_a_product_without_its_sum)
    assert finding.fix.endswith("lax.psum(..., 'model') before the rule returns it")


def test_a_collective_that_shards_in_another_order_than_the_specs_is_blamed():
    def body(x, w):
        y = lax.psum_scatter(x @ w, ("j", "i"), tiled=True)
        return jnp.tanh(y)

    both = ("i", "j")
    operands = (P(None, both), 8, 8), (P(both), 8, 4)
    (finding,) = xlaops.compare(lambda m: mapped(m, body, P(both), *operands), {"i": 2, "j": 2})
    assert finding.source == line_of(body, 1)


@pytest.mark.parametrize("step", [1, -1])
def test_a_wrong_partitioning_rule_is_told_from_a_right_one(step):
    def rolling(step):
        def piece(x):
            return jnp.concatenate([lax.ppermute(x[-1:], "i", mistakes.ring("i", step)), x[:-1]])

        op = custom_partitioning(lambda x: jnp.roll(x, 1, 0))
        op.def_partition(
            partition=lambda mesh, xs, _: (mesh, piece, xs[0].sharding, (xs[0].sharding,)),
            sharding_rule="i j -> i j",
        )
        return op

    def fn(x):
        x = rolling(step)(jnp.sin(x))
        return rolling(-step)(x)

    (finding,) = xlaops.compare(lambda m: (fn, mapped(m, fn, P(), (P("i"), 8, 4))[1]), {"i": 4})
    assert finding.source == line_of(fn, 1 if step < 0 else 2)


def test_the_verdict_stands_if_the_search_fails(monkeypatch):
    def fail(*_):
        raise NotImplementedError("no such step")

    monkeypatch.setattr(comparison, "locate", fail)
    (finding,) = compared(mistakes.batch_norm_of_a_shard)
    assert finding.severity == "error"
    assert "The search for the line failed: NotImplementedError: no such step" in finding.message
