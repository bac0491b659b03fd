"""`xlaops inspect` on a launch command, beside the least that it could cost.

That floor is a process which imports the same libraries, builds the step from shapes alone and
inspects it. `python -m benches.scripts` prints both. With `--script` this file is the trainer.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .racing import IS_SMALL, ratio

TOPOLOGY, AXES, MODEL = (
    ("v5e:2x2", {"data": 1, "fsdp": 2, "tp": 2}, "small")
    if IS_SMALL
    else ("v5p:8x8x8", {"data": 1, "fsdp": 128, "tp": 4}, "70b")
)


def build(mesh: Any) -> Any:
    from .models import llama

    return llama.build(mesh, model=MODEL, batch=mesh.size, length=4096, splash=not IS_SMALL)


def train() -> None:
    """Makes a mesh, initialises every argument on it at random, and calls the step."""
    import jax
    import jax.numpy as jnp

    types = (jax.sharding.AxisType.Auto,) * len(AXES)
    mesh = jax.make_mesh(tuple(AXES.values()), tuple(AXES), types)
    with jax.set_mesh(mesh):
        step, shapes = build(mesh)

        def initialize(key: jax.Array) -> object:
            def made(x: jax.ShapeDtypeStruct) -> jax.Array:
                is_float = jnp.issubdtype(x.dtype, jnp.floating)
                return jax.random.normal(key, x.shape, x.dtype) if is_float else jnp.zeros_like(x)

            return jax.tree.map(made, shapes)

        shardings = jax.tree.map(lambda x: x.sharding, shapes)
        step(*jax.jit(initialize, out_shardings=shardings)(jax.random.key(0)))


def seconds(*words: str) -> float:
    command = [sys.executable, "-m", "xlaops", "inspect", "--topology", TOPOLOGY, *words]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "Memory" in done.stdout, done.stderr
    return time.perf_counter() - start


def measured(rounds: int) -> tuple[float, float]:
    """Returns the best times of the script's form and of the floor, from interleaved rounds."""
    mesh = ",".join(f"{name}={size}" for name, size in AXES.items())
    script = "--", "python", "-m", __spec__.name, "--script"
    floor = f"{__spec__.name}:build", "--mesh", mesh
    table = [(seconds(*script), seconds(*floor)) for _ in range(rounds)]
    return min(row[0] for row in table), min(row[1] for row in table)


class Script:
    timeout = 600

    @ratio
    def track_against_build(self) -> float:
        script, floor = measured(1 if IS_SMALL else 3)
        return script / floor


if __name__ == "__main__":
    if "--script" in sys.argv:
        train()
    else:
        script, floor = measured(3)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        print(f"script {script:.2f} s, build {floor:.2f} s: {script / floor:.2f}x; peak {peak} MiB")
