import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
import xlaops
from cases import ANY, FLOATS, GROUPS, INTEGERS, NUMERIC, SOLVABLE, Case, t
from helpers import every_way_to_replicate, refused
from moe import by_loops
from xlaops import TensorSpec

PLAN = dict(order=t("s32[3,2]"), addresses=t("s32[2,6]"), slices=t("s32[6,4]"), capacity=5)
BROKEN_PLANS = {
    "plan_of_one_replica": dict(order=t("s32[4,3,2]")),
    "plan_slices": dict(slices=t("s32[4,6,4]")),
}


class Routing:
    """What the cases of the three ops share."""

    def layout(self):
        """The shape of the ids, the number of experts, a capacity and the groups."""
        size, groups = self.groups()
        shape = [self.size(), *[self.choice([0, 1, 2, 2, 3])] * self.flag()]
        capacity = self.randint(0, 2 * int(np.prod(shape)) + 1)
        return shape, size * self.randint(1, 3), capacity, groups

    def plan(self):
        shape, experts, capacity, groups = self.layout()
        shapes = dict(order=shape, addresses=[2, int(np.prod(shape))], slices=[6, experts])
        specs = {name: TensorSpec(shape, "int32") for name, shape in shapes.items()}
        return dict(**specs, **groups, capacity=capacity)

    def ids(self, shape, experts):
        """Skewed, and with some that send nothing."""
        source = np.random.default_rng(self.getrandbits(64))
        return np.minimum(*source.integers(-1, experts + 2, (2, *shape)))

    def prepared(self, call):
        """With the plan of a random routing."""
        experts, groups = call["slices"].shape[2], call["group_assignment"]
        ids = self.ids(call["order"].shape, experts)
        _, _, kept, _, _, *plan = by_loops.route(ids, experts, groups, call["capacity"])
        made = dict(zip(("kept", "order", "addresses", "slices"), [kept, *plan], strict=True))
        return {name: made.get(name, value) for name, value in call.items()}


class MoeRoute(Routing, Case):
    example = dict(
        expert_ids=t("s32[3,2]"), priority=t("f32[3,2]"), num_experts=4, capacity=5, **GROUPS
    )
    hidden = (
        (
            dict(expert_ids=t("s32[?,2]")),
            "s32[2] s32[4] pred[?,2] s32[] s32[] s32[?,2] s32[2,?] s32[6,4]",
        ),
    )
    rare = {"choices_fit": dict(expert_ids=t("s32[268435457,2]"), priority=None)}

    def draw(self):
        shape, experts, capacity, groups = self.layout()
        priority = TensorSpec(shape, self.choice(INTEGERS + FLOATS))
        return dict(
            expert_ids=TensorSpec(shape, self.choice(INTEGERS)),
            priority=self.choice([priority, None]),
            **(dict(capacity=capacity) if self.random() < 0.8 else {}),
            num_experts=experts,
            **groups,
        )

    def prepared(self, call):
        ids = call["expert_ids"]
        return call | dict(expert_ids=self.ids(ids.shape, call["num_experts"]).astype(ids.dtype))

    def reference(self, expert_ids, num_experts, group_assignment, num_replicas, **options):
        return by_loops.route(expert_ids, num_experts, group_assignment, **options)


class MoeDispatch(Routing, Case):
    example = dict(x=t("f32[3,128]"), **PLAN, **GROUPS)
    hidden = ((dict(x=t("f32[?,128]")), "f32[5,128]"),)
    rare = BROKEN_PLANS | {"wire_narrows_floats": dict(x=t("s32[3]"), wire_dtype="float8_e5m2")}

    def draw(self):
        plan, wire = self.plan(), {}
        if self.random() < 0.3:
            wire = dict(wire_dtype=self.choice(FLOATS[len(SOLVABLE) :]))
        shape = [plan["order"].shape[0], *self.shape(0, 2)]
        return dict(x=TensorSpec(shape, self.choice(SOLVABLE if wire else ANY)), **plan, **wire)

    @classmethod
    def takes_nan(cls, call):
        return "wire_dtype" not in call

    @classmethod
    def has_gradient(cls, call):
        """That of rounding is zero, so the one that float8 has here is not a true one."""
        return "wire_dtype" not in call

    def reference(self, x, order, addresses, group_assignment, capacity, wire_dtype=None, **_):
        x = x if wire_dtype is None else by_loops.rounded(x, wire_dtype)
        return by_loops.dispatch(x, order, addresses, group_assignment, capacity)


