"""More mistakes, among values with no equal on one device: halos, padding and local experts."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from comparing.mistakes import mapped, mistake, ring


@mistake("the backward rule returns a gradient that is only a part", data=2, model=4)
def rule_of_a_product_without_its_sum(mesh, wrong):
    def backward(saved, g):
        x, w = saved
        dx = g @ w.T  # here
        return dx if wrong else lax.psum(dx, "model"), x.T @ g

    project = jax.custom_vjp(jnp.matmul)
    project.defvjp(lambda x, w: (x @ w, (x, w)), backward)

    def loss(params, x):
        hidden = jnp.tanh(x @ params[0])
        return jnp.sin(project(hidden, params[1])).sum()

    def step(first, second, x):
        gradients = lax.psum(jax.grad(loss)((first, second), x), "data")
        return first - 1e-6 * gradients[0], second - 1e-6 * gradients[1]

    operands = (P(), 8, 8), (P(None, "model"), 8, 16), (P("data"), 8, 8)
    return mapped(mesh, step, (P(), P(None, "model")), *operands)


def _local_experts(mesh, layer):
    """Each device sorts its own experts' tokens to the front. The other rows hold junk."""

    def body(x, router, up, down, bias):
        choice = (x @ router).argmax(-1)
        local = choice - lax.axis_index("expert") * len(up)
        is_own = (local >= 0) & (local < len(up))
        order = jnp.argsort(~is_own * len(up) + local * is_own)
        sizes = (local[:, None] == jnp.arange(len(up))).sum(0)
        rows = layer(x[order], (up, down, bias), sizes, local[order], choice[order])
        return lax.psum(jnp.where(is_own[:, None], rows[jnp.argsort(order)], 0), "expert")

    up, down = (P("expert", None, "model"), 4, 8, 16), (P("expert", "model"), 4, 16, 8)
    return mapped(mesh, body, P(), (P(), 24, 8), (P(), 8, 4), up, down, (P("expert"), 4, 8))


@mistake("part of a sum along 'model'", expert=2, model=4)
def bias_of_a_local_expert_before_the_sum(mesh, wrong):
    def layer(x, weights, sizes, local, _):
        up, down, bias = weights
        bias = bias[local.clip(0, len(bias) - 1)]
        part = lax.ragged_dot(jnp.cos(lax.ragged_dot(x, up, sizes)), down, sizes)
        return lax.psum(part + bias, "model") if wrong else lax.psum(part, "model") + bias  # here

    return _local_experts(mesh, layer)


@mistake("part of a sum along 'model'", expert=2, model=4)
def partial_sum_with_junk_in_other_experts_rows(mesh, wrong):
    def layer(x, weights, _, local, __):
        up, down, bias = (each[local.clip(0, len(each) - 1)] for each in weights)
        part = jnp.einsum("tf,tfd->td", jnp.tanh(jnp.einsum("td,tdf->tf", x, up)), down)
        return lax.psum(part + bias, "model") if wrong else lax.psum(part, "model") + bias  # here

    return _local_experts(mesh, layer)


@mistake("'expert'", expert=2, model=4)
def local_bias_looked_up_by_global_number(mesh, wrong):
    def layer(x, weights, sizes, local, choice):
        up, down, bias = weights
        part = lax.ragged_dot(jnp.tanh(lax.ragged_dot(x, up, sizes)), down, sizes)
        whole = lax.psum(part, "model")
        return whole + bias[(choice if wrong else local).clip(0, len(bias) - 1)]  # here

    return _local_experts(mesh, layer)


@mistake("arrays are concatenated here", data=2, model=2)
def fused_weight_sharded_across_its_parts(mesh, wrong):
    def body(x, fused):
        q, k, v = jnp.split(x @ fused, 3, -1)
        return jnp.tanh(q * k) + v

    def fn(x, *parts):
        fused = jnp.concatenate(parts, 1).astype(x.dtype) * 0.5  # here
        if not wrong:
            fused = fused.reshape(8, 3, mesh.shape["model"], -1).swapaxes(1, 2).reshape(8, -1)
        return inner(x, fused)

    inner, (x, _) = mapped(
        mesh, body, P("data", "model"), (P("data"), 4, 8), (P(None, "model"), 8, 24)
    )
    return fn, (x, *[jax.ShapeDtypeStruct((8, 8), "float32")] * 3)


@mistake("each device concatenates its own shards", model=4)
def shards_joined_and_split_as_a_whole(mesh, wrong):
    def body(x, gate, up):
        return jnp.concatenate([x @ gate, x @ up], -1)  # here

    def fn(*arguments):
        both = inner(*arguments)
        if not wrong:
            both = both.reshape(4, mesh.size, 2, -1).swapaxes(1, 2).reshape(both.shape)
        gate, up = jnp.split(both, 2, -1)
        return jax.nn.silu(gate) * up

    columns = P(None, "model")
    inner, arguments = mapped(mesh, body, columns, (P(), 4, 8), *[(columns, 8, 16)] * 2)
    return fn, arguments


