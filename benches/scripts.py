"""`xlaops inspect` on a launch command, beside the work that it cannot avoid.

That work is the script's imports, the tracing of its functions, and `tpu.inspect` of its step.
`python -m benches.scripts` prints both. This file is also the trainer, and the floor's process.
"""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .racing import IS_SMALL, ratio, titled

TOPOLOGY, AXES, MODEL = (
    ("v5e:2x2", {"data": 1, "fsdp": 2, "tp": 2}, "small")
    if IS_SMALL
    else ("v5p:8x8x8", {"data": 1, "fsdp": 128, "tp": 4}, "70b")
)


def _functions(mesh: Any) -> tuple[Any, Any, Any]:
    """Returns a jitted initialiser, the step, and the shapes of the step's arguments."""
    import jax
    import jax.numpy as jnp

    from .models import llama

    step, shapes = llama.build(mesh, MODEL, batch=mesh.size, length=4096, splash=not IS_SMALL)

    def initialize() -> Any:
        def made(x: Any) -> Any:
            is_float = jnp.issubdtype(x.dtype, jnp.floating)
            key = jax.random.key(x.size % 1000)
            return jax.random.normal(key, x.shape, x.dtype) if is_float else jnp.zeros_like(x)

        return jax.tree.map(made, shapes)

    shardings = jax.tree.map(lambda x: x.sharding, shapes)
    return jax.jit(initialize, out_shardings=shardings), step, shapes


def train() -> None:
    import jax
    from jax.experimental import mesh_utils

    devices = mesh_utils.create_device_mesh(tuple(AXES.values()), allow_split_physical_axes=True)
    with jax.set_mesh(mesh := jax.sharding.Mesh(devices, tuple(AXES))):
        initialize, step, _ = _functions(mesh)
        step(*initialize())


def floor() -> None:
    import jax

    from xlaops import tpu

    with jax.set_mesh(mesh := tpu.mesh(TOPOLOGY, AXES)):
        initialize, step, shapes = _functions(mesh)
        initialize.trace()
        assert tpu.inspect(step.trace(*shapes)).fits


def _seconds(*words: str) -> float:
    start, root = time.perf_counter(), Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", *words], cwd=root, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measured(rounds: int) -> tuple[float, float]:
    """Returns the best times of the whole command and of the floor, from interleaved rounds."""
    command = "xlaops", "inspect", "--topology", TOPOLOGY, "--", "python", "-m", __spec__.name
    table = [(_seconds(*command, "train"), _seconds(__spec__.name, "floor")) for _ in range(rounds)]
    return min(row[0] for row in table), min(row[1] for row in table)


class Script:
    timeout = 600

    @titled("Scripts: time of inspect against its floor")
    @ratio
    def track_against_imports_tracing_and_inspect(self) -> float:
        whole, least = measured(1 if IS_SMALL else 3)
        return whole / least


if __name__ == "__main__":
    if sys.argv[1:]:
        {"train": train, "floor": floor}[sys.argv[1]]()
    else:
        whole, least = measured(3)
        print(f"the command {whole:.2f} s, its floor {least:.2f} s: {whole / least:.2f} times")
