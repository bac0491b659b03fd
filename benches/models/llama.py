"""A Llama-like train step: float32 weights and Adam, bfloat16 compute, remat, splash attention."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

#: layers, width, hidden, heads, key heads, vocabulary
MODELS = {
    "small": (4, 1024, 3584, 8, 4, 16384),
    "2-7b": (32, 4096, 11008, 32, 32, 32000),
    "2-13b": (40, 5120, 13824, 40, 40, 32000),
    "2-70b": (80, 8192, 28672, 64, 8, 32000),
    "qwen3-8b": (36, 4096, 12288, 32, 8, 151936),
    "8b": (32, 4096, 14336, 32, 8, 128256),
    "70b": (80, 8192, 28672, 64, 8, 128256),
    "405b": (126, 16384, 53248, 128, 8, 128256),
}


def build(
    mesh: Any,
    model: str,
    batch: int,
    length: int,
    scan: bool = True,
    splash: bool = True,
    dtype: str = "bfloat16",
    remat: bool = True,
    save: Sequence[str] = (),
    offload: Sequence[str] = (),
    donate: bool = True,
) -> tuple[Any, tuple[Any, ...]]:
    """`mesh` has `fsdp` and `tp`, and may have `data` before them. `batch` is the global one."""
    layers, width, hidden, heads, key_heads, vocabulary = MODELS[model]
    rows = tuple(name for name in mesh.axis_names if name != "tp")

    def weight(shape: Any, *spec: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, "float32", sharding=NamedSharding(mesh, P(*spec)))

    def placed(x: Any, *spec: Any) -> Any:
        return lax.with_sharding_constraint(x, NamedSharding(mesh, P(rows, *spec)))

    def norm(x: Any, gain: Any) -> Any:
        x = x.astype("float32")
        return (x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)).astype(dtype) * gain.astype(
            dtype
        )

    def rotate(x: Any) -> Any:
        angle = jnp.arange(length)[:, None, None] * 1e4 ** -jnp.linspace(0, 1, 64)
        (a, b), cos, sin = (
            jnp.split(x, 2, -1),
            jnp.cos(angle).astype(dtype),
            jnp.sin(angle).astype(dtype),
        )
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def attend(q: Any, k: Any, v: Any) -> Any:
        if not splash:
            return jax.nn.dot_product_attention(q, k, v, is_causal=True)
        from jax.experimental.pallas.ops.tpu import splash_attention as sa

        def local(q: Any, k: Any, v: Any) -> Any:
            sizes: list[Any] = [512] * 8
            blocks = sa.BlockSizes(*sizes)
            kernel = sa.make_splash_mha(
                sa.MultiHeadMask([sa.CausalMask((length, length))] * q.shape[1]),
                block_sizes=blocks,
                head_shards=1,
                q_seq_shards=1,
            )
            return jax.vmap(kernel)(q, k, v)

        run = jax.shard_map(
            local, mesh=mesh, in_specs=P(rows, "tp"), out_specs=P(rows, "tp"), check_vma=False
        )
        return run(*(array.swapaxes(1, 2) for array in (q, k, v))).swapaxes(1, 2)

    def layer(x: Any, weights: Any) -> Any:
        wq, wk, wv, wo, gate, up, down, first, second = (w.astype(dtype) for w in weights)
        x = checkpoint_name(x, "input")
        h = placed(norm(x, first))
        q, k, v = (placed(jnp.einsum("bsd,dhe->bshe", h, w), None, "tp") for w in (wq, wk, wv))
        q, k, v = (checkpoint_name(array, "qkv") for array in (rotate(q), rotate(k), v))
        x = x + checkpoint_name(placed(jnp.einsum("bshe,hed->bsd", attend(q, k, v), wo)), "out")
        h = placed(norm(x, second))
        a, b = (checkpoint_name(placed(h @ w, None, "tp"), "mlpwi") for w in (gate, up))
        return placed(x + checkpoint_name((jax.nn.silu(a) * b) @ down, "mlpwo"), None, "tp"), None

    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=save,
        names_which_can_be_offloaded=offload,
        offload_src="device",
        offload_dst="pinned_host",
    )
    block = jax.checkpoint(layer, policy=policy, prevent_cse=not scan) if remat else layer

    def loss(weights: Any, tokens: Any) -> Any:
        embedding, stack, last, head = weights
        x = placed(
            jax.nn.one_hot(tokens, vocabulary, dtype=dtype) @ embedding.astype(dtype), None, "tp"
        )
        if scan:
            x, _ = lax.scan(block, x, stack)
        else:
            for layer_weights in stack:
                x, _ = block(x, layer_weights)
        logits = placed(placed(norm(x, last)) @ head.astype(dtype), None, "tp").astype("float32")
        chosen = (logits * jax.nn.one_hot(jnp.roll(tokens, -1, 1), vocabulary)).sum(-1)
        return (jax.nn.logsumexp(logits, -1) - chosen).mean()

    def step(state: Any, tokens: Any) -> Any:
        weights, first, second = state
        value, gradient = jax.value_and_grad(loss)(weights, tokens)
        scale = jnp.minimum(1, lax.rsqrt(sum((g * g).sum() for g in jax.tree.leaves(gradient))))
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * scale * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * (scale * g) ** 2, second, gradient)
        weights = jax.tree.map(
            lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), weights, first, second
        )
        return (weights, first, second), value

    parts: list[Any] = [((width, n, 128), "fsdp", "tp") for n in (heads, key_heads, key_heads)] + [
        ((heads, 128, width), "tp", None, "fsdp")
    ]
    parts += (
        [((width, hidden), "fsdp", "tp")] * 2
        + [((hidden, width), "tp", "fsdp")]
        + [((width,),)] * 2
    )
    stack = (
        [weight((layers, *shape), None, *spec) for shape, *spec in parts]
        if scan
        else [[weight(*part) for part in parts]] * layers
    )
    state = (
        (
            weight((vocabulary, width), "tp", "fsdp"),
            stack,
            weight((width,)),
            weight((width, vocabulary), "fsdp", "tp"),
        ),
    ) * 3
    tokens = jax.ShapeDtypeStruct((batch, length), "int32", sharding=NamedSharding(mesh, P(rows)))
    kept = jax.tree.map(lambda array: array.sharding, state)
    return jax.jit(step, donate_argnums=0 if donate else (), out_shardings=(kept, None)), (
        state,
        tokens,
    )
