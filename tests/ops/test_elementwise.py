import jax.numpy as jnp
import numpy as np
import pytest

import xlaops
from cases import FLOATS, Case, t


class XlaDequantize(Case):
    example = dict(
        input=t("u32[2,3]"), min_range=-1.0, max_range=1.0, mode="MIN_FIRST", transpose_output=True
    )
    hidden = ((dict(input=t("u32[?,3]")), "bf16[12,?]"),)
    roundings = 2

    def draw(self):
        return dict(
            input=self.tensor(["uint32"], low=1),
            min_range=self.uniform(-9, 1),
            max_range=self.uniform(0, 9),
            mode=self.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"]),
            transpose_output=self.flag(),
        )

    def reference(self, input, min_range, max_range, mode, transpose_output):
        def rounded(x):
            return np.asarray(x).astype(jnp.bfloat16).astype(np.float32)

        levels = np.ascontiguousarray(input, ">u4").view(np.uint8).astype(np.float32)
        step = (max_range - min_range) / 255
        if mode == "MIN_COMBINED":
            low = rounded(min_range)
            values = rounded(levels * rounded(rounded(rounded(max_range) - low) / 255)) + low
        elif mode == "MIN_FIRST":
            values = (levels + round(min_range / step)) * step
        else:
            values = levels * max_range / 255
        return values.T if transpose_output else values


class XlaReducePrecision(Case):
    example = dict(operand=t("f32[2,3]"), exponent_bits=5, mantissa_bits=2)
    hidden = ((dict(operand=t("f32[?,3]")), "f32[?,3]"),)

    def draw(self):
        exponent, mantissa = self.randint(1, 12), self.randint(0, 30)
        return dict(operand=self.tensor(FLOATS), exponent_bits=exponent, mantissa_bits=mantissa)

    @classmethod
    def has_gradient(cls, call):
        return False

    def prepared(self, call):
        # Small whole numbers then stay in range, and do not fall halfway.
        return call | {name: max(call[name], 5) for name in ("exponent_bits", "mantissa_bits")}

    def reference(self, operand, **_):
        return operand


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("MIN_COMBINED", [-3, -0.984375, 1.03125, 508]),
        ("MIN_FIRST", [-4, -2, 0, 506]),
        ("SCALED", [0, 1.9921875, 3.984375, 508]),
    ],
)
def test_dequantize(mode, expected):
    result = xlaops.dequantize(np.array([0x000102FF], "uint32"), -3.0, 507.0, mode)
    np.testing.assert_allclose(result.astype("float32"), expected, rtol=2**-7)
