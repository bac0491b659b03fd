"""An unknown dimension costs only the sizes that depend on it."""

import jax.numpy as jnp
import pytest

import xlaops
from cases import t
from every_op import CASES, OPS, typical_call
from fuzzing.breakage import tensors_of
from xlaops._cli.syntax import format_tensor

HIDDEN = [(op, *each) for op in OPS for each in CASES[op].hidden]


@pytest.mark.parametrize(("op", "changes", "expected"), HIDDEN)
def test_all_that_is_known_is_kept(op, changes, expected):
    results = xlaops.infer(op, **{**typical_call(op), **changes})
    assert " ".join(map(format_tensor, results)) == expected


def test_every_op_that_takes_a_tensor_is_covered():
    assert set(OPS) - {op for op, _, _ in HIDDEN} == {
        op for op in OPS if not tensors_of(typical_call(op))
    }


def test_a_function_that_needs_the_hidden_size_is_not_refused():
    def branch(x, y):
        return (x + y).reshape(2, 2), jnp.ones(3)

    call = dict(cond=t("pred[]"), then_branch=branch, else_branch=branch)
    results = xlaops.infer("XlaIf", inputs=[t("f32[?]"), t("f32[4]")], **call)
    assert [spec.dtype for spec in results] == ["float32", "float32"]
