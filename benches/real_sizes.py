"""Ops under `jit` at the sizes of real models, beside the best hand-written `lax`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import xlaops

from .racing import ratio, scaled, speed_against, titled

CASES = (
    "stem convolution",
    "max-pool",
    "max-pool gradient",
    "gather",
    "scatter-add",
    "sort",
    "svd",
    "sum",
    "max",
    "dot",
)


def case(name: str) -> tuple[Callable[..., Any], Callable[..., Any], list[Any]]:
    """Our function, the hand-written one, and their arguments."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    random = np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return random.random(shape, np.float32)

    if name == "stem convolution":
        window: Any = ((2, 2), ((3, 3), (3, 3)), (1, 1), (1, 1), ("NHWC", "HWIO", "NHWC"))
        return (
            lambda x, kernel: xlaops.conv(x, kernel, *window),
            lambda x, kernel: lax.conv_general_dilated(x, kernel, *window),
            [floats(scaled(8), 224, 224, 3), floats(7, 7, 3, 64)],
        )
    if name.startswith("max-pool"):
        sizes, strides, edges = (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))

        def finished(pool: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return jax.grad(lambda x: (pool(x) ** 2).sum()) if "gradient" in name else pool

        return (
            finished(
                lambda x: xlaops.reduce_window(
                    x, -np.inf, jnp.maximum, sizes, strides, padding=edges
                )
            ),
            finished(lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, edges)),
            [floats(scaled(8), 112, 112, 64)],
        )
    if name == "sort":
        return xlaops.sort, lambda x: lax.sort(x, is_stable=False), [floats(scaled(1_000_000))]
    if name in ("sum", "max"):
        init, reducer = (0.0, lax.add) if name == "sum" else (-np.inf, lax.max)
        return (
            lambda x: xlaops.reduce(x, init, [1], reducer),
            lambda x: lax.reduce(x, init, reducer, [1]),
            [floats(scaled(4096), 4096)],
        )
    if name == "dot":
        inner: Any = (([1], [0]), ([], []))
        return (
            lambda a, b: xlaops.dot_general(a, b, inner),
            lambda a, b: lax.dot_general(a, b, inner),
            [floats(scaled(2048), 1024), floats(1024, 1024)],
        )
    if name == "svd":
        return xlaops.svd, lax.linalg.svd, [floats(scaled(512), scaled(512))]
    table, ids = (
        floats(scaled(50_000), 256),
        random.integers(scaled(50_000), size=(scaled(16384), 1)),
    )
    if name == "gather":
        rows = lax.GatherDimensionNumbers((1,), (0,), (0,))
        return (
            lambda table, ids: xlaops.gather(table, ids, rows, (1, 256)),
            lambda table, ids: lax.gather(table, ids, rows, (1, 256), mode="promise_in_bounds"),
            [table, ids],
        )
    into = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    return (
        lambda table, ids, rows: xlaops.scatter(table, ids, rows, jnp.add, into),
        lambda table, ids, rows: lax.scatter_add(table, ids, rows, into, mode="promise_in_bounds"),
        [table, ids, floats(len(ids), 256)],
    )


class RealSizes:
    params = CASES
    param_names = ("op",)
    timeout = 300

    @titled("Ops at real sizes: time against hand-written lax")
    @ratio
    def track_time_against_lax(self, name: str) -> float:
        import jax

        subject, peer, arrays = case(name)
        arguments = jax.device_put(arrays)

        def waited(function: Callable[..., Any]) -> Callable[[], object]:
            compiled = jax.jit(function)
            return lambda: jax.block_until_ready(compiled(*arguments))

        return 1 / speed_against([waited(peer)], waited(subject), rounds=15)
