import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import references
import xlaops
from cases import FLOATS, NUMERIC, SEEDS, Case, t
from helpers import refused
from xlaops import TensorSpec, raw_ops

CONV = dict(
    lhs=t("f32[2,4,7]"),
    rhs=t("f32[6,2,3]"),
    window_strides=[2],
    padding=[[1, -1]],
    lhs_dilation=[1],
    rhs_dilation=[1],
    feature_group_count=2,
    dimension_numbers=("NCW", "OIW", "NCW"),
    precision_config=b"",
)
DOT = dict(
    lhs=t("f32[2,3,4]"),
    rhs=t("f32[2,4,5]"),
    dimension_numbers=(([2], [1]), ([0], [0])),
    precision_config=b"",
)
PRECISION_AND_ALGORITHM = {"operand_precision": ["HIGH"], "algorithm": "ALG_DOT_F32_F32_F32"}


class XlaConv(Case):
    example = CONV
    hidden = (
        (dict(lhs=t("f32[?,4,7]")), "f32[?,6,3]"),
        (dict(lhs=t("f32[2,?,7]")), "f32[2,6,3]"),
        (dict(lhs=t("f32[*]")), "f32[?,6,?]"),
    )
    rare = {"precision_count": dict(precision_config={"operand_precision": [0, 0, 0]})}

    def draw(self, dtypes=None, batch_groups=1):
        lhs_dtype, rhs_dtype = dtypes or [self.choice(NUMERIC)] * 2
        groups = self.randint(1, 2) if batch_groups == 1 else 1
        spatial, features = self.shape(0, 3), self.size()
        lhs, at = self.laid_out(
            [self.size() * batch_groups, features * groups, *spatial], lhs_dtype
        )
        kernel = [self.size() * groups * batch_groups, features, *self.ints(len(spatial), 1, 3)]
        rhs, kernel_at = self.laid_out(kernel, rhs_dtype)
        dilation = self.ints(len(spatial), 1, 2)
        strides, padding, _ = self.windows(spatial, dilation)
        return dict(
            lhs=lhs,
            rhs=rhs,
            window_strides=strides,
            padding=padding,
            lhs_dilation=dilation,
            rhs_dilation=self.ints(len(spatial), 1, 2),
            feature_group_count=groups,
            dimension_numbers=(at, kernel_at, self.shuffled(at)),
            precision_config=self.precision(),
        )

    def reference(self, lhs, rhs, dimension_numbers, batch_group_count=1, **call):
        at, kernel_at, out_at = dimension_numbers
        lhs, rhs = lhs.transpose(at), rhs.transpose(kernel_at)
        under = references.windows(
            lhs,
            0,
            [1, 1, *rhs.shape[2:]],
            [1, 1, *call["window_strides"]],
            [[0, 0], [0, 0], *call["padding"]],
            [1, 1, *call["lhs_dilation"]],
            [1, 1, *call["rhs_dilation"]],
        )
        kernel = rhs.reshape(*rhs.shape[:2], under.shape[-1])
        groups = batch_group_count * call["feature_group_count"]
        parts = np.split(under, groups, int(batch_group_count == 1))
        pairs = zip(parts, np.split(kernel, groups), strict=True)
        result = np.concatenate([np.einsum("bi...w,oiw->bo...", *pair) for pair in pairs], 1)
        return result.transpose(np.argsort(out_at))


class XlaConvV2(XlaConv):
    example = dict(CONV, preferred_element_type="float32", batch_group_count=1)
    hidden = ((dict(rhs=t("f32[6,2,?]")), "f32[2,6,?]"),)
    rare = {"precision_count": dict(precision_config={"operand_precision": [0, 0, 0]})}

    def draw(self):
        (dtypes, result), groups = self.widening(), self.randint(1, 2)
        return dict(
            super().draw(dtypes, groups), preferred_element_type=result, batch_group_count=groups
        )


