"""An expert layer with `xlaops.moe`, one written by hand and a dense one, and what each costs.

This folder has no `__init__.py`, so asv does not load JAX into every other benchmark's process.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlaops
from xlaops import moe

from ..racing import scaled

AXIS = "expert"
SPECS = P(AXIS), P(), P(AXIS), P(AXIS)
Layer = Callable[..., Any]


class Sizes(NamedTuple):
    """`tokens` and `local_experts` are those of one device."""

    tokens: int
    width: int
    hidden: int
    k: int
    local_experts: int

    def shapes(self, devices: int) -> list[tuple[int, ...]]:
        experts, (tokens, width, hidden) = devices * self.local_experts, self[:3]
        matrices = [(experts, width, hidden), (experts, hidden, width)]
        return [(devices * tokens, width), (width, experts), *matrices]


DEEPSEEK = Sizes(tokens=4096, width=7168, hidden=2048, k=8, local_experts=8)


def choose(x: Any, router: Any, k: int) -> Any:
    return lax.top_k(jax.nn.softmax(jnp.dot(x, router, preferred_element_type=np.float32)), k)


def with_xlaops(
    x: Any,
    router: Any,
    up: Any,
    down: Any,
    k: int,
    wire: Any = None,
    *,
    room: float = 2,
    deduplicate: bool = False,
    recompute: bool = False,
) -> Any:
    """`room` is the capacity over a device's choices. `recompute` is for the last product."""
    gates, ids = choose(x, router, k)
    options: Any = dict(capacity=int(room * ids.size), axis_name=AXIS, deduplicate=deduplicate)
    plan = moe.route(ids, num_experts=router.shape[1], **options)
    rows = moe.dispatch(x, plan, wire_dtype=wire)
    hidden = jax.nn.silu(xlaops.ragged_dot(rows, up, plan.group_sizes))

    def finish(hidden: Any, down: Any, plan: moe.Plan, gates: Any) -> Any:
        return moe.combine(xlaops.ragged_dot(hidden, down, plan.group_sizes), plan, gates)

    return (jax.checkpoint(finish) if recompute else finish)(hidden, down, plan, gates)


def dense(x: Any, router: Any, up: Any, down: Any, k: int) -> Any:
    gates, ids = choose(x, router, k)
    mixture = jnp.einsum("tk,tke->et", gates, jax.nn.one_hot(ids, len(up)))
    return jnp.einsum("eth,ehw->tw", jax.nn.silu(x @ up) * mixture[..., None], down)


