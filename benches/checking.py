"""What `xlaops.check` costs beside the tracing that it follows."""

import time
from collections.abc import Callable
from typing import Any

import xlaops

from .racing import IS_SMALL, ratio

LAYERS = 1 if IS_SMALL else 4


def train_step(style: str, layers: int) -> tuple[Any, tuple[Any, ...]]:
    """Each layer is traced anew. With `shard_map` it has a ring, and a collective in a `cond`."""
    import jax
    import jax.numpy as jnp
    from jax import lax
    from jax.sharding import AbstractMesh, AxisType
    from jax.sharding import PartitionSpec as P

    mesh = AbstractMesh((8, 8), ("data", "model"), (AxisType.Auto,) * 2)
    ring = [(k, (k + 1) % 8) for k in range(8)]

    def plain(x: Any, w: Any) -> Any:
        return x + jax.nn.gelu(x @ w) * lax.rsqrt(jnp.mean(x**2))

    def manual(x: Any, w: Any) -> Any:
        x = lax.fori_loop(0, 8, lambda _, x: lax.ppermute(plain(x, w), "model", ring), x)
        is_large = lax.pmax(lax.stop_gradient(x).max(), "model") > lax.axis_index("data")
        return lax.cond(is_large, lambda: x / lax.psum(x, "model"), lambda: x)

    def model(weights: Any, x: Any) -> Any:
        for w in weights:
            x = (plain if style == "jit" else manual)(x, w)
        return x

    rows = P(("data", "model"))
    sharded = jax.shard_map(model, mesh=mesh, in_specs=(P(), rows), out_specs=rows, check_vma=False)
    run: Callable[..., Any] = model if style == "jit" else sharded
    square = jax.ShapeDtypeStruct((512, 512), "float32")
    return jax.jit(jax.grad(lambda *args: run(*args).sum())), ([square] * layers, square)


def seconds(style: str, layers: int) -> tuple[float, float]:
    """The least CPU time to trace a new program, and then to check it."""
    rounds = []
    for _ in range(1 if IS_SMALL else 4):
        step, args = train_step(style, layers)
        start = time.process_time()
        step.trace(*args)
        traced = time.process_time()
        assert xlaops.check(step, *args) == ()
        rounds.append((traced - start, time.process_time() - traced))
    return min(each[0] for each in rounds), min(each[1] for each in rounds)


class Check:
    params = ("jit", "shard_map")
    param_names = ("style",)

    @ratio
    def track_against_tracing(self, style: str) -> float:
        tracing, checking = seconds(style, LAYERS)
        return checking / tracing

    @ratio
    def track_ten_times_the_layers_against_ten_checks(self, style: str) -> float:
        return seconds(style, 10 * LAYERS)[1] / (10 * seconds(style, LAYERS)[1])