class XlaDot(Case):
    example = DOT
    hidden = ((dict(lhs=t("f32[?,3,?]")), "f32[2,3,5]"),)
    rare = {
        "precision_count": dict(precision_config={"operand_precision": [0, 0, 0]}),
        "algorithm_alone": dict(precision_config=PRECISION_AND_ALGORITHM),
    }

    def draw(self, dtypes=None):
        batch, summed = self.shape(0, 2), self.shape(0, 2)
        (lhs, left), (rhs, right) = (
            self.laid_out(batch + summed + self.shape(0, 2), dtype)
            for dtype in dtypes or [self.choice(NUMERIC)] * 2
        )
        start, end = len(batch), len(batch + summed)
        numbers = ((left[start:end], right[start:end]), (left[:start], right[:start]))
        return dict(lhs=lhs, rhs=rhs, dimension_numbers=numbers, precision_config=self.precision())

    def reference(self, lhs, rhs, dimension_numbers, **_):
        summed, batch = dimension_numbers
        left, right = list(range(lhs.ndim)), list(range(lhs.ndim, lhs.ndim + rhs.ndim))
        for a, b in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
            right[b] = a
        free = [label for label in left + right if (label in left) != (label in right)]
        return np.einsum(lhs, left, rhs, right, [*batch[0], *free])


class XlaDotV2(XlaDot):
    example = dict(DOT, preferred_element_type="float32")
    hidden = ((dict(rhs=t("f32[2,4,?]")), "f32[2,3,?]"),)
    rare = {
        "precision_count": dict(precision_config={"operand_precision": [0, 0, 0]}),
        "algorithm_alone": dict(precision_config=PRECISION_AND_ALGORITHM),
    }

    def draw(self):
        dtypes, result = self.widening()
        call = dict(super().draw(dtypes), preferred_element_type=result)
        if set(dtypes) <= set(FLOATS) and self.flag():
            call["precision_config"] = {"algorithm": self.choice([3, 6, 7, 8, 11, 12])}
        return call

    def prepared(self, call):
        # A CPU lacks some algorithms at some shapes, but never F32_F32_F32.
        has_algorithm = "algorithm" in str(call["precision_config"])
        return call | {"precision_config": {"algorithm": 11}} if has_algorithm else call