def by_hand(x: Any, router: Any, up: Any, down: Any, k: int, wire: Any = None) -> Any:
    """In `lax` alone, with rows that land sorted and gradient rules that scatter nothing."""
    gates, ids = choose(x, router, k)
    capacity, me, n = 2 * ids.size, lax.axis_index(AXIS), lax.axis_size(AXIS)
    order = jnp.argsort(ids.ravel())
    places = jnp.argsort(order)
    # These tables are indexed by sender, receiver and the receiver's expert.
    asked = lax.all_gather(jnp.bincount(ids.ravel(), length=router.shape[1]), AXIS)
    reads = (asked.cumsum(1) - asked).reshape(n, n, -1)
    asked = asked.reshape(n, n, -1)
    earlier_experts = asked.sum(0).cumsum(1) - asked.sum(0)
    writes = (earlier_experts + asked.cumsum(0) - asked).clip(max=capacity)
    sizes = asked.clip(max=capacity - writes)
    sent, received = sizes[me], sizes[:, me]
    plan = (
        order,
        places,
        (reads[me], sent, writes[me], received),
        (writes[:, me], received, reads[:, me], sent),
    )

    def exchange(rows: Any, length: int, vectors: Any) -> Any:
        empty = jnp.zeros((length, rows.shape[1]), rows.dtype)
        return lax.ragged_all_to_all(rows, empty, *map(jnp.ravel, vectors), axis_name=AXIS)

    def outward(rows: Any, plan: Any, copies: int) -> Any:
        return exchange(rows[plan[0] // copies], capacity, plan[2])

    def homeward(rows: Any, plan: Any) -> Any:
        return exchange(rows, ids.size, plan[3])[plan[1]]

    @jax.custom_vjp
    def dispatch(x: Any, plan: Any) -> Any:
        if wire is None:
            return outward(x, plan, k)
        scales = abs(x).max(1).astype(np.float32).clip(1e-30) / float(jnp.finfo(wire).max)
        parts = (x / scales[:, None]).astype(wire), scales
        packed = jnp.hstack([lax.bitcast_convert_type(part, np.uint8) for part in parts])
        values, tails = jnp.split(outward(packed, plan, k), [x.shape[1]], 1)
        scales = lax.bitcast_convert_type(tails, np.float32)[:, None]
        return (lax.bitcast_convert_type(values, wire).astype(np.float32) * scales).astype(x.dtype)

    combine = jax.custom_vjp(homeward)
    combine.defvjp(lambda y, p: (homeward(y, p), p), lambda p, g: (outward(g, p, 1), None))
    dispatch.defvjp(
        lambda x, p: (dispatch(x, p), p),
        lambda p, g: (homeward(g, p).reshape(*ids.shape, -1).sum(1), None),
    )
    hidden = jax.nn.silu(lax.ragged_dot(dispatch(x, plan), up, received.sum(0)))
    answers = combine(lax.ragged_dot(hidden, down, received.sum(0)), plan)
    return (answers.reshape(*ids.shape, -1) * gates[..., None].astype(x.dtype)).sum(1)


def on_mesh(layer: Layer, mesh: Any, **options: Any) -> Layer:
    one_device = functools.partial(layer, **options)
    return jax.shard_map(one_device, mesh=mesh, in_specs=SPECS, out_specs=P(AXIS), check_vma=False)


def training_step(layer: Layer) -> Any:
    return jax.jit(jax.grad(lambda *xs: jnp.square(layer(*xs).astype(np.float32)).sum(), range(4)))


def at_real_size(layer: Layer, mesh: Any, wire: str) -> tuple[Layer, list[Any]]:
    """The layer in bfloat16, and its arguments without their data."""
    pairs = zip(DEEPSEEK.shapes(mesh.size), SPECS, strict=True)
    structs = [
        jax.ShapeDtypeStruct(s, "bfloat16", sharding=NamedSharding(mesh, p)) for s, p in pairs
    ]
    return on_mesh(layer, mesh, k=DEEPSEEK.k, wire=None if wire == "bfloat16" else wire), structs


def kept_for_backward(layer: Layer, wire: str) -> int:
    """The bytes that each of 16 devices carries from the forward pass to the backward one."""
    mesh = jax.sharding.AbstractMesh((16,), (AXIS,))
    function, structs = at_real_size(layer, mesh, wire)
    saved = jax.tree.leaves(jax.eval_shape(lambda *xs: jax.vjp(function, *xs)[1], *structs))
    return int(sum(x.size * x.dtype.itemsize for x in saved) // mesh.size)


def compiled_for_tpu(layer: Layer, topology: str, wire: str) -> tuple[int, int]:
    """The bytes of temporaries, and the ragged exchanges, of a training step."""
    mesh = Mesh(np.array(topologies.get_topology_desc(topology, "tpu").devices), (AXIS,))
    function, structs = at_real_size(layer, mesh, wire)
    program = training_step(function).lower(*structs).compile()
    exchanges = program.as_text().count(" ragged-all-to-all(")
    return program.memory_analysis().temp_size_in_bytes, exchanges


def steps_on_cpu(experts: int) -> list[Callable[[], object]]:
    """A training step with xlaops and a dense one, with 8 replicas that share one device."""
    sizes = Sizes(scaled(256), width=128, hidden=scaled(256), k=2, local_experts=experts // 8)
    random = np.random.default_rng(0)
    arrays = [jnp.array(random.standard_normal(s, np.float32) / 16) for s in sizes.shapes(8)]
    layer = functools.partial(with_xlaops, k=sizes.k)

    def sparse(x: Any, router: Any, *matrices: Any) -> Any:
        x, up, down = (array.reshape(8, -1, *array.shape[1:]) for array in (x, *matrices))
        return jax.vmap(layer, (0, None, 0, 0), axis_name=AXIS)(x, router, up, down)

    steps = training_step(sparse), training_step(functools.partial(dense, k=sizes.k))
    return [functools.partial(lambda f: jax.block_until_ready(f(*arrays)), f) for f in steps]


def rows_sent(devices: int, k: int) -> list[tuple[float, float]]:
    """Rows for each token without and with `deduplicate`: for uniform routing, and for limited.

    As in DeepSeek-V3, 256 experts form 8 groups, and the limit keeps a token within the 4 groups
    whose best two scores add up to most. Scores are random.
    """
    tokens = scaled(16384) // devices
    scores = np.random.default_rng(0).random((devices, tokens, 8, 32))
    ranks = np.sort(scores)[..., -2:].sum(-1).argsort().argsort()
    both = np.stack([scores, scores * (ranks >= 4)[..., None]])

    def sent(ids: Any) -> Any:
        route = functools.partial(moe.route, ids, num_experts=256, axis_name=AXIS)
        return route().sent, route(deduplicate=True).sent

    run = jax.jit(jax.vmap(sent, axis_name=AXIS))
    choices = both.reshape(2, devices, tokens, 256).argsort()[..., -k:]
    return [(float(a.mean()) / tokens, float(b.mean()) / tokens) for a, b in map(run, choices)]


def scratch_on_one_device(replicas: int) -> int:
    """The bytes for routing 16 tokens of each replica there and back."""

    def there_and_back(x: Any, ids: Any) -> Any:
        plan = moe.route(ids, num_experts=replicas, capacity=32)
        return moe.combine(moe.dispatch(x, plan) ** 2, plan)

    structs = [jax.ShapeDtypeStruct((replicas, 16), dtype) for dtype in ("float32", "int32")]
    program: Any = jax.jit(xlaops.replicate(there_and_back, replicas)).lower(*structs).compile()
    return int(program.memory_analysis().temp_size_in_bytes)
