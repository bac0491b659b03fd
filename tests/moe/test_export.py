"""`jax.export`, with sizes that are symbols."""

import jax
import numpy as np
import pytest
from jax import export

import xlaops
from helpers import refused, sharing_a_device
from xlaops import moe


def exported(function, arrays, shapes, platform="cpu"):
    specs = export.symbolic_args_specs(arrays, shapes)
    return export.export(jax.jit(function), platforms=[platform])(*specs)


def test_a_ragged_product_and_its_gradients_take_symbols():
    def step(lhs, rhs, sizes):
        product = jax.vmap(lambda lhs, rhs: xlaops.ragged_dot(lhs, rhs, sizes), (0, None))
        result, pull = jax.vjp(product, lhs, rhs)
        return result, *pull(result)

    arrays = np.arange(840, dtype="f4").reshape(2, 140, 3) % 5, np.ones((2, 3, 4), "f4")
    arrays, shapes = (*arrays, np.array([100, 4], "int32")), ("b, m, k", "_, k, n", "_")
    got = exported(step, arrays, shapes).call(*arrays)
    jax.tree.map(np.testing.assert_array_equal, got, jax.jit(step)(*arrays))
    assert "ragged_dot" in exported(step, arrays, shapes, "tpu").mlir_module()


@pytest.mark.parametrize("shapes", [("m, k", "_, j, n", "_"), ("m, k", "g, k, n", "g")])
def test_its_factors_need_one_k_and_a_fixed_number_of_groups(shapes):
    with refused("symbolic_size", "one k and no symbol for groups"):
        arrays = np.ones((4, 2), "f4"), np.ones((3, 2, 2), "f4"), np.arange(3, dtype="int32")
        exported(xlaops.ragged_dot, arrays, shapes)


def there_and_back(x, ids, weights):
    plan = moe.route(ids, num_experts=4)
    return moe.combine(moe.dispatch(x, plan), plan, weights)


def to_members(x, ids, _):
    return xlaops.dispatch(x, ids[:, 0], capacity=4)[0]


@pytest.mark.parametrize(
    ("function", "shapes", "name"),
    [
        (there_and_back, ("_, t, _", "_, t, _", "_, t, _"), "expert_ids"),
        (there_and_back, ("_, _, w", "...", "..."), "x"),
        (there_and_back, ("...", "...", "_, _, k"), "weights"),
        (to_members, ("_, t, _", "_, t, _", "..."), "rows"),
        (jax.vmap(there_and_back, (1, None, None)), ("_, _, b", "...", "..."), "vmap"),
        (jax.vmap(there_and_back), ("_, b, _",) * 3, "vmap"),
    ],
)
def test_a_routing_takes_none(function, shapes, name):
    arrays = np.ones((2, 3, 2), "f4"), np.ones((2, 3, 2), "i4"), np.ones((2, 3, 2), "f4")
    with refused("symbolic_size", f"{name} has the shape", "pad the tokens"):
        exported(sharing_a_device(function, 2), arrays, shapes)
