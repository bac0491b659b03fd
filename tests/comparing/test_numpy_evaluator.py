"""The NumPy evaluator gives what XLA gives, on every device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Literal
from jax.sharding import PartitionSpec as P

from xlaops._jaxpr import jaxprs, numpy_evaluator, views
from xlaops._jaxpr.device_arrays import Devices
from xlaops._jaxpr.primitives import IDENTITIES

pytestmark = pytest.mark.usefixtures("quick_compiler")


def indexing(x, i):
    rows = i[0] - 1
    return [
        x[i[0] % 4],
        x.at[rows, 1:3].get(mode="clip"),
        x.at[rows, i[1]].get(mode="fill", fill_value=7),
        jnp.take_along_axis(x, i % 4, 1),
        jax.vmap(lambda row, at: lax.dynamic_slice(row, (at,), (2,)))(x, i[0]),
        lax.dynamic_slice(x, (i[0, 0], 1), (2, 2)),
        lax.dynamic_slice(x, (3, 1), (2, 2)),
        lax.dynamic_update_slice(jnp.zeros((4, 4)), x[:2, :3], (i[0, 0], i[0, 1])),
        x.at[rows].add(x),
        x.at[rows, :2].add(1.0, mode="clip"),
        jnp.zeros((6, 4)).at[jnp.argsort(x[0]) * 2].set(x, mode="drop"),
        jax.vmap(lambda row, at: row.at[at].add(row))(x, i),
    ]


def arithmetic(x, i):
    return [
        *lax.sort((i, x), dimension=0, num_keys=1),
        *lax.sort((i, x), dimension=1, num_keys=2),
        x.argmax(0),
        i.argmin(1),
        (i - 3) // 2,
        (i - 3) % 2,
        (i - 3) >> 1,
        lax.shift_right_logical(i - 3, i),
        i << i,
        (3 * x).astype("int32"),
        lax.select_n(i % 3, x, -x, x**3),
        jnp.einsum("ab,cb->ca", x, jnp.tanh(x)).cumsum(1),
        jnp.pad(x, ((1, 0), (0, 2)))[::-1, ::2],
    ]


def collectives(x, i):
    return [
        lax.psum(x, "a"),
        lax.pmax(i, ("a", "b")),
        lax.axis_index(("b", "a")),
        lax.all_gather(x, ("b", "a"), axis=1, tiled=True),
        lax.psum_scatter(x, "b", tiled=True),
        lax.all_to_all(x, "a", 1, 0, tiled=True),
        lax.ppermute(x, "b", [(0, 1), (1, 2), (3, 0)]),
    ]


def evaluated(body, devices, operands):
    jaxpr, constants = jaxprs.opened(body)
    assert not constants
    known = dict(zip(jaxpr.invars, operands, strict=True))

    def read(atom):
        if isinstance(atom, Literal):
            return devices.replicate(np.asarray(atom.val, atom.aval.dtype))
        return known[atom]

    for equation in jaxpr.eqns:
        results = inputs = list(map(read, equation.invars))
        if isinstance(call := views.view(equation), views.Call):
            results = evaluated(call.body, devices, inputs)
        elif equation.primitive not in IDENTITIES:
            results = numpy_evaluator.evaluate(equation, devices, inputs)
        assert results is not None, equation
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


@pytest.mark.parametrize("function", [indexing, arithmetic, collectives])
def test_it_agrees_with_xla(function):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:8], (2, 4)), ("a", "b"))
    random = np.random.default_rng(0)
    operands = random.standard_normal((2, 1, 4, 4), "f"), random.integers(7, size=(1, 4, 4, 4))
    mapped = jax.shard_map(
        lambda x, i: [y[None, None] for y in function(x[0, 0], i[0, 0])],
        mesh=mesh,
        in_specs=(P("a"), P(None, "b")),
        out_specs=P("a", "b"),
        check_vma=False,
    )
    view = views.view(jax.make_jaxpr(mapped)(*operands).eqns[-1])
    local = [x[:, :, None, None].astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in operands]
    results = evaluated(view.body, Devices().inside(view), local)
    for result, expected in zip(results, jax.jit(mapped)(*operands), strict=True):
        assert result.dtype == expected.dtype
        got = np.broadcast_to(result[:, :, 0, 0], expected.shape)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
