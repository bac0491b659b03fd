"""Sharded programs, each with a mistake that JAX accepts. `build(mesh, wrong)` makes it or not.

A comment `# here` marks the mistake's line. If that line only lacks an op, the finding is on the
next. Where it is on neither, `# found` marks its line.
"""

import collections
import inspect

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

Mistake = collections.namedtuple("Mistake", "build mesh line found says")
MISTAKES = {}


def mistake(says, **mesh):
    """`says` is a phrase that the finding must have."""

    def register(build):
        lines, first = inspect.getsourcelines(build)
        here, found = (
            [first + k for k, text in enumerate(lines) if text.rstrip().endswith(f"# {mark}")]
            for mark in ("here", "found")
        )
        MISTAKES[build.__name__] = Mistake(build, mesh, *here, found, says)
        return build

    return register


def mapped(mesh, body, out_specs, *operands, check_vma=False):
    """Each operand is a spec and then a shape, which may end in a dtype."""

    def abstract(spec, *shape):
        dtype = shape[-1] if shape and isinstance(shape[-1], str) else "float32"
        sizes = [each for each in shape if not isinstance(each, str)]
        return jax.ShapeDtypeStruct(sizes, dtype, sharding=NamedSharding(mesh, spec))

    specs = tuple(each[0] for each in operands)
    fn = jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=out_specs, check_vma=check_vma)
    return fn, tuple(abstract(*each) for each in operands)


def ring(axis, step=1):
    size = lax.axis_size(axis)
    return [(k, (k + step) % size) for k in range(size)]


@mistake("part of a mean along 'data'", data=4)
def batch_norm_of_a_shard(mesh, wrong):
    def body(x, w):
        h = x @ w
        mean = h.mean(0)
        mean = mean if wrong else lax.pmean(mean, "data")  # here
        return jnp.tanh(h - mean)

    return mapped(mesh, body, P("data"), (P("data"), 16, 8), (P(), 8, 4))


@mistake("part of a maximum along 'model'", data=2, model=4)
def softmax_by_a_local_maximum(mesh, wrong):
    def body(x, w):
        logits = x @ w
        top = logits.max(-1, keepdims=True)
        top = top if wrong else lax.pmax(top, "model")  # here
        weights = jnp.exp(logits - top)
        return weights / lax.psum(weights.sum(-1, keepdims=True), "model")

    return mapped(mesh, body, P("data", "model"), (P("data"), 8, 8), (P(None, "model"), 8, 16))


@mistake("other values", data=2, model=4)
def embedding_without_its_offset(mesh, wrong):
    def body(table, tokens):
        own = tokens - (0 if wrong else lax.axis_index("model") * len(table))  # here
        is_own = (own >= 0) & (own < len(table))
        rows = jnp.where(is_own[:, None], table[jnp.clip(own, 0, len(table) - 1)], 0)  # found
        return lax.psum(rows, "model")

    return mapped(mesh, body, P("data"), (P("model"), 32, 8), (P("data"), 64, "int32"))


@mistake("'seq'", seq=4)
def labels_shifted_within_a_shard(mesh, wrong):
    def body(x, w, tokens):
        logits = jax.nn.log_softmax(x @ w)

        edge = tokens[:, :1]
        edge = edge if wrong else lax.ppermute(edge, "seq", ring("seq", -1))  # here
        labels = jnp.concatenate([tokens[:, 1:], edge], 1)

        chosen = jnp.take_along_axis(logits, labels[..., None], -1)  # found
        return lax.pmean(chosen.mean(), "seq")

    cut = P(None, "seq")
    return mapped(mesh, body, P(), (cut, 2, 16, 8), (P(), 8, 32), (cut, 2, 16, "int32"))


@mistake("'model'", model=4)
def fused_gate_split_on_each_device(mesh, wrong):
    def body(x, fused, down):
        h = x @ fused
        if wrong:
            gate, up = jnp.split(h, 2, -1)  # here
        else:
            gate, up = h[:, ::2], h[:, 1::2]
        return lax.psum((jax.nn.silu(gate) * up) @ down, "model")

    return mapped(mesh, body, P(), (P(), 4, 8), (P(None, "model"), 8, 32), (P("model"), 16, 8))


