"""Rows that travel as float8."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers import assert_same_bits, in_own_shard_map, sharing_a_device
from moe import by_loops
from xlaops import moe
from xlaops._ops.experts import float8
from xlaops._ops.generated.dtypes import XLA_NAMES

WIRES = [name for name in XLA_NAMES if name.startswith("float8") and "e8m0" not in name]


def there_and_back(x, wire):
    run = jax.jit(lambda x: float8.decoded(float8.encoded(x, wire), x.shape[1:], x.dtype))
    return np.asarray(run(x))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("wire", "dtype"),
    [
        *((wire, "float32") for wire in WIRES),
        ("float8_e4m3fn", "float64"),
        ("float8_e5m2", "bfloat16"),
    ],
)
def test_each_row_is_rounded_at_its_own_scale(wire, dtype):
    reach = 300 if dtype == "float64" else 28
    x = (
        np.random.default_rng(0).normal(size=(40, 2, 9)).astype("f2")
        * np.logspace(-reach, reach, 40)[:, None, None]
    )
    x = x.astype(dtype)
    x[3] = 0
    assert_same_bits(there_and_back(x, np.dtype(wire)), by_loops.rounded(x[None], wire)[0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_extremes_stay_finite_and_what_is_not_finite_spoils_no_other_entry(dtype):
    info = jnp.finfo(dtype)
    x = np.array([[info.max, info.min], [info.tiny, 0], [np.nan, 3], [-np.inf, 1e3]], dtype)
    got = there_and_back(x, np.dtype("float8_e5m2")).astype(float)
    np.testing.assert_allclose(got, x.astype(float), rtol=0.13)


@pytest.mark.parametrize("replicate", [in_own_shard_map, sharing_a_device])
def test_gradients_and_exact_leaves_are_not_rounded(replicate):
    random, ids = np.random.default_rng(0), np.array([[1, 0, -1], [1, 1, 0]])
    x, tags = random.normal(size=(2, 3, 5)).astype("f4"), np.arange(1001, 1007).reshape(2, 3)
    cotangent = 1e-20 * random.normal(size=(2, 6, 5)).astype("f4")

    def results(wire_dtype):
        def send(x, tags, ids):
            return moe.dispatch([x, tags], moe.route(ids, num_experts=2), wire_dtype=wire_dtype)

        run = replicate(send, 2)
        rows, pull, sent_tags = jax.vjp(lambda x: tuple(run(x, tags, ids)), x, has_aux=True)
        return np.asarray(rows), sent_tags, *pull(cotangent)

    (rows, *exact), (narrow_rows, *others) = results(None), results("float8_e4m3fn")
    np.testing.assert_array_equal(narrow_rows, by_loops.rounded(rows, "float8_e4m3fn"))
    assert (narrow_rows != rows).any()
    for got, wanted in zip(others, exact, strict=True):
        assert_same_bits(got, wanted)
