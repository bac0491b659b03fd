import jax.numpy as jnp
import numpy as np

import xlaops
from cases import Case, extreme, in_numpy, larger, neutral, t
from xlaops import TensorSpec


def each_larger(*scalars):
    half = len(scalars) // 2
    return tuple(map(larger, scalars[:half], scalars[half:]))


class XlaReduce(Case):
    example = dict(
        input=t("f32[2,3,4]"), init_value=t("f32[]"), dimensions_to_reduce=[1], reducer=jnp.add
    )
    hidden = ((dict(input=t("f32[2,?,4]")), "f32[2,4]"),)

    def draw(self):
        x = self.tensor()
        dimensions, init = self.some(range(len(x.shape))), TensorSpec([], x.dtype)
        return dict(
            input=x, init_value=init, dimensions_to_reduce=dimensions, reducer=self.reducer()
        )

    def prepared(self, call):
        return call | {"init_value": neutral(call["reducer"], call["init_value"])}

    def reference(self, input, init_value, dimensions_to_reduce, reducer):
        return in_numpy(reducer).reduce(input, tuple(dimensions_to_reduce), initial=init_value)


class XlaVariadicReduceV2(Case):
    example = dict(
        inputs=[t("f32[2,3]")] * 2,
        init_values=[t("f32[]")] * 2,
        dimensions_to_reduce=[1],
        reducer=lambda a, b, c, d: (jnp.maximum(a, c), jnp.minimum(b, d)),
    )
    hidden = ((dict(inputs=[t("f32[?,3]"), t("f32[2,?]")]), "f32[2] f32[2]"),)

    def draw(self):
        inputs = self.same_shapes()
        return dict(
            inputs=inputs,
            init_values=[TensorSpec([], x.dtype) for x in inputs],
            dimensions_to_reduce=self.some(range(len(inputs[0].shape))),
            reducer=each_larger,
        )

    def prepared(self, call):
        name = list(call)[1]
        return call | {name: list(map(extreme, call[name]))}

    def reference(self, inputs, init_values, dimensions_to_reduce, **_):
        pairs = zip(inputs, init_values, strict=True)
        return tuple(np.max(x, tuple(dimensions_to_reduce), initial=init) for x, init in pairs)


class XlaVariadicReduce(XlaVariadicReduceV2):
    example = dict(
        input=[t("f32[2,3]")] * 2,
        init_value=[t("f32[]")] * 2,
        dimensions_to_reduce=[1],
        reducer=each_larger,
    )
    hidden = ((dict(input=[t("f32[?,3]"), t("f32[2,?]")]), "f32[2] f32[2]"),)

    def draw(self):
        inputs, init_values, *rest = super().draw().values()
        alike = ([each[0]] * len(each) for each in (inputs, init_values))
        return dict(zip(self.example, (*alike, *rest), strict=True))

    def reference(self, input, init_value, **rest):
        return super().reference(input, init_value, **rest)


def test_reducing_floats_of_several_precisions_together():
    inputs = [np.array([1, 3], dtype) for dtype in ("bfloat16", "float32", "float8_e5m2")]
    results = xlaops.variadic_reduce(
        inputs, [0] * 3, [0], lambda *xs: tuple(map(jnp.add, xs[:3], xs[3:]))
    )
    assert [(x.dtype, float(x)) for x in results] == [(x.dtype, 4) for x in inputs]
