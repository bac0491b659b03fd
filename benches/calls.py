"""What one call costs, and what it costs to start."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import xlaops

from .racing import Run, ratio, scaled, speed_against, titled


def contenders(op: str, mode: str) -> dict[str, Run]:
    import jax
    import jax.numpy as jnp
    from jax import lax

    x, indices = jnp.ones((8, 8)), jnp.zeros((3, 1), int)
    matmul, rows = (((1,), (0,)), ((), ())), lax.GatherDimensionNumbers((1,), (0,), (0,))
    calls: dict[str, Any] = {
        "XlaDot": (
            {"lhs": x, "rhs": x},
            {"dimension_numbers": matmul},
            lambda lhs, rhs: lax.dot_general(lhs, rhs, matmul),
        ),
        "XlaGather": (
            {"operand": x, "start_indices": indices},
            {"slice_sizes": [1, 8], "dimension_numbers": rows, "indices_are_sorted": False},
            lambda x, indices: lax.gather(x, indices, rows, (1, 8), mode="clip"),
        ),
    }
    tensors, constants, peer = calls[op]
    if mode == "eager":
        subject = partial(getattr(xlaops.raw_ops, op), **tensors, **constants)
        peer_call = partial(peer, *tensors.values())
        return {
            "xlaops": lambda: subject().block_until_ready(),
            "jax": lambda: peer_call().block_until_ready(),
        }
    specs = {name: xlaops.TensorSpec(x.shape, x.dtype) for name, x in tensors.items()}
    structs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in tensors.values()]
    return {
        "xlaops": partial(xlaops.infer, op, num_replicas=None, **specs, **constants),
        "jax": partial(jax.eval_shape, peer, *structs),
    }


class Call:
    """`infer` beside `jax.eval_shape`, and an eager op beside the same `lax` call."""

    params = (("XlaDot", "XlaGather"), ("infer", "eager"), ("xlaops", "jax"))
    param_names = ("op", "mode", "contender")
    rounds = 1

    def setup(self, op: str, mode: str, contender: str) -> None:
        self.run = contenders(op, mode)[contender]
        self.run()

    @titled("One small op: time of a call")
    def time_call(self, *_: str) -> None:
        self.run()


class CallRatios:
    params, param_names = Call.params[:2], Call.param_names[:2]

    @titled("One small op: time against JAX")
    @ratio
    def track_time(self, op: str, mode: str) -> float:
        runs = contenders(op, mode)
        return 1 / speed_against([runs["jax"]], runs["xlaops"], calls=scaled(300))


class Replicate:
    """A call on 1 KiB, beside the same under `jax.jit`."""

    params = ("arrays", "a pytree and a constant")
    param_names = ("arguments",)

    @titled("Replicate: time of a call against jit")
    @ratio
    def track_time_against_jit(self, arguments: str) -> float:
        import jax

        x = jax.numpy.ones((4, 8, 8))
        if arguments == "arrays":
            subject, peer_call = xlaops.replicate(lambda x: x + 1, 4), jax.jit(lambda x: x + 1)
            given: tuple[Any, ...] = (x,)
        else:
            subject = xlaops.replicate(lambda tree, k: tree["x"] + k, 4, in_axes=(0, None))
            peer_call, given = (
                jax.jit(lambda tree, k: tree["x"] + k, static_argnums=1),
                ({"x": x}, 1),
            )
        return 1 / speed_against(
            [lambda: peer_call(*given).block_until_ready()],
            lambda: subject(*given).block_until_ready(),
            calls=scaled(300),
            rounds=25,
        )


class Import:
    params = ("xlaops", "numpy")
    param_names = ("module",)
    rounds = 1

    @titled("Import: time")
    def timeraw_import(self, module: str) -> str:
        return f"import {module}"


class Generate:
    rounds, repeat = 1, 3

    @titled("Generating code from the specs: time")
    def time_make_gen(self) -> None:
        # asv checks out the commit under test here, unless it runs in the working tree.
        root = Path(os.environ.get("ASV_BUILD_DIR") or Path(__file__).parent.parent)
        environment = {**os.environ, "PYTHONPATH": str(root / "python")}
        subprocess.run(
            [sys.executable, "-m", "opgen", "--check"], cwd=root, env=environment, check=True
        )
