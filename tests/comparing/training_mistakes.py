"""More mistakes, each inside a step of training, where much else is unlike on one device."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from comparing.mistakes import mapped, mistake, ring


def _norm(x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _cross_entropy(logits, labels):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1)


def _gates(logits):
    best, ids = lax.top_k(logits, 2)
    return (jax.nn.one_hot(ids, logits.shape[-1]) * jax.nn.softmax(best)[..., None]).sum(-2)


def _own_experts(x, gates, up, down):
    first = lax.axis_index("expert") * len(up)
    mine = lax.dynamic_slice_in_dim(gates, first, len(up), 1)
    hidden = jax.nn.silu(jnp.einsum("td,edf->tef", x, up)) * mine[..., None]
    return jnp.einsum("tef,efd->td", hidden, down)


def _trained(mesh, loss, *operands):
    """The loss, and the gradient of the first operand."""
    fn, args = mapped(mesh, loss, P(), *operands, check_vma=True)
    return jax.value_and_grad(fn), args


@mistake("4 times too large, the size of 'data'", data=4)
def gradient_that_was_summed_already(mesh, wrong):
    def loss(w, x, labels):
        return _cross_entropy(jnp.tanh(x @ w), labels).mean()

    def step(w, x, labels):
        own = w if wrong else lax.pcast(w, "data", to="varying")
        gradient = lax.pmean(jax.grad(loss)(own, x, labels), "data")  # here
        speed = gradient * 0.5
        speed = speed + 0.1 * w
        speed = jnp.clip(speed, -1, 1)
        return w - speed

    operands = (P(), 8, 16), (P("data"), 16, 8), (P("data"), 16, "int32")
    return mapped(mesh, step, P(), *operands, check_vma=True)


@mistake("part of a sum along 'fsdp'", fsdp=4)
def clipped_by_the_norm_of_a_shard(mesh, wrong):
    def loss(params, x):
        up, down = (lax.all_gather(w, "fsdp", tiled=True) for w in params)
        return lax.pmean(((jnp.tanh(x @ up) @ down - x) ** 2).sum(-1).mean(), "fsdp")

    def step(up, down, x):
        gradients = jax.grad(loss)((up, down), x)
        square = sum((each**2).sum() for each in gradients)
        square = square if wrong else lax.psum(square, "fsdp")  # here
        scale = jnp.minimum(1, 0.1 / jnp.sqrt(square))
        return up - scale * gradients[0], down - scale * gradients[1]

    cut = P("fsdp")
    return mapped(mesh, step, cut, (cut, 8, 16), (cut, 16, 8), (cut, 16, 8), check_vma=True)


@mistake("'model'", data=2, model=4)
def label_smoothing_over_a_shard_of_the_vocabulary(mesh, wrong):
    def loss(w, x, labels):
        logits = x @ w
        top = lax.pmax(lax.stop_gradient(logits).max(-1, keepdims=True), "model")
        total = lax.psum(jnp.exp(logits - top).sum(-1, keepdims=True), "model")
        logs = logits - top - jnp.log(total)
        own = jax.nn.one_hot(labels - lax.axis_index("model") * w.shape[1], w.shape[1])
        chosen = lax.psum((own * logs).sum(-1), "model")

        words = w.shape[1] * (1 if wrong else lax.axis_size("model"))
        smooth = lax.psum(logs.sum(-1), "model") / words  # here

        return -lax.pmean((0.9 * chosen + 0.1 * smooth).mean(), "data")

    operands = (P(None, "model"), 8, 32), (P("data"), 16, 8), (P("data"), 16, "int32")
    return _trained(mesh, loss, *operands)


@mistake("part of a mean along 'model'", data=2, model=4)
def norm_over_a_shard_of_the_heads(mesh, wrong):
    def norm(x):
        square = (x * x).mean(-1, keepdims=True)
        square = square if wrong else lax.pmean(square, "model")  # here
        return x * lax.rsqrt(square + 1e-6)

    def loss(qkv, out, x):
        q, k, v = (x @ w for w in qkv)
        heads = (each.reshape(*x.shape[:2], -1, 4) for each in (norm(q), norm(k), v))
        mixed = jax.nn.dot_product_attention(*heads, is_causal=True).reshape(q.shape)
        return lax.pmean(((lax.psum(mixed @ out, "model") - x) ** 2).mean(), "data")

    operands = (P(None, None, "model"), 3, 8, 16), (P("model"), 16, 8), (P("data"), 4, 8, 8)
    return _trained(mesh, loss, *operands)


@mistake("the devices differ along 'seq'", data=2, seq=4)
def causal_mask_without_its_offset(mesh, wrong):
    def attend(qkv, x):
        q, k, v = (x @ w for w in qkv)
        k, v = (lax.all_gather(each, "seq", axis=1, tiled=True) for each in (k, v))
        scores = jnp.einsum("bqd,bkd->bqk", q, k)

        start = 0 if wrong else lax.axis_index("seq") * q.shape[1]  # here
        mask = start + jnp.arange(q.shape[1])[:, None] >= jnp.arange(k.shape[1])

        return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)) @ v

    def loss(qkv, x):
        return lax.pmean(((attend(qkv, x) - x) ** 2).mean(), ("data", "seq"))

    return _trained(mesh, loss, (P(), 3, 8, 8), (P("data", "seq"), 4, 16, 8))


@mistake("part of a sum along 'expert'", data=2, expert=4)
def shared_expert_summed_with_the_routed(mesh, wrong):
    def layer(x, router, up, down, shared):
        routed = _own_experts(x, _gates(x @ router), up, down)
        common = jnp.tanh(x @ shared)
        if wrong:
            return x + lax.psum(routed + common, "expert")  # here
        return x + lax.psum(routed, "expert") + common

    experts = (P("expert"), 8, 8, 16), (P("expert"), 8, 16, 8)
    return mapped(mesh, layer, P("data"), (P("data"), 16, 8), (P(), 8, 8), *experts, (P(), 8, 8))


@mistake("part of a sum along 'model'", data=2, model=4)
def shared_expert_summed_twice(mesh, wrong):
    def mlp(x, up, down, *, is_summed):
        y = jax.nn.gelu(x @ up) @ down
        return lax.psum(y, "model") if is_summed else y

    def layer(x, up, down):
        routed = mlp(x, up[0], down[0], is_summed=False)
        shared = mlp(x, up[1], down[1], is_summed=wrong)  # here
        both = routed + shared
        both = both * 0.5
        both = both.reshape(x.shape)
        return x + lax.psum(both, "model")

    weights = (P(None, None, "model"), 2, 8, 16), (P(None, "model"), 2, 16, 8)
    return mapped(mesh, layer, P("data"), (P("data"), 16, 8), *weights)


@mistake("part of a sum along 'expert'", data=2, expert=4)
def router_gradient_unreduced(mesh, wrong):
    def loss(params, x):
        router, up, down = params
        y = lax.psum(_own_experts(x, _gates(x @ router), up, down), "expert")
        return ((y - x) ** 2).sum() / (16 * lax.axis_size("expert"))

    def step(router, up, down, x):
        gradients = lax.psum(jax.grad(loss)((router, up, down), x), "data")
        first = gradients[0] if wrong else lax.psum(gradients[0], "expert")  # here
        return _descended((router, up, down), (first, *gradients[1:]))

    operands = (P(), 8, 8), (P("expert"), 8, 8, 16), (P("expert"), 8, 16, 8)
    return mapped(mesh, step, tuple(x[0] for x in operands), *operands, (P("data"), 16, 8))


def _descended(params, gradients):
    return jax.tree.map(lambda p, g: p - 0.1 * g / (jnp.abs(g) + 0.1), params, gradients)


@mistake("'expert'", expert=4)
def experts_dealt_out_in_turn(mesh, wrong):
    def layer(x, router, up, down):
        gates = _gates(x @ router)

        me, count = lax.axis_index("expert"), lax.axis_size("expert")
        places = jnp.arange(len(up))
        ids = places * count + me if wrong else me * len(up) + places  # here

        hidden = jax.nn.silu(jnp.einsum("td,edf->tef", x, up))
        hidden = hidden * 2
        hidden = hidden * gates[:, ids, None]
        return lax.psum(jnp.einsum("tef,efd->td", hidden, down), "expert")

    experts = (P("expert"), 8, 8, 16), (P("expert"), 8, 16, 8)
    return mapped(mesh, layer, P(), (P(), 16, 8), (P(), 8, 8), *experts)


@mistake("another order", expert=4)
def exchange_undone_in_another_layout(mesh, wrong):
    def layer(x, router, up, down):
        gates, count = _gates(x @ router), lax.axis_size("expert")
        sent = jnp.where((gates > 0).T[..., None], x, 0)
        rows = lax.all_to_all(sent, "expert", 0, 1, tiled=True)
        rows = jax.nn.silu(rows @ up) @ down

        rows = lax.all_to_all(rows.reshape(len(up), count, *x.shape), "expert", 1, 1)
        rows = (rows if wrong else rows.swapaxes(0, 1)).reshape(sent.shape)  # here

        gates = gates * 2
        gates = gates / gates.sum(-1, keepdims=True)
        return jnp.einsum("te,etd->td", gates, rows)  # found

    experts = (P("expert"), 8, 8, 16), (P("expert"), 8, 16, 8)
    return mapped(mesh, layer, P("expert"), (P("expert"), 16, 8), (P(), 8, 8), *experts)


@mistake("pmean along 'stage' is 4 times too small", data=2, stage=4)
def pipeline_loss_averaged_over_its_stages(mesh, wrong):
    def loss(layers, x):
        stage, count = lax.axis_index("stage"), lax.axis_size("stage")

        def tick(h, t):
            h = jnp.where(stage == 0, x[jnp.minimum(t, len(x) - 1)], h)
            h = lax.scan(lambda h, w: (h + jnp.tanh(h @ w), None), h, layers)[0]
            is_done = (stage == count - 1) & (t >= count - 1)
            return lax.ppermute(h, "stage", ring("stage")), jnp.where(is_done, (h * h).mean(), 0)

        start = lax.pcast(jnp.zeros_like(x[0]), "stage", to="varying")
        total = lax.scan(tick, start, jnp.arange(len(x) + count - 1))[1].sum()
        total = (lax.pmean if wrong else lax.psum)(total, "stage")  # here
        return lax.pmean(total, "data")

    return _trained(mesh, loss, (P("stage"), 4, 8, 8), (P(None, "data"), 2, 8, 8))


@mistake("'data'", data=4)
def negatives_gathered_without_their_gradient(mesh, wrong):
    def gathered(x):
        everyone = lax.all_gather(lax.stop_gradient(x) if wrong else x, "data", tiled=True)  # here
        return lax.dynamic_update_slice_in_dim(everyone, x, lax.axis_index("data") * len(x), 0)

    def loss(towers, images, texts):
        images, texts = _norm(images @ towers[0]), _norm(texts @ towers[1])
        logits = images @ gathered(texts).T
        labels = lax.axis_index("data") * len(images) + jnp.arange(len(images))
        return lax.pmean(_cross_entropy(logits, labels).mean(), "data")

    return _trained(mesh, loss, (P(), 2, 8, 4), *[(P("data"), 16, 8)] * 2)


@mistake("'data'", data=4)
def variance_as_a_mean_of_variances(mesh, wrong):
    def loss(w, x, rewards):
        mean = lax.pmean(rewards.mean(), "data")
        centre = rewards.mean() if wrong else mean  # here
        variance = lax.pmean(((rewards - centre) ** 2).mean(), "data")
        advantages = (rewards - mean) * lax.rsqrt(variance)
        return lax.pmean((jax.nn.log_softmax(x @ w)[:, 0] * advantages).mean(), "data")

    return _trained(mesh, loss, (P(), 8, 4), (P("data"), 16, 8), (P("data"), 16))


@mistake("part of a maximum along 'model'", model=4)
def one_scale_for_shards_quantized_apart(mesh, wrong):
    def body(x, w):
        scale = jnp.abs(x).max() / 127
        scale = scale if wrong else lax.pmax(scale, "model")  # here
        part = jnp.round(x / scale) @ w
        return lax.psum(part, "model") * scale

    return mapped(mesh, body, P(), (P(None, "model"), 4, 16), (P("model"), 16, 8))


@mistake("'model'", model=4)
def greedy_token_without_its_offset(mesh, wrong):
    def body(x, w):
        logits = x @ w
        best, token = logits.max(-1), logits.argmax(-1)  # found
        token += 0 if wrong else lax.axis_index("model") * w.shape[1]  # here
        best, token = lax.all_gather((best, token), "model")
        return jnp.take_along_axis(token, best.argmax(0)[None], 0)[0]

    return mapped(mesh, body, P(), (P(), 16, 8), (P(None, "model"), 8, 32))


@mistake("'seq'", seq=4)
def attention_merged_without_its_weights(mesh, wrong):
    def body(q, k, v):
        scores = q @ k.T
        own = jax.nn.softmax(scores) @ v  # found
        logs = jax.nn.logsumexp(scores, -1, keepdims=True)
        weights = jnp.exp(logs) / lax.psum(jnp.exp(logs), "seq")
        return lax.pmean(own, "seq") if wrong else lax.psum(own * weights, "seq")  # here

    return mapped(mesh, body, P(), (P(), 4, 8), *[(P("seq"), 16, 8)] * 2)


@mistake("'fsdp'", fsdp=4)
def update_orthogonalized_on_each_shard(mesh, wrong):
    def body(w, g):
        g = g * lax.rsqrt(lax.psum((g * g).sum(), "fsdp"))
        for _ in range(3):
            gram = g.T @ g
            gram = gram if wrong else lax.psum(gram, "fsdp")  # here
            g = 1.5 * g - 0.5 * g @ gram
        return w - 0.1 * g

    return mapped(mesh, body, P("fsdp"), *[(P("fsdp"), 16, 8)] * 2)


@mistake("'seq'", seq=4)
def recurrence_that_restarts_on_each_shard(mesh, wrong):
    def body(x, w):
        def run(start):
            return lax.scan(lambda h, row: (jnp.tanh(h @ w + row),) * 2, start, x)  # found

        start = jnp.zeros_like(x[0])
        for _ in range(0 if wrong else lax.axis_size("seq") - 1):
            start = lax.ppermute(run(start)[0], "seq", ring("seq")[:-1])  # here
        return run(start)[1]

    return mapped(mesh, body, P("seq"), (P("seq"), 16, 8), (P(), 8, 8))


@mistake("'data'", data=4)
def penalty_added_on_each_device(mesh, wrong):
    def loss(w, x, labels):
        fit = _cross_entropy(x @ w, labels).sum() / 16
        penalty = 0.01 * (w * w).sum()
        if wrong:
            return lax.psum(fit + penalty, "data")  # here
        return lax.psum(fit, "data") + penalty

    return _trained(mesh, loss, (P(), 8, 16), (P("data"), 16, 8), (P("data"), 16, "int32"))


@mistake("'model'", data=2, model=4)
def slopes_of_the_first_heads_on_each_device(mesh, wrong):
    def bias(heads, length):
        first = 0 if wrong else lax.axis_index("model") * heads  # here
        slopes = 2.0 ** -(1.0 + first + jnp.arange(heads))
        return slopes[:, None, None] * jnp.arange(length)

    def body(q, k, v):
        scores = jnp.einsum("bhqd,bhkd->bhqk", q, k)
        return jax.nn.softmax(scores + bias(*q.shape[1:3])) @ v

    cut = P("data", "model")
    return mapped(mesh, body, cut, *[(cut, 2, 8, 6, 4)] * 3)
