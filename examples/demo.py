"""One all-to-all, four ways. `make demo` runs this."""

import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

import xlaops

REPLICAS = 8


def exchange(x: Array) -> Array:
    return xlaops.all_to_all(x, split_dimension=1, concat_dimension=0)


def with_numpy(stacked: np.ndarray) -> np.ndarray:
    _, rows, columns = stacked.shape
    blocks = stacked.reshape(REPLICAS, rows, REPLICAS, columns // REPLICAS)
    return blocks.transpose(2, 0, 1, 3).copy().reshape(REPLICAS, REPLICAS * rows, -1)


def on_host(stacked: np.ndarray) -> np.ndarray:
    return xlaops.host.all_to_all(stacked, split_dimension=1, concat_dimension=0)


def milliseconds(run: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(run, number=1, repeat=5))


def main() -> None:
    call: dict[str, Any] = {
        "group_assignment": [range(REPLICAS)],
        "split_dimension": 1,
        "concat_dimension": 0,
    }
    spec = xlaops.TensorSpec((None, 64), "bfloat16")
    print(
        f"1. Its shape, with no compiler\n{spec} -> {xlaops.infer('AllToAll', input=spec, **call)}"
    )

    try:
        xlaops.infer("AllToAll", input=xlaops.TensorSpec((4, 60), "bfloat16"), **call)
    except xlaops.InvalidArgumentError as error:
        print(f"\n2. A refused call, by the rule {error.constraint}\n{error}")

    small = np.arange(REPLICAS * REPLICAS).reshape(REPLICAS, 1, REPLICAS)
    result = xlaops.replicate(exchange, REPLICAS)(small)
    np.testing.assert_array_equal(result, with_numpy(small))
    print(f"\n3. The exchange on {REPLICAS} replicas, on {len(result.devices())} device(s)")
    for before, after in zip(small, np.asarray(result), strict=True):
        print(*(f"{n:2}" for n in before.flat), " -> ", *(f"{n:2}" for n in after.flat))

    large = np.random.default_rng(0).random((REPLICAS, 32768, 128), np.float32)
    np.testing.assert_array_equal(on_host(large), with_numpy(large))
    ours, theirs = milliseconds(lambda: on_host(large)), milliseconds(lambda: with_numpy(large))
    print(f"\n4. The host kernel on {large.nbytes >> 20} MiB, threads: {xlaops.host.num_threads()}")
    print(f"xlaops {ours:.0f} ms, NumPy {theirs:.0f} ms: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", REPLICAS)
    main()
