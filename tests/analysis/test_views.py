"""The typed views of equations, which rest on parts of JAX that have no contract."""

import contextlib

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

from xlaops._jax import jaxprs, views

MESH = AbstractMesh((4, 2), ("i", "j"), (AxisType.Auto,) * 2)
X = jax.ShapeDtypeStruct((32, 128), "float32")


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


def traced(body, check_vma=False):
    run = jax.shard_map(body, mesh=MESH, in_specs=P("i"), out_specs=P("i"), check_vma=check_vma)
    return jax.make_jaxpr(run)(X)


def leaves(body):
    """The equations that hold no program, and the kernels."""
    for equation in jaxprs.opened(body)[0].eqns:
        match views.view(equation):
            case views.Call(inner) | views.Scan(inner) | views.ShardMap(inner):
                yield from leaves(inner)
            case view:
                yield view or equation.primitive.name


@pytest.mark.parametrize("check_vma", [False, True])
@pytest.mark.parametrize("name", WRAPPERS)
def test_what_a_primitive_holds_is_in_its_view(name, check_vma):
    wrap, flag = WRAPPERS[name]
    with upgraded(flag):
        found = list(leaves(traced(wrap(lambda x: x + lax.pmax(x, "i")), check_vma)))
    assert "pmax" in found
    assert all(isinstance(each, str) for each in found)


def test_a_loops_operands_are_told_apart():
    def f(fixed, start, rows):
        lax.scan(lambda total, row: (total + row * fixed, row), start, rows)
        return lax.while_loop(lambda v: v < fixed, lambda v: v + rows[0], start)

    scan, loop = filter(None, map(views.view, jax.make_jaxpr(f)(1.0, 2.0, jnp.ones(3)).eqns))
    assert (scan.carried, scan.scanned, scan.length) == (range(1, 2), (2,), 3)
    assert [[0, 1, 2][part] for part in (loop.test_fixed, loop.body_fixed, loop.carried)] == [
        [0],
        [1],
        [2],
    ]


def test_only_jaxs_pmap_is_one():
    def shard_map_in(body):
        for equation in jaxprs.opened(body)[0].eqns:
            view = views.view(equation)
            if isinstance(view, views.Call):
                return shard_map_in(view.body)
            if isinstance(view, views.ShardMap):
                return view
        return None

    exec(compile("def f(x): return x", "my_pmap.py", "exec"), names := {})
    assert not shard_map_in(traced(names["f"])).is_pmap
    assert shard_map_in(jax.make_jaxpr(jax.pmap(names["f"]))(jnp.ones(2))).is_pmap


def kernel(body):
    def call(x):
        shape, semaphores = jax.ShapeDtypeStruct(x.shape, x.dtype), [pltpu.SemaphoreType.DMA] * 2
        return pl.pallas_call(body, out_shape=shape, scratch_shapes=semaphores)(x)

    return call


def local_copy(x, y, sent, _):
    pltpu.async_copy(x, y, sent).wait()


def plus_position(x, y, *_):
    y[...] = x[...] + lax.axis_index("j")


def remote_copy(to):
    def body(x, y, sent, received):
        @pl.when(x[0, 0] > 0)
        def _():
            pltpu.async_remote_copy(x, y, sent, received, to).wait()

    return body


@pytest.mark.parametrize(
    ("body", "positions", "traffic"),
    [
        (local_copy, set(), set()),
        (plus_position, {"j"}, set()),
        (remote_copy({"i": 0}), set(), {"i"}),
        (remote_copy((0, 1)), set(), None),
    ],
)
def test_a_kernel_says_whom_it_talks_to(body, positions, traffic):
    (view,) = leaves(traced(kernel(body)))
    assert (view.position_axes, view.traffic_axes) == (positions, traffic)
