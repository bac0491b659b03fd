import numpy as np
import pytest

import xlaops
from cases import ANY, FLOATS, INTEGERS, Case, t
from xlaops import TensorSpec


def first_is_less(a, b, *_):
    return a < b


class XlaSort(Case):
    example = dict(input=t("f32[2,5]"))
    hidden = ((dict(input=t("f32[?,5]")), "f32[?,5]"),)

    def draw(self):
        return dict(input=self.tensor(["bool", *INTEGERS, *FLOATS], low=1))

    def reference(self, input):
        return np.sort(input)


class XlaKeyValueSort(Case):
    example = dict(keys=t("f32[2,5]"), values=t("f32[2,5]"))
    hidden = ((dict(keys=t("f32[?,5]")), "f32[2,5] f32[2,5]"),)
    rare = {"keys_not_scalar": dict(keys=t("f32[]"), values=t("f32[]"))}

    def draw(self):
        keys = self.tensor(INTEGERS + FLOATS, low=1)
        return dict(keys=keys, values=TensorSpec(keys.shape, self.choice(ANY)))

    def reference(self, keys, values):
        return tuple(np.take_along_axis(x, keys.argsort(stable=True), -1) for x in (keys, values))


class XlaVariadicSort(Case):
    example = dict(
        inputs=[t("f32[4,3]")] * 2,
        dimension=-2,
        comparator=lambda a, b, *_: abs(a) > abs(b),
        is_stable=True,
    )
    hidden = ((dict(inputs=[t("f32[?,3]"), t("f32[4,3]")]), "f32[4,3] f32[4,3]"),)

    def draw(self):
        inputs = self.same_shapes(low=1)
        dimension = self.randrange(-len(inputs[0].shape), len(inputs[0].shape))
        return dict(
            inputs=inputs, dimension=dimension, comparator=first_is_less, is_stable=self.flag()
        )

    def prepared(self, call):
        return call | {"is_stable": True}

    def reference(self, inputs, dimension, **_):
        order = inputs[0].argsort(dimension, stable=True)
        return tuple(np.take_along_axis(x, order, dimension) for x in inputs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e5m2"])
def test_floats_sort_in_their_total_order(dtype):
    ordered = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan]).astype(dtype)
    order = np.array([7, 4, 3, 0, 6, 1, 5, 2])
    keys, values = xlaops.key_value_sort(ordered[order], order)
    assert values.tolist() == list(range(8))
    for result in (keys, xlaops.sort(ordered[order])):
        result = np.asarray(result).astype("float32")
        np.testing.assert_array_equal(result, ordered.astype("float32"))
        assert np.signbit(result).tolist() == [True] * 4 + [False] * 4


def test_a_comparator_that_is_no_strict_order_cannot_crash_the_sort():
    (result,) = xlaops.variadic_sort(
        [np.arange(100_000) % 2], 0, lambda a, b: a >= b, is_stable=False
    )
    assert result.sum() == 50_000
