"""Where a call can find itself. A setting makes of a function another with the same results."""

import contextlib
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify as jax_checkify
from jax.experimental import jet as jax_jet
from jax.experimental import pallas, sparse
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import xlaops
from cases import is_inexact

DEVICES = 8
#: An op that is not a collective runs on this many replicas.
COPIES = 2


def eager(fn, random):
    return fn


def jit(fn, random):
    return jax.jit(fn)


def on_constants(fn, random):
    """NumPy's arrays stay what they are under a `jit` that closes over them."""
    return lambda *xs: jax.jit(lambda: fn(*xs))()


def beside_other_ops(fn, random):
    """Between products with ones, which XLA fuses with it."""

    def times_one(x):
        if x.dtype not in (np.float32, np.float64, jnp.bfloat16, np.int32):
            return x
        shape = [random.choice([1, size]) for size in x.shape]
        return x * lax.optimization_barrier(jnp.ones(shape, x.dtype))

    return jax.jit(lambda *xs: tuple(map(times_one, fn(*map(times_one, xs)))))


def vmap(fn, random):
    """As one of a batch, which for a small call can be large."""
    many, place = random.random() < 0.3, random.random()

    def run(*xs):
        elements = max(x.size for x in (*xs, *jax.eval_shape(fn, *xs), np.ones(1)))
        size = max(2, 40_000 // max(elements, 8)) if many else 2
        at = int(place * size)
        axes = [random.choice([None, 0, x.ndim]) if i else 0 for i, x in enumerate(xs)]

        def stacked(x, axis):
            if axis is None:
                return x
            others = jnp.flip(x) if is_inexact(x.dtype) else x
            batch = jnp.broadcast_to(others, (size, *x.shape)).at[at].set(x)
            return lax.optimization_barrier(jnp.moveaxis(batch, 0, axis))

        results = jax.vmap(fn, tuple(axes), axis_size=size)(*map(stacked, xs, axes))
        return tuple(x[at] for x in lax.optimization_barrier(results))

    return jax.jit(run)


def scan(fn, random):
    def run(*xs):
        _, results = lax.scan(lambda carried, _: (carried, fn(*carried)), xs, length=2)
        return tuple(x[1] for x in results)

    return jax.jit(run)


def remat(fn, random):
    return jax.jit(jax.checkpoint(fn))


def cond(fn, random):
    def other(*xs):
        return tuple(map(jnp.flip, fn(*xs)))

    return jax.jit(lambda *xs: lax.cond(lax.optimization_barrier(True), fn, other, *xs))


def custom_vjp(fn, random):
    """The rules call the op themselves, after the function has been traced."""
    wrapped = jax.custom_vjp(fn)
    wrapped.defvjp(
        lambda *xs: (fn(*xs), xs), lambda xs, cotangents: jax.vjp(fn, *xs)[1](cotangents)
    )
    return jax.jit(wrapped)


def custom_jvp(fn, random):
    wrapped = jax.custom_jvp(fn)
    wrapped.defjvp(functools.partial(jax.jvp, fn))
    return jax.jit(wrapped)


def checkify(fn, random):
    checked = jax.jit(jax_checkify.checkify(fn, jax_checkify.float_checks))
    return lambda *xs: checked(*xs)[1]


def saving_dots(fn, random):
    return jax.jit(jax.checkpoint(fn, policy=jax.checkpoint_policies.dots_saveable))


def kernel(fn, random):
    def body(*refs):
        count = len(refs) - len(results)
        for ref, result in zip(refs[count:], fn(*(x[...] for x in refs[:count])), strict=True):
            ref[...] = result

    def run(*xs):
        results[:] = jax.eval_shape(fn, *xs)
        return tuple(pallas.pallas_call(body, results, interpret=True)(*xs))

    results = []
    return jax.jit(run)


def jet(fn, random):
    return jax.jit(lambda x, *rest: jax_jet.jet(lambda x: fn(x, *rest), [x], [[x, x]])[0])


def sparsify(fn, random):
    def run(x, *rest):
        results = sparse.sparsify(fn)(sparse.BCOO.fromdense(x), *rest)
        return tuple(y.todense() if isinstance(y, sparse.BCOO) else y for y in results)

    return run


def _sharded(fn, random, mesh, first):
    def placed(x):
        spec = [None] * x.ndim
        for name, count in mesh.shape.items():
            free = [d for d, n in enumerate(x.shape) if n and not n % count and not spec[d]]
            free = [d for d in free if d >= first]
            if free and count > 1 and random.random() < 0.8:
                spec[random.choice(free)] = name
        return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*spec)))

    def run(*xs):
        results = random.choice([fn, jax.jit(fn)])(*map(placed, xs))
        return tuple(jax.device_put(x, NamedSharding(mesh, PartitionSpec())) for x in results)

    return run


def _mesh(arrays, random, axis_type):
    sizes = [size for x in arrays for size in x.shape if size]
    first = random.choice([n for n in range(2, DEVICES + 1) for k in sizes if k % n == 0] or [2])
    shape = first, random.choice([1, 2]) if 2 * first <= DEVICES else 1
    devices = np.reshape(jax.devices()[: math.prod(shape)], shape)
    return Mesh(devices, ("a", "b"), axis_types=(axis_type,) * 2)


