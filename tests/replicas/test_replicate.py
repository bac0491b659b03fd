import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import xlaops
from forked import printed_by
from helpers import on_linux, refused

on_devices_and_shared = pytest.mark.parametrize("count", [4, 12])


def test_each_replica_gets_a_device_while_they_last():
    assert len(xlaops.replicate(xlaops.replica_id, 8)().devices()) == 8
    assert len(xlaops.replicate(xlaops.replica_id, 9)().devices()) == 1


@on_devices_and_shared
def test_pytrees_shared_arguments_and_keywords(count):
    def fn(pair, scale, mode, *, shift):
        assert mode == "text"
        return {"total": lax.psum(pair["a"], "i") * scale + shift, "column": pair["b"], "one": 1}

    ids, columns = np.arange(count), np.arange(2 * count).reshape(2, count)
    run = xlaops.replicate(fn, count, in_axes=({"a": 0, "b": -1}, None, None), axis_name="i")
    result = run({"a": ids, "b": columns}, 2.0, "text", shift=ids)
    np.testing.assert_array_equal(result["total"], 2 * ids.sum() + ids)
    np.testing.assert_array_equal(result["column"], columns.T)
    np.testing.assert_array_equal(result["one"], np.ones(count))


@on_devices_and_shared
def test_transforms_of_arrays_that_are_committed_elsewhere(count):
    x = jax.device_put(jnp.ones((count, 3)), jax.devices()[7])
    total = xlaops.replicate(xlaops.cross_replica_sum, count)
    assert (total(x) == count).all()
    assert (jax.grad(lambda x: total(x).sum())(x) == count).all()
    assert (jax.jit(total)(np.asarray(x)) == count).all()


@on_devices_and_shared
def test_a_repeated_call_goes_straight_to_jit(count, monkeypatch):
    run = xlaops.replicate(lambda x, by: (x["a"] * by, x["b"]), count, in_axes=(0, None))
    first = run({"a": jnp.ones(count), "b": np.ones(count, np.int8)}, 2.0)
    run({"a": first[0], "b": first[1]}, 3)
    monkeypatch.setattr("xlaops._ops.replicas.replicate._flattened", None)
    assert (run({"a": jnp.ones(count), "b": np.ones(count, np.int8)}, 3.0)[0] == 3).all()
    assert (run({"a": first[0], "b": first[1]}, 3)[0] == 6).all()


@on_devices_and_shared
def test_a_call_is_checked_whatever_came_before(count):
    run = xlaops.replicate(lambda x: x + 1, count)
    for valid in (np.ones(count, np.int32), np.ones(count, np.int64), jnp.ones(count, int)):
        assert (run(valid) == 2).all()
    assert (run(jax.device_put(jnp.ones(count, int), jax.devices()[7])) == 2).all()
    with refused("integer_range"):
        run(np.full(count, 2**40))
    with refused("replica_axis", f"must hold {count} replicas"):
        run(jnp.ones(count + 1, int))
    with refused("replica_axis", "a list is a pytree"):
        run([1.0] * count)


@on_devices_and_shared
def test_collectives_inside_control_flow_and_inner_jits(count):
    @jax.jit
    def rotate(x):
        return xlaops.collective_permute(x, [[k, (k + 1) % count] for k in range(count)])

    def fn(x):
        _, x = xlaops.while_loop([0, x], lambda i, x: i < 2, lambda i, x: (i + 1, rotate(x)))
        return xlaops.cond(True, [x], rotate, lambda x: x)[0]

    for axis_name in ("a", "b"):
        result = xlaops.replicate(fn, count, axis_name=axis_name)(np.arange(count))
        np.testing.assert_array_equal(result, np.roll(np.arange(count), 3))


def test_nesting_binds_the_innermost_axis():
    def inner(x):
        return xlaops.cross_replica_sum(x), xlaops.cross_replica_sum(x, axis_name="outer")

    x = np.arange(6).reshape(2, 3)
    rows, columns = xlaops.replicate(xlaops.replicate(inner, 3), 2, axis_name="outer")(x)
    assert rows.tolist() == [[3] * 3, [12] * 3] and columns.tolist() == [[3, 5, 7]] * 2


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["replica", "other"])
def test_with_a_mesh_of_the_users_own(name, axis_type):
    mesh = jax.make_mesh((8,), (name,), (axis_type,))
    with jax.set_mesh(mesh):
        assert xlaops.replicate(xlaops.cross_replica_sum, 8)(np.ones(8)).tolist() == [8] * 8
    for count in (8, 16):
        x = jax.device_put(np.ones(count), NamedSharding(mesh, PartitionSpec(name)))
        total = xlaops.replicate(
            lambda x, n=count: xlaops.cross_replica_sum(x, np.arange(n).reshape(-1, 2)), count
        )
        assert total(x).tolist() == [2] * count


