"""What xlaops does for a sharded JAX program, on a laptop. `make demo` runs this."""

import textwrap
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops
from xlaops import moe

REPLICAS = 8


def careless_step(weights: Array, gradient: Array) -> Any:
    return lax.cond(
        jnp.isfinite(gradient).all(),
        lambda: weights - lax.pmean(gradient, "data"),
        lambda: weights,
    )


def check_a_plain_program() -> None:
    mesh = AbstractMesh((256,), ("data",), (AxisType.Auto,))
    rows = P("data")
    run = jax.shard_map(careless_step, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    shape = jax.ShapeDtypeStruct((1 << 20, 4096), "float32")
    print("1. A plain JAX program for 256 devices, traced and never run")
    for finding in xlaops.check(run, shape, shape):
        print(textwrap.fill(str(finding), 100, break_on_hyphens=False))


def expert_layer(x: Array, ids: Array, gates: Array, weights: Array) -> tuple[Array, Array]:
    plan = moe.route(ids, num_experts=REPLICAS * len(weights))
    rows = xlaops.ragged_dot(moe.dispatch(x, plan), weights, plan.group_sizes)
    return moe.combine(rows, plan, weights=gates), plan.group_sizes


def route_to_experts() -> None:
    random = np.random.default_rng(0)
    x, gates = (random.random((REPLICAS, 32, n), np.float32) for n in (16, 2))
    weights = random.random((REPLICAS, 2, 16, 16), np.float32)
    ids = random.integers(2 * REPLICAS, size=gates.shape)
    result, sizes = xlaops.replicate(expert_layer, REPLICAS)(x, ids, gates, weights)
    dense = np.einsum("rtd,rtk,rtkde->rte", x, gates, weights.reshape(-1, 16, 16)[ids])
    np.testing.assert_allclose(result, dense, rtol=1e-4)
    print(f"\n2. Top-2 of 16 experts on {len(result.devices())} device(s), equal to a dense layer")
    print("rows for each expert:", *np.ravel(sizes))


def ask_the_specs() -> None:
    call: dict[str, Any] = {"split_dimension": 1, "concat_dimension": 0, "num_replicas": REPLICAS}
    spec = xlaops.TensorSpec((None, 64), "bfloat16")
    print("\n3. XLA's shape rules, with no compiler")
    print(spec, "->", *xlaops.infer("AllToAll", input=spec, **call))
    try:
        xlaops.infer("AllToAll", input=xlaops.TensorSpec((4, 60), "bfloat16"), **call)
    except xlaops.InvalidArgumentError as error:
        print(str(error).splitlines()[0])


def with_numpy(stacked: np.ndarray) -> np.ndarray:
    _, rows, columns = stacked.shape
    blocks = stacked.reshape(REPLICAS, rows, REPLICAS, columns // REPLICAS)
    return blocks.transpose(2, 0, 1, 3).copy().reshape(REPLICAS, REPLICAS * rows, -1)


def on_host(stacked: np.ndarray) -> np.ndarray:
    return xlaops.host.all_to_all(stacked, split_dimension=1, concat_dimension=0)


def milliseconds(run: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(run, number=1, repeat=5))


def shuffle_on_the_host() -> None:
    large = np.random.default_rng(0).random((REPLICAS, 32768, 128), np.float32)
    np.testing.assert_array_equal(on_host(large), with_numpy(large))
    own, peer = milliseconds(lambda: on_host(large)), milliseconds(lambda: with_numpy(large))
    print(f"\n4. An all-to-all of {large.nbytes >> 20} MiB, threads: {xlaops.host.num_threads()}")
    print(f"xlaops {own:.0f} ms, NumPy {peer:.0f} ms: {peer / own:.1f} times as fast")


def main() -> None:
    check_a_plain_program()
    route_to_experts()
    ask_the_specs()
    shuffle_on_the_host()


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", REPLICAS)
    main()