class MoeCombine(Routing, Case):
    example = dict(
        rows=t("f32[5,128]"), kept=t("pred[3,2]"), **PLAN, weights=t("f32[3,2]"), **GROUPS
    )
    hidden = ((dict(rows=t("f32[?,128]")), "f32[3,128]"),)
    rare = BROKEN_PLANS

    def draw(self):
        plan, dtype = self.plan(), self.choice(NUMERIC)
        shape = plan["order"].shape
        weights = TensorSpec(shape, self.choice(INTEGERS + FLOATS * (dtype not in INTEGERS)))
        return dict(
            rows=TensorSpec([plan["capacity"], *self.shape(0, 2)], dtype),
            kept=TensorSpec(shape, "bool"),
            **plan,
            weights=self.choice([weights, None]),
        )

    def reference(self, rows, order, addresses, group_assignment, weights=None, **_):
        return by_loops.combine(rows, order, addresses, group_assignment, weights)


@settings(max_examples=20)
@given(
    strategies.groups(), st.integers(0, 6), st.integers(0, 8), st.sampled_from(["int8", "uint32"])
)
def test_dispatch_and_combine_agree_with_a_loop(groups, length, capacity, dtype):
    replicas = np.size(groups)
    rows = np.arange(1, replicas * length + 1, dtype="int32").reshape(replicas, length)
    destinations = (
        np.random.default_rng(0).integers(-1, len(groups[0]) + 1, rows.shape).astype(dtype)
    )

    def there_and_back(rows, destinations):
        received, route = xlaops.dispatch(
            rows, destinations, capacity=capacity, group_assignment=groups
        )
        return received, route.count, route.dropped, xlaops.combine(-received, route)

    received, count, dropped, back = map(
        np.asarray, xlaops.replicate(there_and_back, replicas)(rows, destinations)
    )
    arrived = set()
    for group in groups:
        for position, replica in enumerate(group):
            offered = [
                row for sender in group for row in rows[sender][destinations[sender] == position]
            ]
            kept = offered[:capacity]
            assert received[replica].tolist() == kept + [0] * (capacity - len(kept))
            assert (count[replica], dropped[replica]) == (len(kept), len(offered) - len(kept))
            arrived.update(kept)
    np.testing.assert_array_equal(back, np.where(np.isin(rows, list(arrived)), -rows, 0))


@every_way_to_replicate
def test_gradients_take_the_way_back(replicate):
    def there_and_back(rows, destinations):
        received, route = xlaops.dispatch(rows, destinations, capacity=2)
        return xlaops.combine(received**2, route)

    run, destinations = replicate(there_and_back, 2), np.array([[1, 1, -1], [0, 1, 0]])
    gradient = jax.grad(lambda rows: run(rows, destinations).sum())
    assert gradient(jnp.arange(1.0, 7).reshape(2, 3)).tolist() == [[2, 4, 0], [8, 0, 12]]


@every_way_to_replicate
def test_a_route_is_a_pytree_that_can_leave_one_program_for_another(replicate):
    rows, destinations = np.array([[1, 2], [3, 4]]), np.array([[1, 1], [0, 1]])
    received, route = replicate(functools.partial(xlaops.dispatch, capacity=2), 2)(
        rows, destinations
    )
    assert received.tolist() == [[3, 0], [1, 2]] and route.dropped.tolist() == [0, 1]

    assert replicate(xlaops.combine, 2)(received, route).tolist() == [[1, 2], [3, 0]]


def test_refusals():
    def dispatched(rows=(1.0, 2.0), destinations=(0, 1), capacity=2, **others):
        return xlaops.dispatch(rows, destinations, capacity=capacity, **others)

    attempts = [
        ("has_rows", lambda: dispatched(rows=1.0)),
        ("one_destination_per_row", lambda: dispatched(destinations=[0])),
        ("dtype", lambda: dispatched(destinations=[0.0, 1.0])),
        ("capacity_in_range", lambda: dispatched(capacity=-1)),
        ("groups_cover_replicas", lambda: dispatched(group_assignment=[[0]])),
        ("has_rows", lambda: xlaops.combine(1.0, dispatched()[1])),
        ("rows_fill_capacity", lambda: xlaops.combine([1.0], dispatched()[1])),
        (
            "route_of_one_replica",
            lambda: xlaops.combine([1, 2], jax.tree.map(lambda x: x[None], dispatched()[1])),
        ),
        (
            "route_of_these_groups",
            lambda: xlaops.combine(
                [1, 2], dataclasses.replace(dispatched()[1], _groups=((0,), (1,)))
            ),
        ),
        ("type", lambda: xlaops.combine([1.0], None)),
    ]
    for constraint, attempt in attempts:
        with refused(constraint):
            xlaops.replicate(attempt, 2)()