# These take a function of one replica and `axis_name`, and give one of all replicas' arrays.


def replicate(fn, count, random):
    return xlaops.replicate(fn, count)


def shared_device(fn, count, random):
    nested = xlaops.replicate(xlaops.replicate(fn, count), 1)
    return lambda *xs: tuple(x[0] for x in nested(*(x[None] for x in xs)))


def _own_shard_map(fn, count, random, is_partial):
    outer = random.choice([n for n in range(1, count + 1) if count % n == 0])
    shape = {"i": count} if random.random() < 0.4 else {"i": outer, "j": count // outer}
    axes = tuple(random.shuffled(shape))
    if is_partial:
        shape = dict(random.shuffled([*shape.items(), ("free", DEVICES // count)]))
    devices = np.reshape(jax.devices()[: math.prod(shape.values())], (*shape.values(),))

    def one(*blocks):
        results = fn(*(x[0] for x in blocks), axis_name=axes if len(axes) > 1 else axes[0])
        return tuple(x[None] for x in results)

    options = dict(mesh=Mesh(devices, tuple(shape)), axis_names=set(axes), check_vma=random.flag())
    rows = PartitionSpec(axes)
    return jax.jit(jax.shard_map(one, in_specs=rows, out_specs=rows, **options))


def shard_map(fn, count, random):
    return _own_shard_map(fn, count, random, is_partial=False)


def partial_shard_map(fn, count, random):
    return _own_shard_map(fn, count, random, is_partial=True)


TRANSFORMS = (eager, jit, beside_other_ops, vmap, scan, remat, cond, custom_vjp, custom_jvp)
TRANSFORMS += (on_constants, checkify, saving_dots, kernel, jet, sparsify)
SHARDINGS = {"sharded": AxisType.Auto, "sharded_by_type": AxisType.Explicit}
PLACEMENTS = (replicate, shared_device, shard_map, partial_shard_map)
FUNCTIONS = {each.__name__: each for each in (*TRANSFORMS, *PLACEMENTS)}
SETTINGS = [*FUNCTIONS, *SHARDINGS]
MOST_REPLICAS = {"shard_map": DEVICES, "partial_shard_map": DEVICES // 2}

DOTS = ("XlaDot", "XlaDotV2", "XlaEinsum")
#: JAX has these transforms for only some of its own primitives, and for the values of float32.
ONLY_FOR = {
    "kernel": (*DOTS, "XlaConv", "XlaConvV2", "XlaReduce", "XlaReduceWindow", "XlaPad"),
    "jet": (*DOTS, "XlaConv", "XlaConvV2", "XlaReduce"),
    "sparsify": (*DOTS, "XlaReduce"),
}
FLAGS = ("jax_check_tracer_leaks", "jax_enable_checks")
FLAGS += ("jax_remat3", "jax_custom_vjp3", "jax_custom_jvp3", "jax_scan3")
OPTIONS = {"jax_numpy_rank_promotion": "raise", **dict.fromkeys(FLAGS, True)}


@contextlib.contextmanager
def with_option(name):
    """One that this JAX lacks changes nothing."""
    if name not in jax.config.values:
        yield
        return
    before = jax.config.values[name]
    jax.config.update(name, OPTIONS[name])
    try:
        yield
    finally:
        jax.config.update(name, before)


@contextlib.contextmanager
def in_setting(sample, name, is_differentiated):
    """The sample's op as a function of its arrays."""
    random = sample.case
    if name not in SHARDINGS:
        yield _unsharded(sample, FUNCTIONS[name])
        return
    mesh = _mesh(sample.arrays, random, SHARDINGS[name])
    fn = jax.vmap(sample.run, axis_name="replica") if sample.replicas else sample.run
    fn = random.choice([fn, fn, vmap(fn, random)]) if name == "sharded" else fn
    # JAX's own gradients need an explicit mesh to be set.
    is_set = random.flag() or (is_differentiated and name == "sharded_by_type")
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        # vmap wants the axis of replicas to be sharded alike in all its arguments.
        yield _sharded(fn, random, mesh, first=bool(sample.replicas and sample.arrays[1:]))


def _unsharded(sample, setting):
    random, count = sample.case, sample.replicas
    if setting in PLACEMENTS:
        replicated = setting(sample.run, count or COPIES, random)
        return replicated if count else _on_copies(replicated)
    if count is None:
        return setting(sample.run, random)

    def one(*xs, axis_name=None):
        return setting(lambda *xs: sample.run(*xs, axis_name=axis_name), random)(*xs)

    fitting = [each for each in PLACEMENTS if count <= MOST_REPLICAS.get(each.__name__, count)]
    return random.choice(fitting)(one, count, random)


def _on_copies(replicated):
    def run(*xs):
        stacked = (jnp.stack([jnp.flip(x) if is_inexact(x.dtype) else x, x]) for x in xs)
        # XLA cannot take a row of 2-bit integers from another device.
        results = (
            x if isinstance(x, jax.core.Tracer) else np.asarray(x) for x in replicated(*stacked)
        )
        return tuple(x[1, ...] for x in results)

    return run
