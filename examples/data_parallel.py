"""A train step in plain JAX, which skips its update if any device has a bad gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

import xlaops


def gradient_of(weights: Array, rows: Array) -> Any:
    return jax.grad(lambda w: jnp.mean((rows @ w - rows) ** 2))(weights)


def careless_step(weights: Array, rows: Array) -> Any:
    """Right until one device, and not the others, has a bad gradient."""
    gradient = gradient_of(weights, rows)
    return lax.cond(
        jnp.isfinite(gradient).all(),
        lambda: weights - 0.1 * lax.pmean(gradient, "data"),
        lambda: weights,
    )


def step(weights: Array, rows: Array) -> Array:
    gradient = gradient_of(weights, rows)
    # Without the pmin, a device with a bad gradient would leave the others waiting in the pmean.
    all_are_finite = lax.pmin(jnp.isfinite(gradient).all(), "data")
    updated: Array = lax.cond(
        all_are_finite, lambda: weights - 0.1 * lax.pmean(gradient, "data"), lambda: weights
    )
    return updated


def build(mesh: Any, step: Any = step) -> tuple[Any, tuple[Any, ...]]:
    """The program and its abstract arguments, as `xlaops check` wants them."""
    run = jax.shard_map(step, mesh=mesh, in_specs=(P(), P("data")), out_specs=P(), check_vma=False)
    shapes = (4096, 4096), (1 << 20, 4096)
    return jax.jit(run), tuple(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)


def careless(mesh: Any) -> tuple[Any, tuple[Any, ...]]:
    return build(mesh, careless_step)


def main() -> None:
    run, args = build(AbstractMesh((1024,), ("data",), (AxisType.Auto,)))
    assert xlaops.check(run, *args) == ()
    print("no findings on 1,024 devices")


if __name__ == "__main__":
    main()
