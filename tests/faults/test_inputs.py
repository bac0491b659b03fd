"""Ordinary input that was refused, or was taken for something else."""

import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from numpy.testing import assert_array_equal

import xlaops
from helpers import every_way_to_replicate, refused
from xlaops import raw_ops
from xlaops._cli import main

KEYS = random.split(random.key(0, impl="rbg"), (2, 4))


def assert_same_keys(got, expected):
    assert got.dtype == expected.dtype
    assert_array_equal(random.key_data(got), random.key_data(expected))


@every_way_to_replicate
def test_keys_move_among_replicas(replicate):
    def run(keys):
        swapped = xlaops.all_to_all(keys, split_dimension=0, concat_dimension=0)
        return swapped, xlaops.collective_permute(keys, [[0, 1], [1, 0]])

    swapped, permuted = replicate(run, 2)(KEYS)
    assert_same_keys(swapped, KEYS.reshape(2, 2, 2).swapaxes(0, 1).reshape(2, 4))
    assert_same_keys(permuted, KEYS[::-1])


def test_keys_are_sliced_and_carried():
    key = KEYS[0, 0]
    assert_same_keys(xlaops.dynamic_slice(KEYS, [1, 1], [1, 2]), KEYS[1:, 1:3])
    _, end = xlaops.while_loop(
        [0, key], lambda i, _: i < 1, lambda i, k: (i + 1, random.fold_in(k, 7))
    )
    assert_same_keys(end, random.fold_in(key, 7))
    assert xlaops.cond(True, [key], random.uniform, random.normal)[0] == random.uniform(key)
    assert_same_keys(xlaops.optimization_barrier([1.0, key])[1], key)


def test_keys_are_not_numbers_and_have_no_hidden_dimension():
    with refused("dtype", "input holds typed PRNG keys", "key_data"):
        xlaops.sort(KEYS)
    with pytest.raises(xlaops.InvalidArgumentError, match="concat_dimension"):
        xlaops.replicate(lambda keys: xlaops.all_gather(keys, concat_dimension=1), 2)(KEYS)


@pytest.mark.parametrize("value", [np.inf, jnp.asarray(np.inf), np.nan])
def test_a_value_that_a_narrow_float_lacks(value):
    with refused("float_range", "init_value holds", "float4_e2m1fn lacks", "6.0"):
        xlaops.reduce(np.ones(2, jnp.float4_e2m1fn), value, [0], jnp.minimum)


def test_the_largest_value_serves_for_infinity():
    x = np.array([3, 2], jnp.float8_e4m3fn)
    with refused("float_range", "448"):
        xlaops.reduce_window(x, np.inf, jnp.minimum, [2])
    assert xlaops.reduce_window(x, 448, jnp.minimum, [2]) == 2
    assert xlaops.reduce(x.astype(jnp.float8_e5m2), np.inf, [0], jnp.minimum) == 2


def test_strings_as_tensorflow_gives_them():
    x = np.float32([[1, 2], [3, 4]])
    assert_array_equal(raw_ops.XlaEinsum(x, x, b"ij,ij->i"), [5, 25])
    assert raw_ops.XlaSvd(x, 9, 1e-6, precision_config="")[0].shape == (2,)
    assert_array_equal(raw_ops.XlaSharding(x, ""), x)
    with refused("type", "valid Unicode"):
        raw_ops.XlaEinsum(x, x, b"\xff")


def test_another_librarys_tensor_is_told_how_to_cross():
    tensor = SimpleNamespace(shape=(2,), dtype="torch.float32", __array__=None)
    with refused("dtype", "another library's", "torch.float32", "np.asarray"):
        xlaops.sort(tensor)


def test_a_sharding_by_named_axes_is_not_taken_for_no_sharding():
    with refused("tiles_not_names", "named_sharding"):
        xlaops.sharding(np.ones(4, np.float32), b"\x72\x02\x12\x00")


@pytest.mark.parametrize(
    "op",
    [xlaops.reduce_scatter, lambda x: xlaops.all_to_all(x, split_dimension=0, concat_dimension=0)],
)
def test_a_symbolic_size_must_divide_for_every_value(op):
    def result(size):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"2, {size}"), np.float32)
        return jax.eval_shape(jax.vmap(op, axis_name="replica"), x)

    assert result("4*n").shape[0] == 2
    with refused("symbolic_size_divisible", "2*n + 1", "multiple of 2"):
        result("2*n+1")


@pytest.mark.parametrize("text", ["f8[2]", "float[2]", "c8[2]", "d[2]", "f32[2,048]", "f32[-3]"])
def test_the_command_guesses_no_type(text, capsys):
    assert main(["infer", "XlaSort", f"input={text}"])
    printed = capsys.readouterr()
    assert not printed.out and "None" not in printed.err


@pytest.mark.parametrize(
    ("source", "key"),
    [
        ("print('hello')\nf = lambda a, b: print(a) or a", "results"),
        ("f = lambda a, b: a & b", "error"),
        ("import a_module_that_is_absent", "error"),
    ],
)
def test_the_commands_json_stays_clean(source, key, tmp_path, capsys):
    (tmp_path / "user.py").write_text(source)
    call = ["input=f32[3]", "init_value=f32[]", "dimensions_to_reduce=[0]", "--json"]
    status = main(["infer", "XlaReduce", *call, f"reducer={tmp_path}/user.py:f"])
    assert (status, list(json.loads(capsys.readouterr().out))) == (key == "error", [key])


def test_two_bit_integers_are_sorted_with_other_tensors():
    keys, values = np.array([1, -2, 0], jnp.int2), np.array([5, 6, 7], jnp.bfloat16)
    by_comparator = xlaops.variadic_sort([keys, values], 0, lambda a, b, *_: a < b)
    for results in (xlaops.key_value_sort(keys, values), by_comparator):
        assert [x.tolist() for x in results] == [[-2, 0, 1], [6, 7, 5]]


def test_two_bit_integers_are_reduced_with_other_tensors():
    tensors = [np.array([[1, -2], [0, 1]], dtype) for dtype in (jnp.int2, np.int32)]
    results = xlaops.variadic_reduce(tensors, [0, 0], [0], lambda a, b, c, d: (a + c, b + d))
    assert [x.tolist() for x in results] == [[1, -1]] * 2
