"""What `xlaops.check` costs beside the tracing that it follows, and how that grows."""

import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import xlaops

from .racing import IS_SMALL, ratio, titled

LAYERS, DEVICES, SHIFTS = (1, 8, 2) if IS_SMALL else (4, 1024, 12)
#: Gives each round another mesh, so that nothing that `check` keeps is used again.
ROUNDS = itertools.count()
Program = tuple[Any, tuple[Any, ...]]


def train_step(style: str, layers: int = LAYERS, devices: int = DEVICES) -> Program:
    """Each layer is traced anew. With `shard_map` it has a ring, dropout and a `cond`."""
    import jax
    import jax.numpy as jnp
    from jax import lax
    from jax.sharding import AbstractMesh, AxisType
    from jax.sharding import PartitionSpec as P

    both, size = ("data", "model"), devices // 4
    mesh = AbstractMesh((4, size), both, (AxisType.Auto,) * 2)
    ring = [(k, (k + 1) % size) for k in range(size)]

    def plain(x: Any, w: Any) -> Any:
        return x + jax.nn.gelu(x @ w) * lax.rsqrt(jnp.mean(x**2))

    def manual(x: Any, w: Any) -> Any:
        x = lax.fori_loop(0, size, lambda _, x: lax.ppermute(plain(x, w), "model", ring), x)
        key = jax.random.fold_in(jax.random.key(0), lax.axis_index(both))
        x = jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x, 0)
        is_large = lax.pmax(lax.stop_gradient(x).max(), "model") > lax.axis_index("data")
        return lax.cond(is_large, lambda: x / lax.psum(x, "model"), lambda: x)

    def model(weights: Any, x: Any) -> Any:
        for w in weights:
            x = (plain if style == "jit" else manual)(x, w)
        return x

    rows = P(both)
    sharded = jax.shard_map(model, mesh=mesh, in_specs=(P(), rows), out_specs=rows, check_vma=False)
    run: Callable[..., Any] = model if style == "jit" else sharded
    w, x = (jax.ShapeDtypeStruct((count, 512), "float32") for count in (512, 8 * devices))
    return jax.jit(jax.grad(lambda *args: run(*args).sum())), ([w] * layers, x)


def shifts(count: int = SHIFTS, devices: int = DEVICES) -> Program:
    """Each `ppermute` shifts by another distance, and leaves some devices with zeros."""
    import jax
    from jax.sharding import AbstractMesh, AxisType
    from jax.sharding import PartitionSpec as P

    def body(x: Any) -> Any:
        for distance in range(1, count + 1):
            x += jax.lax.ppermute(x, "i", [(k, k + distance) for k in range(devices - distance)])
        return x

    mesh = AbstractMesh((devices,), ("i",), (AxisType.Auto,))
    run = jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    return jax.jit(run), (jax.ShapeDtypeStruct((devices,), "float32"),)


def seconds(style: str, longer: int = 1, wider: int = 1) -> tuple[float, float]:
    """The least CPU time to trace a new program, and then to check it."""
    rounds = []
    for _ in range(1 if IS_SMALL else 3):
        devices = wider * DEVICES + 4 * next(ROUNDS)
        if style == "shifts":
            step, args = shifts(longer * SHIFTS, devices)
        else:
            step, args = train_step(style, longer * LAYERS, devices)
        gc.collect()
        start = time.process_time()
        step.trace(*args)
        traced = time.process_time()
        assert xlaops.check(step, *args) == ()
        rounds.append((traced - start, time.process_time() - traced))
    return min(times[0] for times in rounds), min(times[1] for times in rounds)


class Check:
    params = ("jit", "shard_map", "shifts")
    param_names = ("style",)

    @titled("Check: time against tracing")
    @ratio
    def track_against_tracing(self, style: str) -> float:
        tracing, checking = seconds(style)
        return checking / tracing

    @titled("Check: time per layer at ten times the layers")
    @ratio
    def track_ten_times_the_layers_against_ten_checks(self, style: str) -> float:
        return seconds(style, longer=10)[1] / (10 * seconds(style)[1])

    @titled("Check: time per device at ten times the devices")
    @ratio
    def track_ten_times_the_devices_against_ten_checks(self, style: str) -> float:
        return seconds(style, wider=10)[1] / (10 * seconds(style)[1])


class Shifts:
    @titled("Check: time per shift at five times the shifts")
    @ratio
    def track_five_times_the_shifts_against_five_checks(self) -> float:
        return seconds("shifts", longer=5)[1] / (5 * seconds("shifts")[1])


if __name__ == "__main__":
    print(
        "program | check / tracing | the same, and growth, at 10 x the layers | at 10 x the devices"
    )
    for style in Check.params:
        tracing, checking = seconds(style)
        larger = seconds(style, longer=10), seconds(style, wider=10)
        cells = (f"{new / traced:.2f}, {new / checking:.1f}" for traced, new in larger)
        print(style, f"{checking / tracing:.2f}", *cells, sep=" | ")
    growth = 5 * Shifts().track_five_times_the_shifts_against_five_checks()
    print(f"{5 * SHIFTS} shifts take {growth:.1f} times as long as {SHIFTS}")
