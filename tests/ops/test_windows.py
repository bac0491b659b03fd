import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import references
import xlaops
from cases import ANY, NUMERIC, SEEDS, Case, in_numpy, neutral, t
from helpers import assert_same_bits
from xlaops import TensorSpec, raw_ops

WINDOW = dict(
    window_dimensions=[1, 3], window_strides=[1, 2], padding=[[0, 0], [1, 1]], init_value=t("f32[]")
)


class XlaReduceWindow(Case):
    example = dict(
        input=t("f32[2,7]"),
        base_dilations=[1, 1],
        window_dilations=[1, 1],
        computation=jnp.maximum,
        **WINDOW,
    )
    hidden = ((dict(input=t("f32[?,7]")), "f32[?,4]"),)

    def draw(self):
        x = TensorSpec(self.shape(0, 3), self.choice(ANY))
        rank = len(x.shape)
        dilations = self.ints(rank, 1, 2)
        strides, padding, _ = self.windows(x.shape, dilations)
        return dict(
            input=x,
            init_value=TensorSpec([], x.dtype),
            window_dimensions=self.ints(rank, 1, 3),
            window_strides=strides,
            base_dilations=dilations,
            window_dilations=self.ints(rank, 1, 2),
            padding=padding,
            computation=self.reducer(),
        )

    def prepared(self, call):
        return call | {"init_value": neutral(call["computation"], call["init_value"])}

    def reference(self, input, init_value, computation, padding, **window):
        sizes, strides, *dilations = window.values()
        under = references.windows(input, init_value, sizes, strides, padding, *dilations)
        return in_numpy(computation).reduce(under, -1, initial=init_value)


class XlaSelectAndScatter(Case):
    example = dict(
        operand=t("f32[2,7]"),
        source=t("f32[2,4]"),
        select=jnp.greater_equal,
        scatter=jnp.add,
        **WINDOW,
    )
    hidden = ((dict(operand=t("f32[2,?]"), source=t("f32[?,4]")), "f32[2,?]"),)

    def draw(self):
        x = TensorSpec(self.shape(0, 3), self.choice(NUMERIC))
        window = self.ints(len(x.shape), 1, 3)
        strides, padding, padded = self.windows(x.shape, [1] * len(window))
        counts = [max((n - w) // s + 1, 0) for n, w, s in zip(padded, window, strides, strict=True)]
        return dict(
            operand=x,
            window_dimensions=window,
            window_strides=strides,
            padding=padding,
            source=TensorSpec(counts, x.dtype),
            init_value=TensorSpec([], x.dtype),
            select=self.choice([jnp.greater_equal, jnp.less_equal]),
            scatter=self.reducer(),
        )

    @classmethod
    def has_gradient(cls, call):
        return False

    def prepared(self, call):
        """Which of equal elements is selected depends on the order of XLA's loops."""
        operand = call["operand"]
        if operand.dtype.itemsize >= 4:
            places = self.shuffled(range(operand.size))
            operand = np.array(places, operand.dtype).reshape(operand.shape)
        elif operand.ndim:
            # Too few values to avoid ties, but along one dimension alone every order agrees.
            d = self.randrange(operand.ndim)
            line = operand[tuple(slice(None if k == d else 1) for k in range(operand.ndim))]
            operand = np.broadcast_to(line, operand.shape).copy()
        return call | {
            "operand": operand,
            "init_value": neutral(call["scatter"], call["init_value"]),
        }

    def reference(self, operand, source, init_value, select, scatter, **window):
        positions = np.arange(operand.size).reshape(operand.shape)
        under = references.windows(positions, -1, *window.values())
        values = np.append(operand, np.zeros(1, operand.dtype))
        chosen = under[..., 0]
        for rival in np.moveaxis(under, -1, 0)[1:]:
            stays = (chosen >= 0) & in_numpy(select)(values[chosen], values[rival])
            chosen = np.where(stays | (rival < 0), chosen, rival)
        result = np.full(operand.size + 1, init_value)
        in_numpy(scatter).at(result, chosen, source)
        return result[:-1].reshape(operand.shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_reduce_window(seed):
    init, reducer, fold = [
        (0, jnp.add, np.sum),
        (3, lax.max, np.max),
        (-9, lambda a, b: jnp.where(a > b, a, b), np.max),
    ][seed % 3]
    call = XlaReduceWindow.integer_call(seed, init_value=np.int32(init), computation=reducer)
    x, _, sizes, strides, base_dilations, dilations, padding, _ = call.values()
    under = references.windows(x, init, sizes, strides, padding, base_dilations, dilations)
    np.testing.assert_array_equal(raw_ops.XlaReduceWindow(**call), fold(under, -1, initial=init))


@pytest.mark.parametrize("seed", SEEDS)
def test_select_and_scatter_never_selects_padding(seed):
    call = XlaSelectAndScatter.integer_call(
        seed, init_value=0, select=jnp.less_equal, scatter=jnp.add
    )
    x, sizes, strides, padding, source, *_ = call.values()
    under = references.windows(np.arange(x.size).reshape(x.shape), -1, sizes, strides, padding)
    expected = np.zeros(x.size, "int32")
    for at in np.ndindex(source.shape):
        if len(places := under[at][under[at] >= 0]):
            expected[places[x.ravel()[places].argmin()]] += source[at]
    assert_same_bits(raw_ops.XlaSelectAndScatter(**call), expected.reshape(x.shape))


def test_negative_window_padding_crops_first():
    result = xlaops.reduce_window(
        [[0, 1], [2, 3], [4, 5]], 0, jnp.add, [1, 1], padding=[[0, -1], [0, 0]]
    )
    assert result.tolist() == [[0, 1], [2, 3]]
