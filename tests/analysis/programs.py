"""Programs in plain JAX, by the findings that each must give. Some hang if they are run."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import xlaops

X = np.arange(16, dtype="float32")
RING = [(k, (k + 1) % 4) for k in range(4)]
PAIRS, CROSSED = [[0, 1], [2, 3]], [[0, 2], [1, 3]]
BOTH = ("d", "e")
ALONG_LINE, ALONG_BOTH, REPLICATED = P("i"), P(BOTH), P()


def line(body, out=ALONG_LINE, check_vma=False, **options):
    mesh = Mesh(np.array(jax.devices()[:4]), "i")
    options = {"in_specs": P("i"), "out_specs": out, "check_vma": check_vma, **options}
    return jax.shard_map(body, mesh=mesh, **options)


def grid(body, out=ALONG_BOTH, **options):
    mesh = Mesh(np.array(jax.devices()[:4]).reshape(2, 2), BOTH)
    options = {"in_specs": P(BOTH), "out_specs": out, "check_vma": False, **options}
    return jax.shard_map(body, mesh=mesh, **options)


def me(axis="i"):
    return lax.axis_index(axis)


def total(x, axis="i", groups=None):
    return lax.psum(x, axis, axis_index_groups=groups)


def shift(x, pairs=RING):
    return lax.ppermute(x, "i", pairs)


def swap(x, axis="i", groups=None):
    return lax.all_to_all(x, axis, 0, 0, tiled=True, axis_index_groups=groups)


def ragged(x, output=None, slices=4, starts=None, groups=None):
    ones = jnp.ones(slices, "int32")
    vectors = jnp.arange(slices) if starts is None else starts, ones, ones * me(), ones
    output = jnp.zeros_like(x) if output is None else output
    return lax.ragged_all_to_all(x, output, *vectors, axis_name="i", axis_index_groups=groups)


def when(predicate, collective=total, on=line, **options):
    """`predicate` and `collective` are functions of a device's block."""
    return on(lambda x: lax.cond(predicate(x), collective, lambda x: x, x), **options)


def local(x):
    return x.sum() > 10


def agreed(x):
    return lax.pmax(x.sum(), "i") > 10


def in_pairs(x):
    return total(x, groups=PAIRS)


def over_e(x):
    return total(x, "e")


def over_both(x):
    return total(x, BOTH)


def steps(lower, upper, body=shift):
    return line(lambda x: lax.fori_loop(lower(x), upper(x), lambda _, x: body(x), x))


def relay(length, flags=5):
    """A flag that differs is handed down a row of carries, and decides when it is the last."""

    def body(x):
        def step(carry, _):
            return (local(x), *carry[:-1]), lax.cond(carry[-1], total, lambda x: x, x)

        return lax.scan(step, (True,) * flags, length=length)[1].sum(0)

    return line(body)


def with_vjp(forward, backward):
    function = jax.custom_vjp(lambda x: forward(x))
    function.defvjp(lambda x: (forward(x), x), lambda x, g: (backward(g),))
    return function


def with_jvp(forward):
    function = jax.custom_jvp(lambda x: forward(x))
    function.defjvp(lambda primals, tangents: (forward(*primals), forward(*tangents)))
    return function


def gradient(program):
    return jax.grad(lambda x: (program(x) ** 2).sum())


def sine_of_total(x):
    return jnp.sin(total(x, "e") * x)


def layers(program):
    return lambda x: lax.scan(lambda x, _: (jax.jit(program)(x), None), x, length=3)[0]


def nested(predicate):
    inner = jax.shard_map(
        lambda x: lax.cond(predicate(x), over_e, lambda x: x, x),
        in_specs=P("e"),
        out_specs=P("e"),
        axis_names={"e"},
        check_vma=False,
    )
    return grid(inner, P("d"), in_specs=P("d"), axis_names={"d"})


def flagged(flags):
    def body(x, flag):
        return lax.cond(flag[0] > 0, total, lambda x: x, x)

    return lambda x: line(body)(x, flags(x))


def ring_sum(x):
    result = x
    for _ in range(3):
        result = x + shift(result)
    return result


def loss(w, x):
    return (w * x).mean()


def mean_loss(w, x):
    return lax.pmean(loss(w, x), "i")