@mistake("another order", a=2, b=4)
def weights_gathered_with_swapped_axes(mesh, wrong):
    def body(x, w, last):
        w = lax.all_gather(w, ("b", "a") if wrong else ("a", "b"), axis=1, tiled=True)  # here
        h = x @ w
        h = jnp.tanh(h)
        h = h * 2
        h = h + 1
        return h @ last

    rows = P(("a", "b"))
    return mapped(mesh, body, rows, (rows, 16, 4), (P(None, ("a", "b")), 4, 16), (P(), 16, 4))


@mistake("another order", a=2, b=4)
def out_specs_with_swapped_axes(mesh, wrong):
    def body(x):
        return jnp.tanh(x)

    rows = P(("a", "b"))
    out = P(("b", "a")) if wrong else rows
    fn = jax.shard_map(body, mesh=mesh, in_specs=rows, out_specs=out)  # here
    return fn, (jax.ShapeDtypeStruct((16, 4), "float32"),)


@mistake("4 times too large, the size of 'model'", data=2, model=4)
def gradient_through_an_unchecked_psum(mesh, wrong):
    @jax.custom_vjp
    def complete(x):
        return lax.psum(x, "model")

    complete.defvjp(lambda x: (complete(x), None), lambda _, g: (g,))

    def loss(down, x, up):
        part = jnp.tanh(x @ up) @ down
        y = lax.psum(part, "model") if wrong else complete(part)  # here
        y = jnp.sin(y)
        y = y * y
        y = y + 1
        return y.sum()

    def body(down, x, up):
        return lax.psum(jax.grad(loss)(down, x, up), "data")

    operands = (P("model"), 16, 4), (P("data"), 8, 4), (P(None, "model"), 4, 16)
    return mapped(mesh, body, P("model"), *operands)


def _ring_attention(q, k, v, origin):
    def step(carry, turn):
        k, v, top, total, mixed = carry
        mine = lax.axis_index("seq") * len(q) + jnp.arange(len(q))
        theirs = origin(turn) * len(q) + jnp.arange(len(q))
        scores = jnp.where(mine[:, None] >= theirs, q @ k.T, -1e30)
        new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        total, mixed = total * decay + weights.sum(-1, keepdims=True), mixed * decay + weights @ v
        return (*lax.ppermute((k, v), "seq", ring("seq")), new_top, total, mixed), None

    start = k, v, jnp.full((len(q), 1), -1e30), jnp.zeros((len(q), 1)), jnp.zeros_like(v)
    *_, total, mixed = lax.scan(step, start, jnp.arange(lax.axis_size("seq")))[0]
    return mixed / total


@mistake("other values", seq=4)
def ring_that_mistakes_whose_keys_it_has(mesh, wrong):
    def origin(turn):
        me = lax.axis_index("seq")
        return (me + turn if wrong else me - turn) % lax.axis_size("seq")  # here

    def body(q, k, v):
        return _ring_attention(q, k, v, origin)

    return mapped(mesh, body, P("seq"), *[(P("seq"), 16, 4)] * 3)


@mistake("part of a sum along 'model'", seq=4, model=2)
def missing_sum_after_a_ring(mesh, wrong):
    def body(x, into, out):
        h = x @ into
        h = _ring_attention(x, x, h, lambda t: (lax.axis_index("seq") - t) % lax.axis_size("seq"))
        y = h @ out
        return x + (y if wrong else lax.psum(y, "model"))  # here

    operands = (P("seq"), 16, 4), (P(None, "model"), 4, 8), (P("model"), 8, 4)
    return mapped(mesh, body, P("seq"), *operands)


