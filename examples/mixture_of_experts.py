"""A small DeepSeek-style expert layer that trains, on a data x expert x tensor mesh.

Each token goes to its best `K` experts, as float8, and through one expert that all tokens share.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import xlaops

EXPERTS, K = 8, 2
#: Room on each device, over what an even routing would need.
SLACK = 1.5
BALANCE_WEIGHT, LEARNING_RATE = 0.02, 1.5


class Weights(NamedTuple):
    router: Any
    #: Each is the gate, up and down projections of a SwiGLU.
    routed: Any
    shared: Any


BATCH = "data", "expert"
COLUMNS = P("expert", None, "tensor")
SPECS = Weights(
    router=P(),
    routed=(COLUMNS, COLUMNS, P("expert", "tensor")),
    shared=(P(None, "tensor"), P(None, "tensor"), P("tensor")),
)


def swiglu(dot: Any, x: Array, gate: Array, up: Array, down: Array) -> Any:
    return dot(jax.nn.silu(dot(x, gate)) * dot(x, up), down)


def choose(x: Array, router: Array) -> tuple[Array, Array, Array]:
    """Each token's scores, its best experts, and the weights of their answers."""
    scores = jax.nn.sigmoid(x @ router)
    best, ids = lax.top_k(scores, K)
    return scores, ids, best / best.sum(-1, keepdims=True)


def layer(weights: Weights, x: Array, capacity: int | None, wire_dtype: Any) -> tuple[Array, ...]:
    """On one device: its tokens' outputs, the balancing loss, and the share that was dropped."""
    scores, ids, gates = choose(x, weights.router)
    plan = xlaops.moe.route(ids, num_experts=EXPERTS, capacity=capacity, axis_name="expert")
    # Cast here, the gradient is summed over "tensor" once for each token, and not for each row.
    x = lax.pcast(x, "tensor", to="varying")
    rows = xlaops.moe.dispatch(x, plan, wire_dtype=wire_dtype)
    dot = functools.partial(xlaops.ragged_dot, group_sizes=plan.group_sizes)
    routed = xlaops.moe.combine(swiglu(dot, rows, *weights.routed), plan, weights=gates)
    y = lax.psum(routed + swiglu(jnp.dot, x, *weights.shared), "tensor")

    # This is 1 when the load is even. The load has no gradient; the scores carry it.
    shares = (scores / scores.sum(-1, keepdims=True)).mean(0)
    balance = EXPERTS * (plan.load / plan.load.sum()) @ shares
    return y, lax.pmean(balance, BATCH), lax.pmean(plan.dropped / ids.size, BATCH)


def on_mesh(mesh: Mesh, capacity: int | None, wire_dtype: Any) -> Any:
    one_device = functools.partial(layer, capacity=capacity, wire_dtype=wire_dtype)
    out_specs = P(BATCH), P(), P()
    return jax.shard_map(one_device, mesh=mesh, in_specs=(SPECS, P(BATCH)), out_specs=out_specs)


def dense_layer(weights: Weights, x: Array) -> Any:
    """The same with nothing dropped or rounded: every expert answers every token."""
    _, ids, gates = choose(x, weights.router)
    answers = swiglu(jnp.matmul, x, *weights.routed)
    routed = jnp.einsum("etd,tke,tk->td", answers, jax.nn.one_hot(ids, EXPERTS), gates)
    return routed + swiglu(jnp.dot, x, *weights.shared)


def initial_weights(random: np.random.Generator, width: int, hidden: int) -> Weights:
    def matrix(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32) / shape[-2] ** 0.5

    def projections(*count: int) -> Any:
        shapes = (width, hidden), (width, hidden), (hidden, width)
        return tuple(matrix(*count, *shape) for shape in shapes)

    return Weights(matrix(width, EXPERTS), projections(EXPERTS), projections())


def main(tokens: int = 512, width: int = 16, hidden: int = 16, steps: int = 100) -> None:
    mesh = Mesh(np.reshape(jax.devices()[:8], (2, 2, 2)), ("data", "expert", "tensor"))
    random = np.random.default_rng(0)
    weights = initial_weights(random, width, hidden)
    # Tokens that are alike choose the same experts, until the router learns better.
    x = random.standard_normal((tokens, width), np.float32) + np.float32(0.7)
    capacity = int(SLACK * K * tokens / 4)
    run = on_mesh(mesh, capacity, jnp.float8_e4m3fn)

    def loss(weights: Weights) -> tuple[Array, Any]:
        y, balance, dropped = run(weights, x)
        error = jnp.mean((y - np.abs(x)) ** 2)
        return error + BALANCE_WEIGHT * balance, (error, balance, dropped)

    @jax.jit
    def step(weights: Weights) -> tuple[Weights, Any]:
        gradients, figures = jax.grad(loss, has_aux=True)(weights)
        return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), figures

    weights = jax.device_put(weights, jax.tree.map(lambda s: jax.NamedSharding(mesh, s), SPECS))
    history = []
    for _ in range(steps):
        weights, figures = step(weights)
        history.append(list(map(float, figures)))
    names = "error", "balancing loss", "share dropped"
    for name, first, last in zip(names, history[0], history[-1], strict=True):
        print(f"{name} {first:.3f} -> {last:.3f}")
    assert history[-1][0] < history[0][0] / 4 and history[-1][1] < history[0][1]

    exact = jax.jit(on_mesh(mesh, None, None))(weights, x)[0]
    np.testing.assert_allclose(exact, jax.jit(dense_layer)(weights, x), atol=1e-4)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    main()
