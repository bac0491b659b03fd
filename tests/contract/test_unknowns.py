"""An unknown dimension costs only the sizes that depend on it."""

import jax.numpy as jnp
import pytest

import xlaops
from fuzzing.valid_calls import OPS
from samples import t, typical_call
from xlaops._cli.syntax import format_tensor

HIDDEN = [
    ("AllGather", dict(input=t("f32[?,128]")), "f32[?,128]"),
    ("AllGather", dict(input=t("f32[8,?]")), "f32[16,?]"),
    ("AllToAll", dict(input=t("f32[?,2]")), "f32[?,4]"),
    ("AllToAll", dict(input=t("f32[8,?]")), "f32[4,?]"),
    (
        "AllToAll",
        dict(input=t("f32[8,2]"), group_assignment=None, split_count=None, num_replicas=None),
        "f32[?,?]",
    ),
    ("AllToAllTuple", dict(inputs=[t("f32[?,128]"), t("f32[8,?]")]), "f32[8,128] f32[8,128]"),
    ("CollectivePermute", dict(input=t("f32[?,128]")), "f32[?,128]"),
    ("CrossReplicaSum", dict(input=t("f32[?,128]")), "f32[?,128]"),
    ("RaggedAllToAll", dict(output=t("f32[16,?]")), "f32[16,128]"),
    ("XlaBroadcastHelper", dict(lhs=t("f32[2,?,4]")), "f32[2,?,4] f32[1,3,1]"),
    ("XlaConv", dict(lhs=t("f32[?,4,7]")), "f32[?,6,3]"),
    ("XlaConv", dict(lhs=t("f32[2,?,7]")), "f32[2,6,3]"),
    ("XlaConv", dict(lhs=t("f32[*]")), "f32[?,6,?]"),
    ("XlaConvV2", dict(rhs=t("f32[6,2,?]")), "f32[2,6,?]"),
    ("XlaDequantize", dict(input=t("u32[?,3]")), "bf16[12,?]"),
    ("XlaDot", dict(lhs=t("f32[?,3,?]")), "f32[2,3,5]"),
    ("XlaDotV2", dict(rhs=t("f32[2,4,?]")), "f32[2,3,?]"),
    ("XlaDynamicSlice", dict(input=t("f32[*]")), "f32[2,3]"),
    ("XlaDynamicUpdateSlice", dict(input=t("f32[?,5]"), update=t("f32[2,?]")), "f32[?,5]"),
    ("XlaEinsum", dict(a=t("f32[?,3,?]")), "f32[2,3,5]"),
    (
        "XlaEinsum",
        dict(a=t("f32[?,?,4]"), b=t("f32[2,1,4]"), equation="...k,...k->..."),
        "f32[2,?]",
    ),
    ("XlaGather", dict(operand=t("f32[?,?]")), "f32[3,4]"),
    ("XlaGather", dict(start_indices=t("s32[?,1]")), "f32[?,4]"),
    ("XlaIf", dict(inputs=[t("f32[?,3]"), t("f32[4]")]), "f32[3,?] f32[4]"),
    ("XlaIf", dict(inputs=[t("f32[*]"), t("f32[4]")], Tout=None), "f32[*] f32[4]"),
    ("XlaKeyValueSort", dict(keys=t("f32[?,5]")), "f32[2,5] f32[2,5]"),
    ("XlaPad", dict(input=t("f32[?,3]")), "f32[?,6]"),
    ("XlaPad", dict(input=t("f32[*]")), "f32[?,?]"),
    ("XlaReduce", dict(input=t("f32[2,?,4]")), "f32[2,4]"),
    ("XlaReducePrecision", dict(operand=t("f32[?,3]")), "f32[?,3]"),
    ("XlaReduceScatter", dict(input=t("f32[16,?]")), "f32[8,?]"),
    ("XlaReduceWindow", dict(input=t("f32[?,7]")), "f32[?,4]"),
    ("XlaScatter", dict(operand=t("f32[?,4]"), updates=t("f32[?,4]")), "f32[?,4]"),
    ("XlaSelectAndScatter", dict(operand=t("f32[2,?]"), source=t("f32[?,4]")), "f32[2,?]"),
    ("XlaSelfAdjointEig", dict(a=t("f32[2,?,3]")), "f32[2,3] f32[2,3,3]"),
    ("XlaSend", dict(tensor=t("f32[?,3]")), ""),
    ("XlaSharding", dict(input=t("f32[?,3]")), "f32[?,3]"),
    ("XlaSort", dict(input=t("f32[?,5]")), "f32[?,5]"),
    ("XlaSvd", dict(a=t("f32[2,?,3]")), "f32[2,?] f32[2,?,?] f32[2,3,3]"),
    ("XlaVariadicReduceV2", dict(inputs=[t("f32[?,3]"), t("f32[2,?]")]), "f32[2] f32[2]"),
    ("XlaVariadicSort", dict(inputs=[t("f32[?,3]"), t("f32[4,3]")]), "f32[4,3] f32[4,3]"),
    ("XlaWhile", dict(input=[t("s32[]"), t("f32[?,3]")]), "s32[] f32[?,3]"),
]


@pytest.mark.parametrize(("op", "changes", "expected"), HIDDEN)
def test_all_that_is_known_is_kept(op, changes, expected):
    results = xlaops.infer(op, **{**typical_call(op), **changes})
    assert " ".join(map(format_tensor, results)) == expected


def test_every_op_that_takes_a_tensor_is_covered():
    assert set(OPS) - {op for op, _, _ in HIDDEN} == {"XlaRecv", "XlaReplicaId"}


def test_a_function_that_needs_the_hidden_size_is_not_refused():
    def branch(x, y):
        return (x + y).reshape(2, 2), jnp.ones(3)

    call = dict(cond=t("pred[]"), then_branch=branch, else_branch=branch)
    results = xlaops.infer("XlaIf", inputs=[t("f32[?]"), t("f32[4]")], **call)
    assert [spec.dtype for spec in results] == ["float32", "float32"]
