"""What `xlaops.compare` costs beside compiling and running both programs plainly.

Each measurement has a process of its own, so that nothing is compiled already and the peak of
memory is its own. `python -m benches.comparing` prints them all.
"""

import functools
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .racing import IS_SMALL, ratio, titled

MESH = {"data": 2, "model": 4}
WIDTH, BATCH, LENGTH = (16, 2, 4) if IS_SMALL else (256, 8, 64)
DEPTHS = (2,) if IS_SMALL else (10, 100)
TASKS = "plain", "agree", "find"
Figures = dict[tuple[str, int], dict[str, float]]


def build(mesh: Any, layers: int, slip: float) -> tuple[Any, tuple[Any, ...]]:
    """A tensor-parallel train step. `slip` spoils a late layer, so the search takes two passes."""
    import jax
    import numpy as np
    from jax import lax
    from jax.sharding import NamedSharding
    from jax.sharding import PartitionSpec as P

    def norm(x: Any) -> Any:
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def layer(x: Any, inputs: Any) -> Any:
        (qkv, out, up, down), error = inputs
        q, k, v = ((norm(x) @ w).reshape(*x.shape[:2], -1, WIDTH // 4) for w in qkv)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += lax.psum(mixed.reshape(*x.shape[:2], -1) @ out, "model")
        part = jax.nn.gelu(norm(x) @ up) @ down
        return x + lax.psum(part * (1 + error * lax.axis_index("model")), "model"), None

    def loss(weights: Any, x: Any) -> Any:
        errors = slip * (np.arange(layers) == layers * 2 // 3)
        y, _ = lax.scan(jax.checkpoint(layer), x, (weights, errors))
        return lax.pmean(((norm(y) - x) ** 2).sum(-1).mean(), "data")

    def step(weights: Any, x: Any) -> Any:
        value, gradients = jax.value_and_grad(mapped)(weights, x)
        return value, jax.tree.map(lambda w, g: w - g, weights, gradients)

    def drawn(spec: Any, *shape: int) -> Any:
        values = np.random.default_rng(shape).standard_normal(shape, np.float32)
        values *= shape[-2] ** -0.5
        return jax.device_put(values, NamedSharding(mesh, spec))

    rows, columns = P(None, "model"), P(None, None, "model")
    specs = P(None, None, None, "model"), rows, columns, rows
    shapes = (3, WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
    mapped = jax.shard_map(loss, mesh=mesh, in_specs=(specs, P("data")), out_specs=P())
    weights = tuple(drawn(spec, layers, *shape) for spec, shape in zip(specs, shapes, strict=True))
    return jax.jit(step), (weights, drawn(P("data"), BATCH, LENGTH, WIDTH))


def _measure(task: str, layers: int) -> dict[str, float]:
    """CPU seconds, and the bytes by which the process's peak grows."""
    import jax
    import numpy as np

    import xlaops

    compare, kept = xlaops.compare, []
    program = functools.partial(build, layers=layers, slip=0.05 * (task == "find"))
    jax.numpy.ones(8).sum().block_until_ready()
    start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if task == "plain":
        for shape in tuple(MESH.values()), (1, 1):
            devices = np.reshape(jax.devices()[: np.prod(shape)], shape)
            fn, args = program(jax.sharding.Mesh(devices, tuple(MESH)))
            kept.append(jax.block_until_ready(fn(*args)))
            del fn, args
    else:
        findings = compare(program, MESH)
        found = [f"step {layers * 2 // 3} " in finding.message for finding in findings]
        assert found == [True] * (task == "find"), findings
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return {"seconds": time.process_time() - start, "bytes": max(growth, 1) * 1024}


def measured(task: str, layers: int) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, task, str(layers)]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "8"}
    root = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=root, env=environment, stdout=subprocess.PIPE, check=True)
    figures: dict[str, float] = json.loads(done.stdout)
    return figures


class Compare:
    params = (("agree", "find"), DEPTHS)
    param_names = ("task", "layers")
    timeout = 900

    def setup_cache(self) -> Figures:
        return {(task, layers): measured(task, layers) for layers in DEPTHS for task in TASKS}

    @titled("Compare: time against plain runs")
    @ratio
    def track_time_against_plain_runs(self, figures: Figures, task: str, layers: int) -> float:
        return figures[task, layers]["seconds"] / figures["plain", layers]["seconds"]

    @titled("Compare: memory against plain runs")
    @ratio
    def track_memory_against_plain_runs(self, figures: Figures, task: str, layers: int) -> float:
        return figures[task, layers]["bytes"] / figures["plain", layers]["bytes"]


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
        return
    figures = Compare().setup_cache()
    for (task, layers), own in figures.items():
        seconds, memory = (own[x] / figures["plain", layers][x] for x in ("seconds", "bytes"))
        print(
            f"{layers} layers, {task}: {own['seconds']:.1f} s ({seconds:.2f} times plain),"
            f" {own['bytes'] / 2**20:.0f} MiB ({memory:.2f} times plain)"
        )


if __name__ == "__main__":
    main()
