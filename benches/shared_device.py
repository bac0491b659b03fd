"""Exchanges among replicas that share a CPU device, beside XLA's own form of each.

`python -m benches.shared_device` prints the table of docs/shared-device.md.
"""

import contextlib
import ctypes
import functools
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import xlaops

from .racing import IS_SMALL, ratio, scaled, speed_against, titled

#: A function of one replica, and the arguments of all.
Program = tuple[Callable[..., Any], list[Any]]
PR_SET_THP_DISABLE = 41


def all_to_all(shape: tuple[int, ...], dtype: str) -> Program:
    exchange = functools.partial(xlaops.all_to_all, split_dimension=1, concat_dimension=0)
    return exchange, [np.ones(shape, dtype)]


def ragged(rows: int, columns: int, replicas: int = 16) -> Program:
    import jax.numpy as jnp

    first = np.random.default_rng(0).multinomial(rows * 3 // 4, np.full(replicas, 1 / replicas))
    sizes = np.stack([np.roll(first, k) for k in range(replicas)])
    vectors = sizes.cumsum(1) - sizes, sizes, sizes.cumsum(0) - sizes, sizes.T
    return (
        lambda x, *vectors: xlaops.ragged_all_to_all(x, jnp.zeros_like(x), *vectors),
        [np.ones((replicas, rows, columns), "float32"), *vectors],
    )


#: Results are 64 MiB unless the name says otherwise.
PROGRAMS: dict[str, Callable[[], Program]] = {
    "all-to-all, runs of 2 KiB": lambda: all_to_all((8, scaled(512), 8192), "uint16"),
    "all-to-all, single floats": lambda: all_to_all((8, scaled(262144), 8), "float32"),
    "all-to-all, single bytes": lambda: all_to_all((16, scaled(262144), 16), "uint8"),
    "all-gather": lambda: (xlaops.all_gather, [np.ones((8, scaled(256), 1024), "float32")]),
    "ragged, rows of 2 KiB": lambda: ragged(scaled(2048), 512),
    "ragged, rows of 4 B, 4 MiB": lambda: ragged(scaled(65536), 1),
}
SETTINGS = ("alone", "alone, in small pages", "between two steps")


@contextlib.contextmanager
def small_pages() -> Iterator[None]:
    """Has Linux give this process no huge pages, whoever asks."""
    if sys.platform != "linux":
        # This is how asv is told to skip.
        raise NotImplementedError
    libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
    libc.prctl(PR_SET_THP_DISABLE, ctypes.c_ulong(1), zero, zero, zero)
    try:
        yield
    finally:
        libc.prctl(PR_SET_THP_DISABLE, zero, zero, zero, zero)


def speed_over_xla(fn: Callable[..., Any], arrays: list[Any], rounds: int = 5) -> float:
    """An export is the same program with no custom call."""
    import jax

    arguments = jax.device_put(arrays)
    subject = xlaops.replicate(fn, len(arrays[0]))
    peer = jax.jit(jax.export.export(jax.jit(subject))(*arguments).call)
    return speed_against(
        [lambda: jax.block_until_ready(peer(*arguments))],
        lambda: jax.block_until_ready(subject(*arguments)),
        rounds=rounds,
    )


def speed(program: str, setting: str, rounds: int = 5) -> float:
    fn, arrays = PROGRAMS[program]()
    if setting == "between two steps":
        return speed_over_xla(lambda x, *rest: fn(x + 1, *rest) * 3, arrays, rounds)
    with contextlib.nullcontext() if setting == "alone" else small_pages():
        return speed_over_xla(fn, arrays, rounds)


def ulysses(length: int, heads: int) -> Program:
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/ulysses_attention.py"))
    return example["ulysses_attention"], [np.ones((8, length // 8, heads, 128), "float32")] * 3


def experts(tokens: int, width: int) -> Program:
    import jax

    def layer(x: Any, ids: Any, weights: Any) -> Any:
        rows, route = xlaops.dispatch(x, ids, capacity=2 * tokens)
        return xlaops.combine(jax.nn.silu(rows @ weights) @ weights.T, route)

    ids = np.random.default_rng(0).integers(8, size=(8, tokens))
    return layer, [np.ones((8, tokens, width), "float32"), ids, np.ones((8, width, 64), "float32")]


MODELS: dict[str, Callable[[], Program]] = {
    "Ulysses attention": lambda: ulysses(256, 8 * scaled(32)),
    "an expert layer": lambda: experts(scaled(2048), 512),
}


class Exchange:
    params = (list(PROGRAMS)[-1:] if IS_SMALL else list(PROGRAMS), SETTINGS[::2])
    param_names = ("program", "setting")

    @titled("Shared device: time of an exchange against plain XLA")
    @ratio
    def track_time_against_xla(self, program: str, setting: str) -> float:
        return 1 / speed(program, setting)


class Model:
    params = tuple(MODELS)
    param_names = ("model",)

    @titled("Shared device: time of a model against plain XLA")
    @ratio
    def track_time_against_xla(self, model: str) -> float:
        return 1 / speed_over_xla(*MODELS[model]())


def main() -> None:
    print(f"| program | {' | '.join(SETTINGS)} |\n|{' --- |' * (1 + len(SETTINGS))}")
    for program in PROGRAMS:
        speeds = (f"{speed(program, setting, rounds=9):.2f}" for setting in SETTINGS)
        print(f"| {program} | {' | '.join(speeds)} |", flush=True)
    for model, make in MODELS.items():
        print(f"{model}: {speed_over_xla(*make(), rounds=9):.2f}", flush=True)


if __name__ == "__main__":
    main()
