"""The ways in which an equation holds a program."""

import contextlib

import jax
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


@contextlib.contextmanager
def upgraded(flag):
    if flag and not hasattr(jax.config, flag):
        pytest.skip(f"this JAX has no {flag}")
    before = flag and getattr(jax.config, flag)
    if flag:
        jax.config.update(flag, True)
    try:
        yield
    finally:
        if flag:
            jax.config.update(flag, before)


def with_custom_vjp(f):
    g = jax.custom_vjp(f)
    g.defvjp(lambda x: (f(x), None), lambda _, y: (y,))
    return g


def with_custom_jvp(f):
    g = jax.custom_jvp(f)
    g.defjvp(lambda xs, ts: (f(*xs), *ts))
    return g


def in_scan(f):
    return lambda x: lax.scan(lambda y, _: (f(y), None), x, length=1)[0]


def in_root(f):
    return lambda x: lax.custom_root(lambda r: r - x, x, lambda _, r: f(r), lambda _, y: y)


def in_linear_solve(f):
    return lambda x: lax.custom_linear_solve(lambda v: v, x, lambda _, b: f(b))


#: Each takes a function and gives one of the same meaning. With it, the flag that it needs.
WRAPPERS = {
    "jit": (jax.jit, None),
    "checkpoint": (jax.checkpoint, None),
    "remat3": (jax.checkpoint, "jax_remat3"),
    "custom_vjp": (with_custom_vjp, None),
    "custom_vjp3": (with_custom_vjp, "jax_custom_vjp3"),
    "custom_jvp": (with_custom_jvp, None),
    "custom_jvp3": (with_custom_jvp, "jax_custom_jvp3"),
    "scan": (in_scan, None),
    "scan3": (in_scan, "jax_scan3"),
    "custom_root": (in_root, None),
    "custom_linear_solve": (in_linear_solve, None),
}


def kernel(body):
    def call(x):
        shape, semaphores = jax.ShapeDtypeStruct(x.shape, x.dtype), [pltpu.SemaphoreType.DMA] * 2
        return pl.pallas_call(body, out_shape=shape, scratch_shapes=semaphores)(x)

    return call


def local_copy(x, y, sent, _):
    pltpu.async_copy(x, y, sent).wait()


def plus_position(x, y, *_):
    y[...] = x[...] + lax.axis_index("i")


def remote_copy(to):
    def body(x, y, sent, received):
        @pl.when(x[0, 0] > 0)
        def _():
            pltpu.async_remote_copy(x, y, sent, received, to).wait()

    return body
