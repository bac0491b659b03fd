"""A mixture-of-experts layer that trains. Each replica holds some tokens and one expert."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import xlaops

LEARNING_RATE = 0.2


def choose(tokens: Array, router: Array) -> tuple[Array, Array]:
    """Each token's expert, and the weight of that expert's answer."""
    scores = jax.nn.softmax(tokens @ router)
    return scores.argmax(-1), scores.max(-1, keepdims=True)


def expert_layer(tokens: Array, router: Array, up: Array, down: Array, capacity: int) -> Array:
    experts, gates = choose(tokens, router)
    received, route = xlaops.dispatch(tokens, experts, capacity=capacity)
    return gates * xlaops.combine(jnp.tanh(received @ up) @ down, route)


def dense_layer(tokens: Array, router: Array, up: Array, down: Array, capacity: int) -> Array:
    """The same on one device, from the tokens and the experts of all replicas."""
    flat = tokens.reshape(-1, tokens.shape[-1])
    experts, gates = choose(flat, router)
    chosen = jax.nn.one_hot(experts, len(up), dtype=flat.dtype)
    kept = chosen * (chosen.cumsum(0) <= capacity)
    answers = jnp.einsum(
        "teh,ehd,te->td", jnp.tanh(jnp.einsum("td,edh->teh", flat, up)), down, kept
    )
    return (gates * answers).reshape(tokens.shape)


def train_step(
    tokens: Array, targets: Array, router: Array, up: Array, down: Array
) -> tuple[Array, Array, Array, Array]:
    def loss(router: Array, up: Array, down: Array) -> Array:
        outputs = expert_layer(tokens, router, up, down, capacity=2 * len(tokens))
        return jnp.mean((outputs - targets) ** 2)

    value, (d_router, d_up, d_down) = jax.value_and_grad(loss, (0, 1, 2))(router, up, down)
    # Every replica has a copy of the router. An expert's gradient arrived with its tokens.
    d_router = xlaops.cross_replica_sum(d_router)
    return (
        xlaops.cross_replica_sum(value),
        router - LEARNING_RATE * d_router,
        up - LEARNING_RATE * d_up,
        down - LEARNING_RATE * d_down,
    )


def main(replicas: int = 8, tokens_each: int = 32, width: int = 8, hidden: int = 16) -> None:
    keys = iter(jax.random.split(jax.random.key(0), 4))
    tokens = jax.random.normal(next(keys), (replicas, tokens_each, width))
    targets = jnp.sin(tokens)
    router = jax.random.normal(next(keys), (width, replicas))
    up = jax.random.normal(next(keys), (replicas, width, hidden)) / width
    down = jax.random.normal(next(keys), (replicas, hidden, width)) / hidden

    step = xlaops.replicate(train_step, replicas)
    routers = jnp.stack([router] * replicas)
    losses = []
    for _ in range(60):
        loss, routers, up, down = step(tokens, targets, routers, up, down)
        losses.append(float(loss[0]) / replicas)
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    assert losses[-1] < losses[0] / 2

    layer = xlaops.replicate(expert_layer, replicas, in_axes=(0, 0, 0, 0, None))
    expected = dense_layer(tokens, routers[0], up, down, tokens_each)
    np.testing.assert_allclose(layer(tokens, routers, up, down, tokens_each), expected, atol=1e-4)


if __name__ == "__main__":
    main()
