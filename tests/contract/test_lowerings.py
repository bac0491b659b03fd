"""A lowering is checked against its spec when it is registered."""

import pytest

from xlaops._ops.generated.ops import OPS
from xlaops._ops.lowerings import registry


@pytest.fixture
def lowers(monkeypatch):
    monkeypatch.setattr(registry, "LOWERINGS", {})
    return registry.lowers


def test_a_misspelt_parameter_fails_with_both_names(lowers):
    with pytest.raises(
        TypeError, match=r"XlaSort takes \['inptu'\] where the spec has \['input'\]"
    ):
        lowers("XlaSort")(lambda inptu=None: inptu)


def test_a_parameter_is_left_out_only_on_purpose(lowers):
    with pytest.raises(TypeError, match=r"the spec has \['values'\]"):
        lowers("XlaKeyValueSort")(lambda keys: keys)
    lowers("XlaKeyValueSort", ignores=["values"])(lambda keys: keys)
    assert registry.LOWERINGS["XlaKeyValueSort"](None, {"keys": 1, "values": 2}) == 1


def test_an_op_has_one_lowering_and_a_lowering_one_op(lowers):
    lowers("XlaSort")(lambda input: input)
    for op, cause in (("XlaSort", "a twin"), ("XlaSrot", "no spec")):
        with pytest.raises(TypeError, match=cause):
            lowers(op)(lambda input: input)


def test_every_public_op_has_a_lowering():
    import xlaops.raw_ops

    assert set(xlaops.raw_ops.__all__) <= set(registry.LOWERINGS) <= set(OPS)