class XlaEinsum(Case):
    example = dict(a=t("f32[2,3,4]"), b=t("f32[2,4,5]"), equation="bij,bjk->bik")
    hidden = (
        (dict(a=t("f32[?,3,?]")), "f32[2,3,5]"),
        (dict(a=t("f32[?,?,4]"), b=t("f32[2,1,4]"), equation="...k,...k->..."), "f32[2,?]"),
    )
    rare = {
        "equation_arrow": dict(equation="ij,jk"),
        "equation_operands": dict(equation="bij->b"),
        "equation_ellipses": dict(equation="...i...,bjk->b"),
        "equation_labels": dict(equation="b$j,bjk->b"),
        "equation_output": dict(equation="bij,bjk->z"),
        "equation_rank": dict(equation="ij,bjk->b"),
        "equation_sizes": dict(b=t("f32[1,4,5]")),
        "equation_keeps_ellipsis": dict(equation="...ij,...jk->ik"),
    }

    def draw(self):
        sizes = {letter: self.size() for letter in "abcZ"}
        terms = ["".join(self.choices("abcZ", k=self.randint(0, 3))) for _ in "ab"]
        output = self.some(sorted(set("".join(terms))))
        output += self.some(output)[:1] * (self.random() < 0.1)
        dots, batch = self.choice([("", []), ("...", self.shape(0, 2))])
        dtype = self.choice(["bfloat16", "float32", "complex64"])

        def operand(term):
            own = [self.choice([size, size, 1]) for size in batch[self.randint(0, len(batch)) :]]
            return TensorSpec(own + [sizes[letter] for letter in term], dtype)

        equation = f"{dots}{terms[0]},{dots}{terms[1]}->{''.join(output)}{dots}"
        return dict(a=operand(terms[0]), b=operand(terms[1]), equation=equation)

    @classmethod
    def takes_nan(cls, call):
        """An infinity tells whether a letter of one operand is summed before the product."""
        return False

    def reference(self, a, b, equation):
        inputs, output = equation.split("->")
        letters, dots = output.removesuffix("..."), "..." * output.endswith("...")
        distinct = "".join(dict.fromkeys(letters))
        product = np.einsum(f"{inputs}->{distinct}{dots}", a, b)
        sizes = [product.shape[distinct.index(letter)] for letter in letters]
        result = np.zeros((*sizes, *product.shape[len(distinct) :]), product.dtype)
        grid = np.indices(product.shape[: len(distinct)])
        result[tuple(grid[distinct.index(letter)] for letter in letters)] = product
        return result


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    call = XlaConv.integer_call(seed)
    lhs, rhs, strides, padding, lhs_dilation, rhs_dilation, groups, (at, kernel_at, out_at), _ = (
        call.values()
    )
    lhs, rhs = lhs.transpose(at), rhs.transpose(kernel_at)
    window = [1, 1, *rhs.shape[2:]], [1, 1, *strides], [[0, 0], [0, 0], *padding]
    under = references.windows(lhs, 0, *window, [1, 1, *lhs_dilation], [1, 1, *rhs_dilation])
    kernel = rhs.reshape(*rhs.shape[:2], under.shape[-1])
    pairs = zip(np.split(under, groups, 1), np.split(kernel, groups), strict=True)
    expected = np.concatenate([np.einsum("bi...w,oiw->bo...", *pair) for pair in pairs], 1)
    np.testing.assert_array_equal(raw_ops.XlaConv(**call).transpose(out_at), expected)


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("iij,k->ki", (3, 3, 2), (4,)),
        ("a...b,...b->...a", (2, 1, 3, 4), (5, 1, 4)),
        (" i , i -> ", (3,), (3,)),
    ],
)
def test_einsum(equation, a, b):
    a, b = (np.arange(np.prod(shape), dtype="f4").reshape(shape) for shape in (a, b))
    np.testing.assert_array_equal(xlaops.einsum(a, b, equation), np.einsum(equation, a, b))


def test_a_label_repeated_in_the_result_makes_a_diagonal():
    assert xlaops.einsum(np.ones(2, "f4"), [2.0, 3.0], "i,i->ii").tolist() == [[2, 0], [0, 3]]


def test_a_complex_convolution():
    result = xlaops.conv(
        [[[1 + 1j, 2, 1j]]], [[[1j, 1]]], [1], [[0, 0]], [1], [1], ("NCW", "OIW", "NCW")
    )
    assert result.tolist() == [[[1 + 1j, 3j]]] and result.dtype == "complex64"


def test_products_are_summed_in_the_preferred_dtype():
    contract = (([0], [0]), ([], []))
    wide = xlaops.dot_general(
        np.uint8([200]), np.int8([-100]), contract, preferred_element_type="int32"
    )
    narrow = xlaops.dot_general(
        np.float32([1001, -1000]), np.float32([1, 1]), contract, None, "bfloat16"
    )
    assert (wide, narrow, narrow.dtype) == (-20000, 1, jnp.bfloat16)


def test_a_dot_algorithm_is_passed_on_or_refused():
    x, contract = jnp.ones(2), (([0], [0]), ([], []))
    lowered = jax.jit(lambda x: xlaops.dot_general(x, x, contract, b"\x10\x07")).lower(x)
    assert "num_primitive_operations = 3" in lowered.as_text()
    with refused("algorithm_supported", "TF32"):
        xlaops.dot_general(x, x, contract, lax.DotAlgorithmPreset.TF32_TF32_F32)


@pytest.mark.parametrize("use_v2", [False, True])
def test_tensorflows_use_v2_changes_nothing(use_v2):
    x = np.float32([[1, 2]])
    assert xlaops.dot_general(x, x, (([1], [1]), ([], [])), use_v2=use_v2).tolist() == [[5]]
    window = [1], [(0, 0)], [1], [1], ("NCW", "OIW", "NCW")
    assert xlaops.conv(x[None], x[None], *window, use_v2=use_v2).tolist() == [[[5]]]
