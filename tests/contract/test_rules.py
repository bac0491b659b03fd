"""Every rule of every op refuses something."""

import re

import pytest
from jax.sharding import PartitionSpec

import xlaops
from fuzzing.breakage import break_one
from fuzzing.valid_calls import OPS, draw
from helpers import ROOT, refused
from opgen.load.ops import load_specs
from opgen.model import Check
from samples import VECTORS, t, typical_call

SPECS = {op.name: op for op in load_specs(ROOT / "specs").ops}
WITH_PRECISION = ("XlaConv", "XlaConvV2", "XlaDot", "XlaDotV2", "XlaSvd")
THREE = {"operand_precision": [0, 0, 0]}
BOTH = {"operand_precision": ["HIGH"], "algorithm": "ALG_DOT_F32_F32_F32"}
TILED = {"type": "OTHER", "tile_assignment_dimensions": [2, 1]}
IOTA = {**TILED, "iota_reshape_dims": [2], "iota_transpose_perm": [0]}

#: Changes to an op's typical call, for the rules that changing one value at random seldom reaches.
RARE = [
    ("XlaEinsum", "equation_arrow", dict(equation="ij,jk")),
    ("XlaEinsum", "equation_operands", dict(equation="bij->b")),
    ("XlaEinsum", "equation_ellipses", dict(equation="...i...,bjk->b")),
    ("XlaEinsum", "equation_labels", dict(equation="b$j,bjk->b")),
    ("XlaEinsum", "equation_output", dict(equation="bij,bjk->z")),
    ("XlaEinsum", "equation_rank", dict(equation="ij,bjk->b")),
    ("XlaEinsum", "equation_sizes", dict(b=t("f32[1,4,5]"))),
    ("XlaEinsum", "equation_keeps_ellipsis", dict(equation="...ij,...jk->ik")),
    *((op, "precision_count", dict(precision_config=THREE)) for op in WITH_PRECISION),
    *((op, "algorithm_alone", dict(precision_config=BOTH)) for op in ("XlaDot", "XlaDotV2")),
    ("RaggedAllToAll", "index_vectors_rank", dict.fromkeys(VECTORS, t("s32[2,1]"))),
    ("XlaKeyValueSort", "keys_not_scalar", dict(keys=t("f32[]"), values=t("f32[]"))),
    (
        "XlaGather",
        "collapsed_sorted",
        dict(slice_sizes=[1, 1], dimension_numbers=((), (1, 0), (0,))),
    ),
    ("XlaSharding", "partition_spec_fits", dict(sharding=PartitionSpec(None, None, "x"))),
    ("XlaSharding", "subgroups_replicated", dict(sharding={**IOTA, "last_tile_dims": ["MANUAL"]})),
    ("XlaSharding", "iota_permutation", dict(sharding={**IOTA, "iota_transpose_perm": [1]})),
]


@pytest.mark.parametrize(("op", "constraint", "changes"), RARE)
def test_rare_rules(op, constraint, changes):
    with refused(constraint):
        xlaops.infer(op, **{**typical_call(op), **changes})


def ids_of(op):
    return {step.id for step in SPECS[op].constraints if isinstance(step, Check)}


@pytest.mark.parametrize("op", OPS)
def test_every_rule_fires(op):
    waiting = ids_of(op) - {constraint for name, constraint, _ in RARE if name == op}
    for seed in range(20_000):
        if not waiting:
            return
        call, random = draw(op, seed)
        try:
            xlaops.infer(op, **break_one(call, random))
        except xlaops.InvalidArgumentError as error:
            waiting.discard(error.constraint)
        except TypeError:
            assert any(map(callable, call.values()))
    pytest.fail(f"no test fires {sorted(waiting)}")


def test_every_op_is_drawn():
    assert sorted(name for name, op in SPECS.items() if op.public) == OPS == xlaops.raw_ops.__all__


def test_the_rules_that_are_not_in_a_public_spec_have_tests_of_their_own():
    shared = ids_of("CrossReplicaSum")
    rust = "".join((ROOT / f"rust/core/src/{name}.rs").read_text() for name in ("einsum", "ragged"))
    ids = set(re.findall(r'(?:refusal|invalid)\(\s*"(\w+)"', rust)) - {"arguments"}
    ids |= {id_ for name, op in SPECS.items() if not op.public for id_ in ids_of(name)} - shared
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(ids) > 15 and [id_ for id_ in ids if f'"{id_}"' not in tests] == []
