"""The typed views of equations, which rest on parts of JAX that have no contract."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P

from analysis.holders import WRAPPERS, kernel, local_copy, plus_position, remote_copy, upgraded
from xlaops._jaxpr import jaxprs, views

MESH = AbstractMesh((4, 2), ("i", "j"), (AxisType.Auto,) * 2)
X = jax.ShapeDtypeStruct((32, 128), "float32")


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


@pytest.mark.parametrize(
    ("body", "positions", "traffic"),
    [
        (local_copy, set(), set()),
        (plus_position, {"i"}, set()),
        (remote_copy({"i": 0}), set(), {"i"}),
        (remote_copy((0, 1)), set(), None),
    ],
)
def test_a_kernel_says_whom_it_talks_to(body, positions, traffic):
    (view,) = leaves(traced(kernel(body)))
    assert (view.position_axes, view.traffic_axes) == (positions, traffic)
