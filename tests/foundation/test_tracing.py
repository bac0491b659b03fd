"""The tracer takes steps as trainers hand them out."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from xlaops import tpu
from xlaops._program import tracing

X = jax.ShapeDtypeStruct((8, 4), "float32")


def traced(fn, *args):
    return tracing.trace(fn, args, op="test")


def names(step):
    return [name for name, _ in step.inputs]


def test_inputs_are_named_by_parameter_and_path():
    step = traced(lambda state, *rest: (state["w"], rest), {"w": X, "name": "adam"}, 3, X, 0.5)
    assert names(step) == ["state['w']", "rest[1]", "rest[2]"]
    assert step.result_names == ["result[0]", "result[1][0]", "result[1][1]", "result[1][2]"]


@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial(jax.jit, static_argnums=1)])
def test_a_float_that_must_be_static_is_passed_as_it_is(wrap):
    assert names(traced(wrap(lambda x, rate: x * rate if rate else x), X, 0.1)) == ["x"]


def test_what_is_bound_to_a_jitted_function_is_an_input():
    assert names(traced(functools.partial(jax.jit(lambda w, x: w + x), X), X)) == ["w", "x"]
    assert names(traced(functools.partial(lambda w, x: w + x, np.ones(4)), X)) == ["x"]


def test_an_unhashable_wrapper_keeps_its_donation_and_its_shardings():
    mesh = tpu.mesh("v5e:2x2", {"data": 4})

    @dataclasses.dataclass(frozen=True)
    class Wrapper:
        specs: dict

        def __call__(self, state):
            sharding = NamedSharding(mesh, self.specs["w"])
            return jax.jit(jnp.sin, in_shardings=sharding, donate_argnums=0)(state["w"])

    report = tpu.inspect(Wrapper({"w": P("data")}), {"w": jax.ShapeDtypeStruct((4096, 256), "f4")})
    assert [(each.source, each.bytes) for each in report.buffers] == [("state['w']", 1 << 20)]


@pytest.mark.parametrize(
    "options", [{"inline": True}, {"compiler_options": {"xla_embed_ir_in_executable": False}}]
)
def test_a_jit_that_must_be_the_outermost_keeps_its_body_and_its_donation(options):
    jitted = jax.jit(lambda x: jnp.sin(x), donate_argnums=0, **options)
    (equation,) = traced(lambda x: jitted(x), X).jaxpr.eqns
    assert equation.params["donated_invars"] == (True,)


@pytest.fixture
def nnx():
    # Flax 0.12 cannot be imported under jax 0.12.2.
    return pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))


class Trainer:
    def __init__(self, step, model):
        self.jitted, self.model = step, model

    def step(self, x):
        return self.jitted(self.model, x)


BINDINGS = {
    "argument": lambda step, model: (step, model),
    "partial": lambda step, model: (functools.partial(step, model),),
    "closure": lambda step, model: (lambda x: step(model, x),),
    "method": lambda step, model: (Trainer(step, model).step,),
}


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("is_jitted", [False, True])
def test_nnx_state_is_traced_by_name_and_left_as_it_was(nnx, binding, is_jitted):
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    before = np.asarray(model.kernel[...])

    def step(model, x):
        model.kernel[...] -= x.sum()
        return model(x)

    step = traced(*BINDINGS[binding](nnx.jit(step) if is_jitted else step, model), X)
    prefix = "self.model" if binding == "method" else "model"
    assert names(step) == ["x", f"{prefix}.bias", f"{prefix}.kernel"]
    assert step.result_names[0] == "result" and f"{prefix}.kernel" in step.result_names
    np.testing.assert_array_equal(model.kernel[...], before)


def test_a_weight_that_two_nnx_objects_share_counts_once(nnx):
    first, second = (nnx.Linear(4, 4, use_bias=False, rngs=nnx.Rngs(0)) for _ in range(2))
    second.kernel = first.kernel
    assert names(traced(lambda a, b, x: b(a(x)), first, second, X)) == ["x", "a.kernel"]