def _pipeline(mesh, send, lag):
    def body(x, layers):
        stage, count = lax.axis_index("stage"), lax.axis_size("stage")

        def tick(h, t):
            h = jnp.where(stage == 0, x[jnp.minimum(t, len(x) - 1)], h)
            h = lax.scan(lambda h, w: (h + jnp.tanh(h @ w), None), h, layers)[0]
            return send(h), h

        outputs = lax.scan(tick, jnp.zeros_like(x[0]), jnp.arange(len(x) + count - 1))[1]
        return lax.psum(jnp.where(stage == count - 1, lag(outputs, len(x)), 0), "stage")

    return mapped(mesh, body, P(), (P(), 3, 4, 8), (P("stage"), 8, 8, 8))


@mistake("'stage'", stage=4)
def pipeline_that_runs_backwards(mesh, wrong):
    def send(h):
        return lax.ppermute(h, "stage", ring("stage", -1 if wrong else 1))  # here

    return _pipeline(mesh, send, lambda outputs, count: outputs[-count:])  # found


@mistake("other values", stage=4)
def pipeline_that_keeps_its_bubbles(mesh, wrong):
    def lag(outputs, count):
        return outputs[:count] if wrong else outputs[-count:]  # here

    return _pipeline(mesh, lambda h: lax.ppermute(h, "stage", ring("stage")), lag)


def _sorted_experts(mesh, complete, restore):
    def body(x, router, up, down):
        logits = x @ router
        choice = logits.argmax(-1)
        order = jnp.argsort(choice)
        sizes = (choice[:, None] == jnp.arange(len(up))).sum(0)
        rows = lax.ragged_dot(jax.nn.silu(lax.ragged_dot(x[order], up, sizes)), down, sizes)
        return x + restore(complete(rows), order) * jax.nn.softmax(logits).max(-1, keepdims=True)

    weights = (P(), 8, 4), (P(None, None, "model"), 4, 8, 16), (P(None, "model"), 4, 16, 8)
    return mapped(mesh, body, P("data"), (P("data"), 32, 8), *weights)


@mistake("sharded along 'data'", data=2, model=4)
def wrong_axis_while_tokens_are_sorted(mesh, wrong):
    def complete(rows):
        return lax.psum(rows, "data" if wrong else "model")  # here

    return _sorted_experts(mesh, complete, lambda rows, order: rows[jnp.argsort(order)])


@mistake("another order", data=2, model=4)
def tokens_sorted_again_and_not_restored(mesh, wrong):
    def restore(rows, order):
        is_twice = wrong and lax.axis_size("data") > 1
        return rows[order if is_twice else jnp.argsort(order)]  # here

    return _sorted_experts(mesh, lambda rows: lax.psum(rows, "model"), restore)


@mistake("another order", a=2, b=2)
def experts_gathered_with_swapped_axes(mesh, wrong):
    def body(x, router, up):
        up = lax.all_gather(up, ("b", "a") if wrong else ("a", "b"), axis=1, tiled=True)  # here
        choice = (x @ router).argmax(-1)
        order = jnp.argsort(choice)
        sizes = jnp.bincount(choice, length=len(up))
        return lax.ragged_dot(x[order], up, sizes)[jnp.argsort(order)]

    rows = P(("a", "b"))
    return mapped(mesh, body, rows, (rows, 32, 8), (P(), 8, 4), (P(None, ("a", "b")), 4, 8, 8))


@mistake("part of a mean along 'data'", data=8)
def balance_loss_of_each_shard(mesh, wrong):
    def body(x, router):
        shares = jax.nn.softmax(x @ router)
        loads = jax.nn.one_hot(shares.argmax(-1), 4).mean(0)
        loads = loads if wrong else lax.pmean(loads, "data")  # here
        return lax.pmean((loads * shares.mean(0)).sum(), "data")

    return mapped(mesh, body, P(), (P("data"), 64, 8), (P(), 8, 4))


