"""Only `moe.route` is known to drop tokens on purpose. Any other capacity is a guess."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import xlaops
from comparing.mistakes import mapped

pytestmark = pytest.mark.usefixtures("quick_compiler")


def by_mask(x, experts, capacity, finish):
    chosen = jax.nn.one_hot(experts, 4)
    is_kept = (jnp.cumsum(chosen, 0) * chosen).sum(-1) <= capacity
    return finish(x) * is_kept[:, None]


def by_one_hot(x, experts, capacity, finish):
    chosen = jax.nn.one_hot(experts, 4, dtype=int)
    slots = jax.nn.one_hot(jnp.cumsum(chosen, 0) * chosen - 1, capacity)
    return jnp.einsum("tec,ecd->td", slots, finish(jnp.einsum("tec,td->ecd", slots, x)))


def by_scatter(x, experts, capacity, finish):
    places = jnp.cumsum(jax.nn.one_hot(experts, 4, dtype=int), 0)[jnp.arange(len(x)), experts] - 1
    rows = jnp.zeros((4, capacity, 8)).at[experts, places].set(x, mode="drop")
    return finish(rows).at[experts, places].get(mode="fill", fill_value=0)


def by_sorting(x, experts, capacity, finish):
    order = jnp.argsort(experts)
    places = jnp.arange(len(x)) - jnp.searchsorted(experts[order], experts[order])
    return jnp.where((places < capacity)[jnp.argsort(order), None], finish(x), 0)


def by_our_route(x, experts, capacity, finish):
    plan = xlaops.moe.route(experts, num_experts=4, capacity=4 * capacity, axis_name="i")
    return xlaops.moe.combine(finish(xlaops.moe.dispatch(x, plan)), plan)


LAYERS = by_mask, by_one_hot, by_scatter, by_sorting, by_our_route


def compared(layer, share, finish):
    def body(x, router):
        return layer(x, (x @ router).argmax(-1), int(share * len(x)), finish)

    operands = (P("i"), 32, 8), (P(), 8, 4)
    return xlaops.compare(lambda mesh: mapped(mesh, body, P("i"), *operands), {"i": 4})


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_hand_written_capacity_is_an_error_with_a_hint(layer):
    (finding,) = compared(layer, 1 / 4, jnp.tanh)
    assert (finding.severity, finding.rule) == ("error", "wrong_value")
    assert "Perhaps tokens beyond a capacity are dropped" in finding.message
    assert "`# xlaops: accept[wrong_value]` on this line" in finding.fix
    assert "capacity" in finding.source.code or 'mode="drop"' in finding.source.code


def test_a_comment_accepts_a_hand_written_capacity():
    def layer(x, experts, capacity, _):
        return x * (jnp.cumsum(experts == 0) <= capacity)[:, None]  # xlaops: accept[wrong_value]

    findings = compared(layer, 1 / 8, None)
    assert not findings
    assert [finding.rule for finding in findings.accepted] == ["wrong_value"]


def test_the_drops_of_route_depend_on_the_mesh():
    (finding,) = compared(by_our_route, 1 / 4, jnp.tanh)
    assert (finding.severity, finding.rule) == ("warning", "depends_on_mesh")
    assert "tokens beyond a capacity are dropped" in finding.message


@pytest.mark.parametrize("layer", LAYERS)
def test_rows_that_come_back_to_the_wrong_device_are_a_fault(layer):
    def passed_on(rows):
        size = lax.axis_size("i")
        return lax.ppermute(jnp.tanh(rows), "i", [(k, (k + 1) % size) for k in range(size)])

    # A mask that drops nothing is named as never false.
    assert {each.rule for each in compared(layer, 1, jnp.tanh)} <= {"not_compared"}
    assert [each.rule for each in compared(layer, 1, passed_on)] == ["wrong_value"]
