"""Every op that needs no replicas, under JAX's transforms."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from every_op import COLLECTIVES, OPS, typical_call
from fuzzing.breakage import tensors_of, with_tensors
from helpers import in_own_shard_map
from xlaops import raw_ops

STATELESS = [op for op in OPS if op not in (*COLLECTIVES, "XlaSend", "XlaRecv", "XlaReplicaId")]


def sample_arrays(call, *batch):
    random = np.random.default_rng(0)
    return [
        (3 * random.random((*batch, *s.shape)) - (s.dtype == bool) * 2).clip(0).astype(s.dtype)
        for s in tensors_of(call)
    ]


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        *((op, {}) for op in STATELESS),
        ("XlaReduce", {"reducer": lambda a, b: jnp.where(a > b, a, b)}),
        ("XlaReduceWindow", {"computation": lambda a, b: jnp.where(a > b, a, b)}),
        ("XlaScatter", {"update_computation": jnp.subtract}),
    ],
)
def test_vmap_agrees_with_a_loop(op, changes):
    call = {**typical_call(op), **changes}
    arrays = sample_arrays(call, 3)

    def run(*tensors):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, tensors)))

    for axes in {(0,) * len(arrays), (0, *[None] * (len(arrays) - 1))}:
        pairs = list(zip(arrays, axes, strict=True))
        batched = jax.jit(jax.vmap(run, axes))(*(x[0] if axis is None else x for x, axis in pairs))
        for k in range(3):
            expected = run(*(x[0 if axis is None else k] for x, axis in pairs))
            for got, wanted in zip(batched, expected, strict=True):
                np.testing.assert_allclose(
                    np.float32(got[k]), np.float32(wanted), rtol=1e-4, atol=1e-5
                )


@pytest.mark.parametrize("op", STATELESS)
def test_in_a_users_shard_map_with_only_one_input_varying(op):
    call = typical_call(op)
    first, *others = (x if i == 0 else x[0] for i, x in enumerate(sample_arrays(call, 2)))

    def run(x):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, [x, *others])))

    if op == "XlaWhile":
        # As in lax.while_loop, a state that starts the same everywhere must stay so.
        first, others = first[:, None, None] + np.zeros((2, 3), "f4"), []
        call["input"], call["cond"], call["body"] = (
            call["input"][1:],
            lambda x: x[0, 0] < 3,
            lambda x: x + 1,
        )
    for got, wanted in zip(in_own_shard_map(run, 2)(first), run(first[1]), strict=True):
        np.testing.assert_allclose(np.float32(got[1]), np.float32(wanted), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("op", [op for op in STATELESS if op not in ("XlaIf", "XlaWhile")])
def test_an_input_whose_type_says_that_it_is_sharded(op):
    call = typical_call(op)
    first, *others = sample_arrays(call)
    mesh = jax.make_mesh((len(first),), ("x",), (AxisType.Explicit,))
    sharded = jax.device_put(first, NamedSharding(mesh, PartitionSpec("x")))

    def run(x):
        return jax.tree.leaves(getattr(raw_ops, op)(**with_tensors(call, [x, *others])))

    for got, wanted in zip(run(sharded), run(first), strict=True):
        np.testing.assert_allclose(np.float32(got), np.float32(wanted), rtol=1e-4, atol=1e-5)


def opcodes(function, *arrays):
    text = jax.jit(function).lower(*arrays).compile().as_text()
    return sorted(re.findall(r"= \S+ ([a-z-]+)\(", text))


@pytest.mark.parametrize(
    ("op", "by_hand"),
    [
        ("XlaDot", lambda a, b: lax.dot_general(a, b, (([2], [1]), ([0], [0])))),
        (
            "XlaGather",
            lambda x, i: lax.gather(
                x, i, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4), mode="clip"
            ),
        ),
        (
            "XlaScatter",
            lambda x, i, u: lax.scatter_add(x, i, u, lax.ScatterDimensionNumbers((1,), (0,), (0,))),
        ),
    ],
)
def test_an_op_adds_nothing_to_the_program(op, by_hand):
    call = typical_call(op)
    arrays = sample_arrays(call)
    assert opcodes(lambda *xs: getattr(raw_ops, op)(**with_tensors(call, xs)), *arrays) == opcodes(
        by_hand, *arrays
    )


@pytest.mark.parametrize(
    ("op", "name"), [("XlaSelectAndScatter", "select_and_scatter"), ("XlaVariadicSort", "sort")]
)
def test_an_op_lowers_to_xlas_own_and_not_to_a_loop(op, name):
    call = typical_call(op)
    text = (
        jax.jit(lambda *xs: getattr(raw_ops, op)(**with_tensors(call, xs)))
        .lower(*sample_arrays(call))
        .as_text()
    )
    assert f"stablehlo.{name}" in text and "while" not in text