@mistake("'model'", model=4)
def query_heads_on_the_wrong_key_heads(mesh, wrong):
    def body(q, k):
        first = 0 if wrong else lax.axis_index("model") * len(q)  # here
        k = k[(first + jnp.arange(len(q))) // 4]
        return jnp.einsum("hqd,hkd->hqk", q, k)

    return mapped(mesh, body, P("model"), (P("model"), 8, 4, 4), (P(), 2, 4, 4))


@mistake("'seq'", seq=4)
def convolution_without_a_halo(mesh, wrong):
    def body(x, w):
        x = jnp.tanh(x)
        halo = lax.ppermute(x[-2:], "seq", ring("seq")[:-1])
        padded = jnp.concatenate([0 * halo if wrong else halo, x])  # here
        return sum(w[k] * padded[k : k + len(x)] for k in range(3))

    return mapped(mesh, body, P("seq"), (P("seq"), 32, 4), (P(), 3, 4))


@mistake("'seq'", seq=4)
def positions_counted_on_each_shard(mesh, wrong):
    def body(mask, table):
        totals = lax.all_gather(mask.sum(), "seq")
        before = jnp.where(jnp.arange(len(totals)) < lax.axis_index("seq"), totals, 0).sum()
        positions = jnp.cumsum(mask) + (0 if wrong else before)  # here
        return table[positions]

    return mapped(mesh, body, P("seq"), (P("seq"), 32, "bool"), (P(), 40, 4))


@mistake("backward pass", data=2, model=4)
def rule_that_forgets_its_sum(mesh, wrong):
    @jax.custom_vjp
    def share(x):
        return x

    def backward(_, g):
        g = g * 1.0
        return (lax.pmean(g, "model") if wrong else lax.psum(g, "model"),)  # here

    share.defvjp(lambda x: (x, None), backward)

    def layer(x, w):
        return x + jnp.sin(x), jnp.tanh(share(x) @ w).sum()

    def body(x, w):
        return jax.grad(lambda x: lax.scan(layer, x, w)[1].sum())(x)

    return mapped(mesh, body, P("data"), (P("data"), 4, 4), (P(None, None, "model"), 6, 4, 8))


@mistake("4 times too small", model=4)
def tangent_rule_that_takes_a_mean(mesh, wrong):
    @jax.custom_jvp
    def complete(x):
        return lax.psum(x, "model")

    @complete.defjvp
    def _(primals, tangents):
        reduce = lax.pmean if wrong else lax.psum
        return complete(*primals), reduce(*tangents, "model")  # here

    def forward(x, w):
        h = x @ w
        h = complete(h)
        return jnp.tanh(h)

    def body(x, w):
        return jax.jvp(jax.jit(forward), (x, w), (x, w))

    return mapped(mesh, body, P(), (P(None, "model"), 4, 8), (P("model"), 8, 4))


@mistake("at step 5 of its loop", model=4)
def late_step_of_a_while_loop(mesh, wrong):
    def body(x, w):
        def step(state):
            count, x = state
            part = jnp.tanh(x @ w) @ w.T
            whole = lax.psum(part, "model")
            return count + 1, jnp.where(wrong & (count == 5), part, whole) + x  # here

        return lax.while_loop(lambda state: state[0] < 7, step, (0, x))[1]

    return mapped(mesh, body, P(), (P(), 4, 8), (P(None, "model"), 8, 16))


@mistake("other values", model=4)
def scale_by_a_local_width(mesh, wrong):
    def body(q, k):
        width = q.shape[-1] * (1 if wrong else lax.axis_size("model"))
        scores = lax.psum(q @ k.T, "model") / (width + 1) ** 0.5  # here
        return jax.nn.softmax(scores)

    return mapped(mesh, body, P(), *[(P(None, "model"), 4, 16)] * 2)


@mistake("the copies differ along 'model'", data=2, model=4)
def dropout_that_differs_among_copies(mesh, wrong):
    def body(key, x):
        key = jax.random.fold_in(key, lax.axis_index("model") if wrong else 0)
        return x * jax.random.bernoulli(key, 0.9, x.shape)  # here

    fn = jax.shard_map(body, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)
    return fn, (jax.random.key(0), jax.ShapeDtypeStruct((8, 8), "float32"))