def test_random_keys_are_arrays_like_any_other():
    keys = jax.random.split(jax.random.key(0), 4)
    np.testing.assert_array_equal(
        xlaops.replicate(jax.random.bits, 4)(keys), jax.vmap(jax.random.bits)(keys)
    )


@pytest.mark.parametrize(
    ("arguments", "options", "constraint", "phrase"),
    [
        ([np.zeros(3)], {}, "replica_axis", "args[0] has shape (3,), but axis 0 must hold 2"),
        ([[1, 2]], {}, "replica_axis", "a list is a pytree"),
        ([np.zeros(2)], {"in_axes": (0, 0)}, "in_axes", "1 arguments"),
        ([np.zeros(2)], {"in_axes": "0"}, "in_axes", "integers or None"),
        ([np.array(["a", "b"])], {}, "dtype", "args[0]"),
        ([np.array([2**40 + 5, 0])], {}, "integer_range", "jax_enable_x64"),
        ([], {"axis_name": []}, "type", "axis_name"),
    ],
)
def test_bad_arguments(arguments, options, constraint, phrase):
    with refused(constraint, phrase):
        xlaops.replicate(lambda x: x, 2, **options)(*arguments)


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", None, True, 2**70])
def test_bad_counts(count):
    with pytest.raises(xlaops.InvalidArgumentError, match="num_replicas"):
        xlaops.replicate(lambda: 0, count)


CALLS_OF_128_MIB = {
    "dense": "replicate(partial(xlaops.all_to_all, split_dimension=0, concat_dimension=0), n)(x)",
    "ragged": "replicate(xlaops.ragged_all_to_all, n)(x, 0 * x, starts, ones, starts.T, ones)",
}


@on_linux
@pytest.mark.parametrize("kind", CALLS_OF_128_MIB)
def test_256_replicas_share_one_device_in_memory_proportional_to_the_data(kind):
    growth = printed_by(f"""
        import numpy as np, xlaops
        from functools import partial
        from process_memory import current, peak
        xlaops.replicate(xlaops.replica_id, 2)().block_until_ready()
        idle, n = current(), 256
        x = np.arange(n * n * 512, dtype="int32").reshape(n, n, 512)
        starts, ones = np.tile(np.arange(n), (n, 1)), np.ones((n, n), int)
        result = np.asarray(xlaops.{CALLS_OF_128_MIB[kind]})
        print(peak() - idle)
        assert np.array_equal(result, x.swapaxes(0, 1))
    """)
    assert int(growth) < 1 << 30


def swap(x):
    return xlaops.all_to_all(x, split_dimension=0, concat_dimension=0)


def test_a_loop_of_calls_that_nobody_waits_for_ends():
    source = """
import faulthandler, jax, numpy as np, xlaops
jax.config.update("jax_num_cpu_devices", 8)
faulthandler.dump_traceback_later(200, exit=True)
step = xlaops.replicate(lambda x: xlaops.all_to_all(x, split_dimension=0, concat_dimension=0), 8)
x = start = np.arange(64.0).reshape(8, 8)
for _ in range(1000):
    x = step(x)
assert (np.asarray(x) == start).all()
"""
    printed_by(source)


def test_a_saved_executable_runs_in_a_process_that_lowered_nothing():
    compiled = jax.jit(xlaops.replicate(swap, 1024)).lower(jnp.ones((1024, 1024))).compile()
    assert "xlaops" in compiled.as_text()
    saved = pickle.dumps(serialize_executable.serialize(compiled))
    source = f"""
import pickle, jax, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load
from xlaops import replicate
run = deserialize_and_load(*pickle.loads({saved!r}), execution_devices=jax.devices()[:1])
assert (run(np.tri(1024, dtype="float32")) == np.tri(1024).T).all()
"""
    printed_by(source)
