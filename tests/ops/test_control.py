import itertools

import jax
import numpy as np

import xlaops
from cases import Case, t
from xlaops import TensorSpec


def counts_down(counter, *_):
    return (counter > 0) & (counter < 9)


class XlaIf(Case):
    example = dict(
        cond=t("pred[]"),
        inputs=[t("f32[2,3]"), t("f32[4]")],
        then_branch=lambda x, y: (x.T, y),
        else_branch=lambda x, y: (2 * x.T, -y),
        Tout=["float32", "float32"],
    )
    hidden = (
        (dict(inputs=[t("f32[?,3]"), t("f32[4]")]), "f32[3,?] f32[4]"),
        (dict(inputs=[t("f32[*]"), t("f32[4]")], Tout=None), "f32[*] f32[4]"),
    )

    def draw(self):
        inputs = [self.tensor() for _ in range(self.randint(0, 3))]
        return dict(
            cond=TensorSpec([], "bool"),
            inputs=inputs,
            then_branch=lambda *xs: xs,
            else_branch=lambda *xs: tuple(x + x for x in xs),
            Tout=[x.dtype for x in inputs],
        )

    def reference(self, cond, inputs, **_):
        return tuple(x if cond else x + x for x in inputs)


class XlaWhile(Case):
    example = dict(
        input=[t("s32[]"), t("f32[2,3]")], cond=lambda i, x: i < 3, body=lambda i, x: (i + 1, 2 * x)
    )
    hidden = ((dict(input=[t("s32[]"), t("f32[?,3]")]), "s32[] f32[?,3]"),)

    def draw(self):
        state = [TensorSpec([], "int32"), *(self.tensor() for _ in range(self.randint(0, 2)))]
        return dict(
            input=state,
            cond=counts_down,
            body=lambda i, *xs: (i - 1, *(x + x for x in xs)),
            max_iterations=self.choice([None, None, 0, 2, 6]),
        )

    @classmethod
    def has_gradient(cls, call):
        return call["max_iterations"] is not None

    @classmethod
    def takes_nan(cls, call):
        return True

    def reference(self, input, cond, body, max_iterations):
        for _ in itertools.count() if max_iterations is None else range(max_iterations):
            if not cond(*input):
                break
            input = body(*input)
        return tuple(input)


class XlaOptimizationBarrier(Case):
    example = dict(input=[t("f32[2,3]"), t("s32[4]")])
    hidden = ((dict(input=[t("f32[?,3]")]), "f32[?,3]"),)

    def draw(self):
        return dict(input=[self.tensor() for _ in range(self.randint(0, 3))])

    def reference(self, input):
        return tuple(input)


def test_a_barrier_keeps_the_compiler_from_cancelling_a_rounding():
    def rounded(x):
        return xlaops.optimization_barrier([x + 2.0**24])[0] - 2.0**24

    assert "optimization_barrier" in jax.jit(rounded).lower(0.5).as_text()
    assert jax.jit(rounded)(0.5) == 0


def test_a_barrier_takes_its_tensors_one_by_one_or_in_a_list():
    a, b = np.ones(2, "float32"), np.arange(3, dtype="int32")
    for given in ((a, b), ([a, b],)):
        assert [x.tolist() for x in xlaops.optimization_barrier(*given)] == [[1, 1], [0, 1, 2]]
    assert [x.tolist() for x in xlaops.optimization_barrier(b)] == [[0, 1, 2]]
