"""An unknown dimension costs only the sizes that depend on it."""

import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import xlaops
from cases import t
from every_op import CASES, OPS, typical_call
from fuzzing.breakage import tensors_of
from helpers import ROOT, refused
from xlaops._cli.syntax import format_tensor

SPECS = {
    spec["op"]: spec
    for spec in (yaml.safe_load(path.read_text()) for path in (ROOT / "specs/ops").glob("*.yaml"))
}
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


def with_unknown_integers(value):
    """Each way to hide compile-time integers in an argument: all of them, or the first."""
    if type(value) not in (int, list) or np.asarray(value).dtype.kind != "i":
        return
    yield xlaops.TensorSpec(np.shape(value), "int32")
    yield xlaops.TensorSpec(None, "int64")
    if np.ndim(value):
        partly = np.array(value, object)
        partly.flat[0] = None
        yield partly.tolist()


@pytest.mark.parametrize("op", OPS)
def test_unknown_integers_contradict_nothing(op):
    call = typical_call(op)
    exact = xlaops.infer(op, **call)
    attrs = SPECS[op].get("attrs", {})
    for name in call.keys() - {"num_replicas"}:
        for hidden in with_unknown_integers(call[name]):
            if name in attrs:
                with refused("type", name):
                    xlaops.infer(op, **{**call, name: hidden})
                continue
            results = xlaops.infer(op, **{**call, name: hidden})
            for got, expected in zip(results, exact, strict=True):
                pairs = zip(got.shape or expected.shape, expected.shape, strict=True)
                assert all(size in (None, true) for size, true in pairs), (name, hidden)


@pytest.mark.parametrize("sizes", [None, t("f32[2]"), t("s32[]"), [[None, 1]], [None, 1.5]])
def test_only_integers_of_the_right_rank_can_be_unknown(sizes):
    with refused("type", "size_indices"):
        xlaops.infer("XlaDynamicSlice", **typical_call("XlaDynamicSlice") | {"size_indices": sizes})


def test_what_is_known_is_still_checked_and_a_run_takes_no_unknowns():
    with refused("slice_fits"):
        xlaops.infer(
            "XlaDynamicSlice", input=t("f32[2,2]"), start_indices=[0, 0], size_indices=[3, None]
        )
    with refused("type", "size_indices[0]"):
        xlaops.dynamic_slice([1, 2], [0], [None])