def scanned_loss(w, x):
    return lax.scan(jax.checkpoint(lambda x, _: (jnp.sin(x * w), None)), x, length=2)[0].mean()


def checked(body, out=REPLICATED):
    return line(body, out, check_vma=True)


def accumulated(x):
    def step(total, part):
        return total + jax.grad(loss)(jnp.ones(2), part), None

    return lax.pmean(lax.scan(step, jnp.zeros(2), x.reshape(2, 2))[0] / 2, "i")


def solve(x):
    return jax.scipy.sparse.linalg.cg(lambda v: 3 * v + shift(v), x)[0]


def through_a_ref(x):
    ref = jax.new_ref(x.sum())
    ref[...] = total(x.sum())
    return ref[...] > 0


def unknown(x, **parameters):
    primitive = Primitive("unheard_of")
    primitive.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(primitive, lambda _, x, **__: [x])
    return primitive.bind(x, **parameters)


def through_experts(x):
    plan = xlaops.moe.route(x.astype(int) % 4, num_experts=4, axis_name="i")
    return xlaops.moe.combine(xlaops.moe.dispatch(x, plan), plan)


def asked(x):
    return jax.pure_callback(lambda x: np.True_, jax.ShapeDtypeStruct((), bool), x)


def in_ring(predicate, loop):
    """`predicate(k, owner)` guards a sum in each of four steps, as blocks go round a ring."""

    def step(k, carry):
        x, owner = carry
        return shift(lax.cond(predicate(k, owner), total, abs, x)), shift(owner)

    return line(lambda x: loop(step, (x, me()))[0])


LOOPS = {
    "fori_loop": lambda step, carry: lax.fori_loop(0, 4, step, carry),
    "scan": lambda step, carry: lax.scan(lambda c, k: (step(k, c), None), carry, jnp.arange(4))[0],
    "reversed scan": lambda step, carry: lax.scan(
        lambda c, k: (step(k, c), None), carry, np.arange(4), reverse=True
    )[0],
    "while": lambda step, carry: lax.while_loop(
        lambda c: c[0] < 4, lambda c: (c[0] + 1, step(*c)), (0, carry)
    )[1],
    "nested": lambda step, carry: lax.fori_loop(
        0, 2, lambda j, c: lax.fori_loop(0, 2, lambda k, c: step(2 * j + k, c), c), carry
    ),
}
COPIES = {
    "tile": lambda v: jnp.tile(v, 4),
    "tile of a row": lambda v: jnp.tile(v[None], (4, 1)),
    "repeat": lambda v: jnp.repeat(v[None], 4, 0),
    "stack": lambda v: jnp.stack([v] * 4),
    "concatenate": lambda v: jnp.concatenate([v] * 4),
    "vstack of casts": lambda v: jnp.vstack([v.astype(int) for _ in range(4)]),
    "outer product": lambda v: jnp.outer(np.ones(4), v),
    "flattened": lambda v: jnp.broadcast_to(v, (4, 4)).ravel(),
    "transposed and scaled": lambda v: 2 * jnp.stack([v] * 4, 1).T,
    "one row four times": lambda v: v.reshape(2, 2)[jnp.zeros(4, int)],
    "by vmap": lambda v: jax.vmap(lambda _: v)(jnp.arange(4)),
}


def ids(x):
    return x.astype(int) // 4


COUNTS = {
    "bincount": lambda x: jnp.bincount(ids(x), length=4)[0],
    "segment_max": lambda x: jax.ops.segment_max(x, ids(x), 4)[1],
    "histogram": lambda x: jnp.histogram(x, 4, (0, 16))[0][2],
    "a mark for each": lambda x: jnp.zeros(4).at[ids(x)].set(1)[3],
    "a mark at a local place": lambda x: lax.dynamic_update_slice(jnp.zeros(4), x[:1], ids(x[:1]))[
        0
    ],
    "offsets": lambda x: jnp.append(0, jnp.bincount(ids(x), length=4)).cumsum()[2],
    "padded": lambda x: jnp.pad(x, 1)[1],
    "the local one of a stack": lambda x: jnp.stack([total(x[0]), x[0]])[1],
    "the local half": lambda x: jnp.split(jnp.append(total(x), x), 2)[1].sum(),
    "set among agreed ones": lambda x: total(x).at[2].set(x[0])[2],
    "unique": lambda x: jnp.unique_counts(ids(x), size=4).counts[0],
}


