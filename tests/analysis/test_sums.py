"""`missing_sum`."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental.pallas.ops.tpu.megablox import gmm
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops

MESH = AbstractMesh((2, 2), ("data", "model"), (AxisType.Auto,) * 2)
PRODUCTS = {
    "dot": jnp.matmul,
    "ragged_dot": lambda x, w: lax.ragged_dot(x, w[None], jnp.array([len(x)])),
    "kernel": lambda x, w: gmm(x, w[None], jnp.array([len(x)])),
}


def rules(body, around=lambda f: f):
    """`body` has its rows cut along `data`, and the dimension that it sums over along `model`."""
    both = P("data", "model")
    specs = {"in_specs": (both, P("model")), "out_specs": both, "check_vma": False}
    arrays = [jax.ShapeDtypeStruct(each, "float32") for each in [(768, 256), (256, 512)]]
    findings = xlaops.check(around(jax.shard_map(body, mesh=MESH, **specs)), *arrays)
    return [each.rule for each in findings]


def piece(y, shift=0):
    return lax.dynamic_slice_in_dim(y, (lax.axis_index("model") + shift) % 2 * 256, 256, 1)


def scattered(y, axis="model"):
    return lax.psum_scatter(y, axis, scatter_dimension=1, tiled=True)


def by_a_ring(y):
    return lax.ppermute(piece(y, 1), "model", [(0, 1), (1, 0)]) + piece(y)


WRONG = {
    "no sum": piece,
    "a sum along the wrong axis": lambda y: piece(lax.psum(y, "data")),
    "a scatter along the wrong axis": lambda y: scattered(y, "data"),
    "moved on the way": lambda y: 2 * piece(y)[jnp.arange(len(y))[::-1]],
}
RIGHT = {
    "a sum": lambda y: piece(lax.psum(y, "model")),
    "a scatter": scattered,
    "a ring": by_a_ring,
    "an all_to_all": lambda y: sum(jnp.split(lax.all_to_all(y, "model", 1, 0, tiled=True), 2)),
    "the terms, for the caller to add up": lambda y: y[:, None],
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_term_is_no_piece_of_the_sum(product):
    for name, finish in (WRONG | RIGHT).items():
        found = rules(lambda x, w, finish=finish: finish(PRODUCTS[product](x, w)))
        assert found == ["missing_sum"] * (name in WRONG), name


def test_under_grad():
    def gradient(run):
        return jax.grad(lambda *args: jnp.sin(run(*args)).sum(), (0, 1))

    for name, finish in (WRONG | RIGHT).items():
        found = rules(lambda x, w, finish=finish: jnp.tanh(finish(x @ w)), gradient)
        assert found == ["missing_sum"] * (name in WRONG), name