def _smoothed(mesh, halo):
    def body(x, taps):
        padded = jnp.concatenate([halo(x), x])
        return jnp.tanh(lax.conv(padded.T[None], taps, (1,), "VALID")[0].T)

    return mapped(mesh, body, P("seq"), (P("seq"), 32, 4), (P(), 4, 4, 3))


@mistake("the halo that this ppermute fills", seq=4)
def halo_sent_to_the_wrong_neighbour(mesh, wrong):
    def halo(x):
        edge = x[-2:]
        return lax.ppermute(edge, "seq", ring("seq", -1 if wrong else 1))  # here

    return _smoothed(mesh, halo)


@mistake("the halo that this ppermute fills", seq=4)
def halo_from_the_wrong_end(mesh, wrong):
    def halo(x):
        return lax.ppermute(x[:2] if wrong else x[-2:], "seq", ring("seq")[:-1])  # here

    return _smoothed(mesh, halo)


@mistake("covers only 8 of the 10 rows", model=4)
def rows_beyond_an_even_share(mesh, wrong):
    def body(x):
        size = len(x) // mesh.size if wrong else -(-len(x) // mesh.size)
        x = x if wrong else jnp.pad(x, ((0, size * mesh.size - len(x)), (0, 0)))
        own = lax.dynamic_slice_in_dim(x, lax.axis_index("model") * size, size)  # here
        return lax.psum(jnp.tanh(own).sum(0), "model")

    return mapped(mesh, body, P(), (P(), 10, 4))


@mistake("covers only 16 of the 18 rows", data=4)
def batch_shortened_to_fit_the_mesh(mesh, wrong):
    def fn(x):
        if wrong:
            x = jnp.sin(x[: len(x) // mesh.size * mesh.size])  # here
        else:
            x = jnp.sin(jnp.pad(x, ((0, -len(x) % mesh.size), (0, 0))))
        return inner(x)

    inner, _ = mapped(mesh, lambda x: lax.psum(x.sum(0), "data"), P(), (P("data"), 16, 4))
    return fn, (jax.ShapeDtypeStruct((18, 4), "float32"),)


@mistake("rows that nothing writes", data=4)
def mean_over_the_unwritten_rows_of_one_of_two_buffers(mesh, wrong):
    def body(x):
        first = lax.empty((16, 4), x.dtype)  # here
        first = lax.dynamic_update_slice(first, jnp.tanh(x), (0, 0))
        total = lax.psum((first if wrong else first[: len(x)]).sum(0), "data")
        second = lax.empty((16, 4), x.dtype)
        return lax.dynamic_update_slice(second, x * total, (0, 0))[: len(x)]

    return mapped(mesh, body, P("data"), (P("data"), 16, 4))


@mistake("NaN first appears in the indexing", model=4)
def global_index_out_of_a_shards_bounds(mesh, wrong):
    def body(table, tokens):
        table = table if wrong else lax.all_gather(table, "model", tiled=True)
        return jnp.take(table, tokens, axis=0)  # here

    return mapped(mesh, body, P("model"), (P("model"), 32, 4), (P("model"), 16, "int32"))


@mistake("at step 4 of its loop", model=4)
def mean_added_to_a_reference_in_a_late_step(mesh, wrong):
    def body(x):
        total = jax.new_ref(jnp.zeros(4))

        def add(_, inputs):
            number, rows = inputs
            whole = lax.psum(rows.sum(0), "model")
            total[...] += jnp.where(wrong & (number == 4), rows.sum(0), whole)  # here
            return None, None

        lax.scan(add, None, (jnp.arange(6), x))
        return jax.freeze(total)

    return mapped(mesh, body, P(), (P(None, "model"), 6, 8, 4))


@mistake("is used as if it were complete", data=4)
def step_that_sums_no_gradient_beside_a_right_rule(mesh, wrong):
    project = jax.custom_vjp(jnp.matmul)
    project.defvjp(lambda x, w: (x @ w, (x, w)), lambda xw, g: (g @ xw[1].T, xw[0].T @ g))

    def step(first, second, x):
        gradients = jax.grad(lambda w: project(jnp.tanh(x @ w[0]), w[1]).sum())((first, second))
        gradients = gradients if wrong else lax.psum(gradients, "data")  # here
        return jax.tree.map(lambda w, g: w - g, (first, second), gradients)

    return mapped(mesh, step, P(), (P(), 8, 8), (P(), 8, 4), (P("data"), 8, 8))


@mistake("part of a mean along 'model'", data=2, model=4)
def norm_of_a_shard_among_rows_of_padding(mesh, wrong):
    def body(x):
        padded = jnp.cos(jnp.pad(x, ((0, 2), (0, 0))))
        square = (padded * padded).mean(1, keepdims=True)
        square = square if wrong else lax.pmean(square, "model")  # here
        return (padded * lax.rsqrt(square))[:-2]

    return mapped(mesh, body, P("data", "model"), (P("data", "model"), 8, 8))