def left_in_a_ref(write):
    def predicate(x):
        ref = jax.new_ref(0.0)
        write(ref, x)
        return ref[...] > 0

    return when(predicate)


def add_to(ref, value):
    ref[...] += value


COLLECTIVES = {
    "psum": total,
    "pmean": lambda x: lax.pmean(x, "i"),
    "pmax": lambda x: lax.pmax(x, "i"),
    "pmin": lambda x: lax.pmin(x, "i"),
    "all_gather": lambda x: lax.all_gather(x, "i")[0],
    "invariant all_gather": lambda x: x + lax.all_gather(x, "i", to="invarying")[0],
    "psum_scatter": lambda x: x + lax.psum_scatter(x, "i"),
    "all_to_all": swap,
    "ppermute": shift,
    "pshuffle": lambda x: lax.pshuffle(x, "i", [1, 0, 3, 2]),
    "pbroadcast": lambda x: lax.pbroadcast(x, "i", 0),
    "ragged": ragged,
    "our sum": lambda x: xlaops.cross_replica_sum(x, CROSSED, axis_name="i"),
    "our experts": through_experts,
    "our permute": lambda x: xlaops.collective_permute(x, RING, axis_name="i"),
}
WRAPPED = {
    "jit": jax.jit(total),
    "checkpoint": jax.checkpoint(total),
    "custom_vjp": with_vjp(total, total),
    "custom_jvp": with_jvp(total),
    "vmap": jax.vmap(total),
    "scan": lambda x: lax.map(total, x),
    "while": lambda x: lax.while_loop(lambda x: total(x.sum()) > 1, lambda x: x / 2, x),
    "an agreed cond": lambda x: lax.cond(me() >= 0, total, lambda x: x, x),
}

