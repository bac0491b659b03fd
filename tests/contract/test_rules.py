"""Every rule of every op refuses something."""

import re

import pytest

import xlaops
from every_op import CASES, OPS, draw, typical_call
from fuzzing.breakage import break_one
from helpers import ROOT, refused
from opgen.load.ops import load_specs
from opgen.model import Check

SPECS = {op.name: op for op in load_specs(ROOT / "specs").ops}
RARE = [(op, *each) for op in OPS for each in CASES[op].rare.items()]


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
