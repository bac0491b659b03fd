"""A tensor-parallel train step in plain JAX, and the same with a slip that JAX accepts."""

from typing import Any

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec as P

import xlaops


def layer(x: Array, w: Any) -> tuple[Array, None]:
    part = jax.nn.gelu(x @ w["up"]) @ w["down"]
    return x + lax.psum(part, "model") + w["bias"], None


def careless_layer(x: Array, w: Any) -> tuple[Array, None]:
    """Every device adds the bias, so the sum has it once for each."""
    part = jax.nn.gelu(x @ w["up"]) @ w["down"]
    return x + lax.psum(part + w["bias"], "model"), None


def build(mesh: Any, layer: Any = layer) -> tuple[Any, tuple[Any, ...]]:
    def loss(weights: Any, x: Array) -> Any:
        y, _ = lax.scan(layer, x, weights)
        return lax.pmean((y * y).mean(), "data")

    specs = {"up": P(None, None, "model"), "down": P(None, "model"), "bias": P()}
    shapes = {"up": (3, 16, 64), "down": (3, 64, 16), "bias": (3, 16)}
    weights = {name: jax.ShapeDtypeStruct(shape, "bfloat16") for name, shape in shapes.items()}
    run = jax.shard_map(loss, mesh=mesh, in_specs=(specs, P("data")), out_specs=P())
    return jax.value_and_grad(run), (weights, jax.ShapeDtypeStruct((8, 16), "bfloat16"))


def careless(mesh: Any) -> tuple[Any, tuple[Any, ...]]:
    return build(mesh, careless_layer)


def main() -> None:
    assert not xlaops.compare(build, {"data": 2, "model": 4})
    print("8 devices give what one gives")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    main()