DIVERGENT = {
    **{name: when(local, each) for name, each in (COLLECTIVES | WRAPPED).items()},
    "check_vma": when(local, lambda x: x + total(x), check_vma=True),
    "pmap": lambda x: jax.pmap(lambda x: lax.cond(local(x), total, abs, x), "i")(x.reshape(4, 4)),
    "the same collective in each branch": line(lambda x: lax.cond(local(x), total, total, x)),
    "switch": line(lambda x: lax.switch(me() % 3, [abs, jnp.sin, total], x)),
    "only the first device": when(lambda x: me() == 0),
    "only the pairs that talk": when(lambda x: me() < 2, lambda x: shift(x, [(0, 1), (1, 0)])),
    "a random key for each": when(
        lambda x: jax.random.bernoulli(jax.random.fold_in(jax.random.key(0), me()))
    ),
    "the position, in a large array": when(lambda x: local(jnp.full((128, 128), me()))),
    "in a branch that this call does not take": when(
        lambda x: False, lambda x: lax.cond(local(x), total, abs, x)
    ),
    "a seed for each": when(lambda x: jax.random.bernoulli(jax.random.key(me()))),
    "position against an agreed value": when(lambda x: me() < total(x.sum())),
    "agreed in other groups": when(lambda x: local(total(x, groups=CROSSED)), in_pairs),
    "agreed in pairs, summed by all": when(lambda x: local(in_pairs(x))),
    "position across the groups": when(lambda x: me() % 2 == 0, in_pairs),
    "agreed along the other axis": when(lambda x: local(total(x, "d")), over_e, grid),
    "agreed along one axis of two": when(lambda x: local(over_e(x)), over_both, grid),
    "groups along axes in the other order": when(
        lambda x: me("d") == 0, lambda x: total(x, ("e", "d"), PAIRS), grid
    ),
    "own row of a gather": when(lambda x: local(lax.all_gather(x, "i")[me()])),
    "after a scatter": when(lambda x: lax.psum_scatter(total(x), "i") > 0),
    "after an all_to_all of an agreed value": when(lambda x: local(swap(total(x)))),
    "after a ragged exchange": when(lambda x: local(ragged(x))),
    "after a halo exchange": when(lambda x: local(x + shift(x))),
    "zeros for the device that nobody sends to": when(lambda x: local(shift(total(x), RING[:3]))),
    "chosen by a local cond": when(lambda x: lax.cond(local(x), lambda: 1, lambda: 2) > 1),
    "a counter that the branches advance unlike": when(
        lambda x: lax.cond(local(x), lambda n: n + 1, lambda n: n + 2, total(x[0])) > 0
    ),
    "counted by a local loop": when(
        lambda x: lax.while_loop(lambda n: n < x[0], lambda n: n + 1, 0) > 3
    ),
    "one local element among agreed ones": when(lambda x: local(total(x).at[0].set(x[0]))),
    "as many steps as the position": steps(lambda x: 0, lambda x: 100 + me()),
    "as many steps as the data says": steps(lambda x: 0, lambda x: x[0].astype(int)),
    "a collective in the test": line(
        lambda x: lax.while_loop(lambda x: total(x.sum()) > x[0], lambda x: x / 2, x)
    ),
    "in the sixth step": relay(6),
    "in a backward pass alone": line(
        jax.grad(lambda x: lax.cond(local(x), with_vjp(jnp.sin, total), abs, x).sum())
    ),
    "a sum that autodiff adds": checked(
        lambda x: jax.grad(lambda w: lax.cond(local(x), lambda: loss(w, x), x.sum))(1.0)
    ),
    "under grad": gradient(when(local, sine_of_total, grid)),
    "a backward pass outside the shard_map": gradient(when(local, with_vjp(jnp.sin, total))),
    "nested shard_maps": nested(local),
    "flags that are an argument": flagged(lambda x: x[:4]),
    "flags that are a constant": flagged(lambda x: np.array([1, 1, 0, 1])),
    "a solver with local residuals": line(solve),
    "through an unknown primitive": when(lambda x: local(unknown(x))),
    **{f"a count, by {k}": when(lambda x, f=f: f(x) > 0) for k, f in COUNTS.items()},
    **{f"blocks before its own, {k}": in_ring(lambda _, o: o < me(), f) for k, f in LOOPS.items()},
    "the step that is its number": in_ring(lambda k, _: k == me(), LOOPS["scan"]),
    "a turn that an agreed value decides": when(lambda x: (me() + total(ids(x)[0])) % 4 == 0),
    "each element repeated is no gather": when(lambda x: local(swap(jnp.repeat(x, 4)))),
    "two copies for four devices": when(lambda x: local(swap(jnp.tile(x, 2)))),
    "a NaN in zero times a value": when(lambda x: jnp.isnan((0 * x).sum())),
    "zero times a value is itself": when(lambda x: (0 * x == 0 * x).all()),
    "a value minus itself is finite": when(lambda x: jnp.isfinite(x - x).all()),
    "left in a ref by a call": left_in_a_ref(lambda ref, x: jax.jit(add_to)(ref, x[0])),
    "left in a ref by a scan": left_in_a_ref(
        lambda ref, x: lax.scan(lambda _, v: (add_to(ref, v), None), None, x)
    ),
    "left in a ref by some devices": left_in_a_ref(
        lambda ref, x: lax.cond(local(x), lambda: add_to(ref, 1.0), lambda: None)
    ),
    "replicas on devices": lambda x: xlaops.replicate(
        lambda x: lax.cond(x > 0, xlaops.cross_replica_sum, abs, x), 4
    )(x[:4]),
    "replicas on one device": xlaops.replicate(
        lambda x: lax.cond(x > 0, xlaops.cross_replica_sum, abs, x), 16
    ),
}
MAYBE_DIVERGENT = {
    "a sum by a ring": when(lambda x: local(ring_sum(x))),
    "a function of the position that we cannot work out": when(
        lambda x: lax.lgamma(me() + 1.0) > 9
    ),
    "zero times a value is zero": when(lambda x: (0 * x).sum() == 0),
    "zero times a value, as a flag": when(lambda x: (0 * x).sum().astype(bool)),
    "a position that was sent": when(lambda x: swap(jnp.arange(4))[0] == me()),
    "there and back": when(lambda x: local(swap(swap(total(x))))),
    "positions that may cancel": when(lambda x: (me() - total(ids(x)[0])) % 4 == me()),
    "too many steps to count": steps(lambda x: me(), lambda x: me() + 1000),
}
BROKEN = {
    "type": [
        line(lambda x: swap(x[:1], groups=[[0], [1, 2, 3]]), check_vma=True),
        line(lambda x: lax.all_gather(x, "i", axis_index_groups=[[0], [1, 2, 3]]), check_vma=True),
        line(lambda x: ragged(x, groups=[[0], [1, 2, 3]])),
    ],
    "groups_cover_replicas": [
        line(lambda x: total(x, groups=[[0, 1]])),
        line(lambda x: lax.pmax(x, "i", axis_index_groups=[[0, 1, 2], [3, 4, 5]])),
        line(lambda x: lax.all_gather(x, "i", axis_index_groups=[[1, 0]])),
        line(lambda x: lax.psum_scatter(x, "i", axis_index_groups=[[0, 1]], tiled=True)),
        grid(lambda x: swap(x, BOTH, [[0, 1]])),
        lambda x: jax.pmap(lambda x: swap(x, groups=[[0, 1]]), "i")(x.reshape(4, 4)),
    ],
    "groups_partition_replicas": [
        line(lambda x: total(x, groups=[[0, 1], [1, 2]])),
        line(lambda x: ragged(x, groups=[[0, 1], [1, 2]])),
    ],
    "sources_distinct": [line(jax.jit(lambda x: shift(x, [(0, 1), (0, 2)])))],
    "targets_distinct": [
        line(lambda x: shift(x, [(0, 3), (1, -1)])),
        when(lambda x: False, lambda x: shift(x, [(0, 1), (2, 1)])),
    ],
    "replicas_exist": [line(lambda x: shift(x, [(k, k + 1) for k in range(4)]))],
    "ordered_dtype": [line(lambda x: lax.pmax(x * 1j, "i"))],
    "split_divisible": [line(lambda x: swap(x[:3]))],
    "scatter_divisible": [line(lambda x: lax.psum_scatter(x[:3], "i", tiled=True))],
    "dtype": [line(lambda x: ragged(x, x.astype("bfloat16")))],
    "same_rows": [line(lambda x: ragged(x, x[:, None]))],
    "index_vectors_equal": [
        line(lambda x: ragged(x, starts=jnp.arange(8))),
        line(lambda x: ragged(x, starts=jnp.arange(4, dtype="uint32"))),
    ],
    "slices_per_member": [line(lambda x: ragged(x, slices=6))],
}
UNREPLICATED = {
    "no psum": line(lambda x: x.sum(), P()),
    "one axis of two": grid(over_e, P()),
    "one axis named": grid(lambda x: x, P("d")),
    "within groups": line(in_pairs, P()),
    "the position": line(lambda x: me(), P()),
    "scattered": line(lambda x: lax.psum_scatter(x, "i"), P()),
    "in a scan": line(lambda x: lax.scan(lambda c, x: (c + x, None), 0.0, x)[0], P()),
    "a local gradient": line(lambda x: jax.grad(loss)(1.0, x), P()),
    "pmap": lambda x: jax.pmap(lambda x: x.sum(), out_axes=None)(x.reshape(4, 4)),
}
SUMMED_TWICE = {
    "pmean": checked(lambda x: lax.pmean(jax.grad(loss)(1.0, x), "i")),
    "psum of a jit": checked(lambda x: total(jax.grad(jax.jit(loss))(1.0, x))),
    "psum after a mean loss": checked(lambda x: total(jax.grad(mean_loss)(1.0, x))),
    "scan and checkpoint": checked(lambda x: total(jax.grad(scanned_loss)(1.0, x))),
    "clipped and cast": checked(
        lambda x: total(jnp.clip(jax.grad(loss)(1.0, x) / 2, -1, 1).astype("bfloat16"))
    ),
    "accumulated": checked(accumulated),
    "scattered": checked(
        lambda x: lax.psum_scatter(jax.grad(loss)(jnp.ones(4), x), "i", tiled=True), P("i")
    ),
    "one axis of two": grid(lambda x: lax.pmean(jax.grad(loss)(1.0, x), "d"), P(), check_vma=True),
}
CLEAN = {
    **{f"{name}, agreed": when(agreed, each) for name, each in (COLLECTIVES | WRAPPED).items()},
    **{f"a gather by {k}": when(lambda x, f=f: local(swap(f(x)))) for k, f in COPIES.items()},
    **{
        f"its own block, {name}": in_ring(lambda k, _: (me() - k) % 4 == me(), loop)
        for name, loop in LOOPS.items()
    },
    **{f"it owns it, {k}": in_ring(lambda _, owner: owner == me(), f) for k, f in LOOPS.items()},
    "true in every step": in_ring(lambda k, _: me() + k < 7, LOOPS["fori_loop"]),
    "no integer is a NaN": when(lambda x: (lambda n: n != n)(ids(x)[0])),
    "the padding": when(lambda x: jnp.pad(x, 1)[0] > 0),
    "overwritten by an agreed value": when(lambda x: x.at[0].set(total(x[0]))[0] > 0),
    "an agreed sum in a ref": left_in_a_ref(lambda ref, x: jax.jit(add_to)(ref, total(x[0]))),
    "no collective": when(local, lambda x: x + me() + lax.axis_size("i")),
    "a collective on each side": line(
        lambda x: total(lax.cond(local(total(x) + x), abs, jnp.sin, x))
    ),
    "vmap is no device": lambda x: jax.vmap(
        lambda x: lax.cond(x > 0, total, abs, x), axis_name="i"
    )(x),
    "a vmap runs both branches": line(jax.vmap(lambda x: lax.cond(x > 0, total, abs, x))),
    "agreed within the groups": when(lambda x: local(in_pairs(x)), in_pairs),
    "gathered within the groups": when(
        lambda x: local(lax.all_gather(x, "i", axis_index_groups=PAIRS)),
        lambda x: swap(x, groups=[[3, 2], [1, 0]]),
    ),
    "agreed by our own op": when(
        lambda x: local(xlaops.cross_replica_sum(x, PAIRS, axis_name="i")), in_pairs
    ),
    "agreed by rows, then columns": when(lambda x: local(total(in_pairs(x), groups=CROSSED))),
    "agreed by one axis, then the other": when(
        lambda x: local(total(over_e(x), "d")), over_both, grid
    ),
    "the number of the group": when(lambda x: me() // 2 == 0, in_pairs),
    "the number of the group, by a shift": when(lambda x: me() >> 1 < total(x[0]), in_pairs),
    "the number of the group, from a table": when(
        lambda x: jnp.array([1, 1, 0, 0])[me()] == jnp.take(np.arange(4) // 2, me()), in_pairs
    ),
    "the number of the group, along two axes": when(
        lambda x: me("d") == 0, lambda x: total(x, BOTH, PAIRS), grid
    ),
    "the flat position, halved": when(lambda x: me(BOTH) // 2 == 0, over_e, grid),
    "true at every position": when(lambda x: me() < 4),
    "a branch that whole groups take": line(
        lambda x: lax.switch(jnp.minimum(me(), 2), [abs, jnp.sin, in_pairs], x)
    ),
    "groups of one": when(local, lambda x: total(x, groups=[[0], [1], [2], [3]])),
    "an axis that the data is not cut along": when(local, over_e, grid, in_specs=P("d")),
    "a replicated argument": when(local, in_specs=P()),
    "one key for all": when(lambda x: jax.random.bernoulli(jax.random.key(0))),
    "broadcast from one": when(lambda x: local(lax.pbroadcast(x, "i", 0))),
    "an agreed value round a ring": when(lambda x: local(shift(total(x)))),
    "a gather by all_to_all": when(lambda x: local(swap(jnp.full(4, x[0])))),
    "the agreed one of a stack": when(lambda x: jnp.stack([total(x[0]), x[0]])[0] > 0),
    "the agreed result of a jit": when(lambda x: jax.jit(lambda: (x, agreed(x)))()[1]),
    "the agreed result of a barrier": when(lambda x: lax.optimization_barrier((x, agreed(x)))[1]),
    "the agreed result of a scan": when(
        lambda x: lax.scan(lambda c, x: ((c[0] + 1, c[1] + x), None), (0, 0.0), x)[0][0] > 2
    ),
    "a counter that both branches advance": when(
        lambda x: lax.cond(local(x), lambda n: n + 1, lambda n: n + 1, total(x[0])) > 0
    ),
    "a value that both branches close over": when(
        lambda x: (lambda n: lax.cond(local(x), lambda: (n, x), lambda: (n, -x)))(agreed(x))[0]
    ),
    "agreed in a loop that runs at least once": when(
        lambda x: (
            lax.while_loop(lambda c: c[0], lambda c: (agreed(c[1]), total(x)), (True, x))[1][0] > 0
        )
    ),
    "one of a set of groups": when(lambda x: jnp.isin(me(), jnp.array([0, 1])), in_pairs),
    "a counter that is made to vary": steps(lambda x: 0 * x[0].astype(int), lambda x: 3),
    "other bounds, as many steps": steps(lambda x: 8 * me(), lambda x: 8 * me() + 8),
    "as many steps within a group": steps(lambda x: 0, lambda x: me() // 2, in_pairs),
    "the scan ends first": relay(5),
    "overwritten in a ref": when(through_a_ref),
    "the host decides": when(asked),
    "the device's own generator": when(lambda x: lax.rng_uniform(0.0, 1.0, ()) > 0.5),
    "an unknown collective": when(lambda x: local(unknown(x, axis_name="i")), out=P("i")),
    "by platform": line(lambda x: lax.platform_dependent(x, cpu=total, default=swap)),
    "under grad": gradient(when(lambda x: local(over_e(x)), sine_of_total, grid)),
    "under grad, in a scan": gradient(layers(when(lambda x: me("d") == 0, sine_of_total, grid))),
    "under grad, gathered": gradient(
        jax.checkpoint(
            when(lambda x: local(lax.all_gather(x, "i")), lambda x: x * swap(x), check_vma=True)
        )
    ),
    "nested shard_maps": nested(lambda x: local(over_e(x))),
    "nested shard_maps, under grad": gradient(nested(lambda x: local(over_e(x)))),
    "flags that are a broadcast": flagged(lambda x: jnp.full(4, x.sum()) + 1),
    "flags that are one constant": flagged(lambda x: np.ones(4)),
    "flags that an earlier shard_map agreed": flagged(
        lambda x: line(lambda x: total(x[:1]))(x) - 1
    ),
    "a negative id": line(lambda x: shift(x, [(k, k - 1) for k in range(4)])),
    "no pairs": line(lambda x: shift(x, [])),
    "dtypes that our ops lack": line(
        lambda x: (lax.pmax(x > 0, "i"), shift(jax.random.split(jax.random.key(0))))
    ),
    "not tiled": line(lambda x: lax.all_to_all(x[:, None], "i", 0, 1)),
    "a scalar gathered": line(lambda x: lax.all_gather(x[0], "i"), P()),
    "replicated by a ring": line(ring_sum, P()),
    "replicated by a ring in a loop": line(
        lambda x: lax.fori_loop(0, 3, lambda _, y: x + shift(y), x), P()
    ),
    "replicated by a ragged gather": line(lambda x: ragged(x, starts=jnp.zeros(4, int)), P()),
    "replicated along the axis left out": grid(over_e, P("d")),
    "the gradient of a replicated output": gradient(line(lambda x: total(jnp.sin(x)), P())),
    "a harmless mean of a right gradient": checked(
        lambda x: lax.pmean(jax.grad(mean_loss)(1.0, x), "i")
    ),
    "a local gradient, summed once": checked(
        lambda x: total(jax.grad(loss)(lax.pcast(1.0, "i", to="varying"), x))
    ),
    "the loss after a step": checked(lambda x: mean_loss(1 - jax.grad(loss)(1.0, x), x)),
    "a mean of the gradient's norm": checked(
        lambda x: lax.pmean(jnp.linalg.norm(jax.grad(loss)(jnp.ones(4), x)), "i")
    ),
    "a gradient summed along the other axis": grid(
        lambda x: total(jax.grad(loss)(total(x, "e"), x), "d"), P(), check_vma=True
    ),
    "counting the devices": checked(lambda x: total(total(x))),
}
#: Those of the right programs that `check` cannot vouch for.
NOT_FOLLOWED = {
    "the host decides",
    "the device's own generator",
    "an unknown collective",
    "replicated by a ring",
    "replicated by a ring in a loop",
}
