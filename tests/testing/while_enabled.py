"""`enable` cannot be undone, so `test_enable.py` runs these in a process of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import xlaops
from helpers import refused
from testing.exchanges import (
    CAPACITY,
    LINE,
    ROWS,
    Exchange,
    gradient_of,
    lowered_for_accelerators,
    on_grid,
)

LOWERED_BEFORE = lowered_for_accelerators()
EMPTY = jax.jit(lambda: lax.empty((2,), "float32"))
EMPTY()
xlaops.testing.enable()
xlaops.testing.enable()


def test_other_platforms_get_the_same_programs():
    assert lowered_for_accelerators() == LOWERED_BEFORE


@pytest.mark.parametrize(
    ("exchange", "check_vma"),
    [
        (Exchange(), False),
        (Exchange(("e", "d"), None, ((0, 2, 1, 3),)), True),
        (Exchange(("d", "e"), [[3, 0], [1, 2]], ((3, 0), (1, 2))), True),
    ],
)
def test_values_and_gradients(exchange, check_vma):
    def run(operand, output):
        return on_grid(exchange.on_one_device, check_vma)(operand, output, *exchange.flat_vectors())

    arrays = exchange.operand, exchange.output
    assert_array_equal(jax.jit(run)(*arrays), exchange.expected(*arrays))
    for got, expected in zip(
        gradient_of(run)(*arrays), gradient_of(exchange.expected)(*arrays), strict=True
    ):
        assert_allclose(got, expected, rtol=1e-5)


def test_a_second_derivative_through_an_output_that_does_not_vary():
    exchange = Exchange()

    def body(operand, *vectors):
        return exchange.on_one_device(operand, jnp.zeros((CAPACITY, 2)), *vectors)

    def second(run):
        first = jax.grad(lambda x: (jax.checkpoint(run)(x) ** 3).sum())
        return jax.jit(jax.grad(lambda x: (first(x) ** 2).sum()))(exchange.operand)

    got = second(lambda x: on_grid(body)(x, *exchange.flat_vectors()))
    assert_allclose(got, second(lambda x: exchange.expected(x, 0 * exchange.output)), rtol=1e-4)


def broken(exchange, vector, value):
    """With one wrong entry, on the last device alone."""
    vectors = exchange.vectors.copy()
    vectors[vector, 3, np.argmax(vectors[1, 3] > 0)] = value
    return vectors.reshape(4, -1)


def test_a_fault_in_one_group_raises_on_every_device_and_the_next_call_works():
    exchange = Exchange()

    def body(operand, output, *vectors):
        def layer(carry, _):
            result = exchange.on_one_device(operand, carry, *vectors)
            return result + 0 * lax.psum(result, "d") + 0 * lax.psum(carry, ("d", "e")), None

        return lax.scan(layer, output, length=2)[0]

    run, arrays = jax.jit(on_grid(body)), (exchange.operand, exchange.output)
    faults = {
        "reads_in_bounds": (0, ROWS),
        "sizes_not_negative": (1, -1),
        "sizes_agree": (1, 3),
        "writes_in_bounds": (2, CAPACITY),
        "writes_disjoint": (2, 0),
    }
    for rule, fault in faults.items():
        with pytest.raises(Exception, match=rf"{LINE}: along 'e', at 'd' = 1: .*replica.*{rule}"):
            run(*arrays, *broken(exchange, *fault)).block_until_ready()
        assert_array_equal(run(*arrays, *exchange.flat_vectors()), exchange.expected(*arrays))


def test_a_gradient_that_needs_no_forward_pass_is_checked_too():
    exchange = Exchange()
    run, vectors = on_grid(exchange.on_one_device), broken(exchange, 2, 0)
    gradient = jax.jit(jax.grad(lambda x: run(x, exchange.output, *vectors).sum()))
    with pytest.raises(Exception, match=f"{LINE}.*output_offsets overlap"):
        gradient(exchange.operand).block_until_ready()


def test_an_exchange_that_only_some_groups_reach_waits_for_no_other():
    exchange = Exchange()

    def body(operand, output, *vectors):
        swap = jax.jit(lambda: exchange.on_one_device(operand, output, *vectors))
        return lax.cond(lax.axis_index("d") == 1, swap, lambda: output)

    arrays = exchange.operand, exchange.output
    got = jax.jit(on_grid(body))(*arrays, *exchange.flat_vectors())
    assert_array_equal(got[2 * CAPACITY :], exchange.expected(*arrays)[2 * CAPACITY :])
    assert_array_equal(got[: 2 * CAPACITY], exchange.output[: 2 * CAPACITY])


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: jax.checkpoint(jax.jit(f))])
def test_nor_does_one_that_all_groups_reach_first(wrap):
    exchange = Exchange()
    swap = wrap(exchange.on_one_device)

    def body(operand, output, *vectors):
        first = swap(operand, output, *vectors)
        return lax.cond(lax.axis_index("d") == 1, swap, lambda *_: first, operand, first, *vectors)

    arrays = exchange.operand, exchange.output
    got = jax.jit(on_grid(body))(*arrays, *exchange.flat_vectors())
    assert_array_equal(got, exchange.expected(*arrays))


def test_each_example_of_a_vmap_keeps_to_its_own_rows():
    exchange = Exchange()
    arrays, right = (exchange.operand, exchange.output), exchange.flat_vectors()

    def body(operand, output, *vectors):
        examples = jax.vmap(exchange.on_one_device, (None, None, 1, 1, 1, 1))
        return examples(operand, output, *vectors)[0]

    jitted = jax.jit(on_grid(body, False))

    def run(first):
        return jitted(*arrays, *np.stack([first, right], 2)).block_until_ready()

    assert_array_equal(run(right), exchange.expected(*arrays))
    for rule, fault in {"reads_in_bounds": (0, ROWS), "writes_in_bounds": (2, CAPACITY)}.items():
        with pytest.raises(Exception, match=f"{LINE}.*{rule}"):
            run(broken(exchange, *fault))


def test_nested_vmaps_and_their_gradient():
    exchange = Exchange()
    arrays, right = (exchange.operand, exchange.output), exchange.flat_vectors()

    def body(*operands):
        copies = (jnp.broadcast_to(x, (2, 3, *x.shape)) for x in operands)
        return jax.vmap(jax.vmap(exchange.on_one_device))(*copies)[1, 2]

    def run(operand, output):
        return on_grid(body, False)(operand, output, *right)

    got, expected = (gradient_of(each)(*arrays)[0] for each in (run, exchange.expected))
    assert_allclose(got, expected, rtol=1e-5)


def test_a_program_for_two_platforms_still_lowers():
    exchange = Exchange()
    arrays = exchange.operand, exchange.output, *exchange.flat_vectors()
    traced = jax.jit(on_grid(exchange.on_one_device)).trace(*arrays)
    assert "ragged_all_to_all" in traced.lower(lowering_platforms=("tpu", "cpu")).as_text()


def test_outside_jit_too_there_is_a_line_and_rows_that_are_read_twice_add_up():
    exchange = Exchange()
    run, arrays = on_grid(exchange.on_one_device, False), (exchange.operand, exchange.output)
    with pytest.raises(Exception, match=f"{LINE}.*writes_disjoint"):
        run(*arrays, *broken(exchange, 2, 0)).block_until_ready()
    back = jax.vjp(lambda x: run(x, exchange.output, *exchange.flat_vectors()), arrays[0])[1]
    expected = jax.jit(lambda: jax.vjp(exchange.expected, *arrays)[1](exchange.output))()[0]
    assert_allclose(back(exchange.output)[0], expected, rtol=1e-5)


def test_pmap_and_offsets_of_any_one_integer_type():
    def body(x, starts_dtype="uint8"):
        ones, me = jnp.ones(2, "uint8"), lax.axis_index("i").astype("uint8")
        vectors = jnp.arange(2, dtype=starts_dtype), ones, jnp.stack([me, me]), ones
        return lax.ragged_all_to_all(x, jnp.zeros_like(x), *vectors, axis_name="i")

    x = np.array([[True, True], [False, True]])
    assert_array_equal(jax.pmap(body, "i")(x), x.T)
    with refused("index_vectors_equal", "input_offsets is int16", "send_sizes is uint8"):
        jax.pmap(lambda x: body(x, "int16"), "i")(x)


def test_an_axis_that_is_left_to_the_compiler():
    exchange = Exchange()
    run = on_grid(exchange.on_one_device, in_specs=P("e"), out_specs=P("e"), axis_names={"e"})
    arrays = exchange.operand, exchange.output
    halves = (array[: len(array) // 2] for array in (*arrays, *exchange.flat_vectors()))
    assert_array_equal(jax.jit(run)(*halves), exchange.expected(*arrays)[: 2 * CAPACITY])


def test_shapes_go_through_the_spec():
    exchange = Exchange()
    with refused("same_rows", LINE, "may differ only in dimension 0"):
        jax.jit(on_grid(exchange.on_one_device))(
            exchange.operand, exchange.output[:, :1], *exchange.flat_vectors()
        )


def test_empty_is_conspicuous():
    floats = ["bfloat16", "float8_e4m3fn", "complex64"]
    others = {"int32": 2**31 - 1, "uint8": 255, "bool": True}
    key = jax.eval_shape(jax.random.key, 0).dtype
    *arrays, keys = jax.jit(lambda: [lax.empty((2,), t) for t in (*floats, *others, key)])()
    assert all(np.isnan(array).all() for array in map(np.asarray, (EMPTY(), *arrays[:3])))
    assert [array.tolist() for array in arrays[3:]] == [[value] * 2 for value in others.values()]
    assert (np.asarray(jax.random.key_data(keys)) == 2**32 - 1).all()


def test_empty_keeps_its_sharding():
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        array = lax.empty((4,), "float32", out_sharding=P("i"))
    assert array.sharding == NamedSharding(mesh, P("i")) and np.isnan(np.asarray(array)).all()
