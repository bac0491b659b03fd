"""A short, seeded stretch of what `make fuzz` runs."""

import random

import pytest

from every_op import OPS
from fuzzing import calls, parsers
from helpers import ROOT


@pytest.mark.parametrize("op", OPS)
def test_a_broken_call_is_refused_or_inferred(op, x64):
    assert "refused" in {calls.check_broken_call(op, seed) for seed in range(300)}


@pytest.mark.parametrize("op", OPS)
def test_an_accepted_call_runs_and_gives_the_inferred_types(op, x64):
    # Four seeds give a valid call and a changed one, each eagerly and under jit.
    assert "ran" in {calls.check_run(op, seed) for seed in range(4)}


def mutations(samples, count):
    source = random.Random(0)
    for _ in range(count):
        data, other = source.choices(samples, k=2)
        at, there = source.randrange(len(data)), source.randrange(len(other))
        patch = source.choice([source.randbytes(1), other[there : there + source.randrange(20)]])
        yield data[:at] + patch + data[at + source.randrange(4) :]


def test_a_damaged_spec_loads_or_gets_its_line():
    specs = [path.read_bytes() for path in sorted((ROOT / "specs/ops").glob("*.yaml"))]
    assert set(map(parsers.check_spec, mutations(specs, 1000))) == {True, False}


def test_damaged_arguments_are_read_or_refused():
    assert set(map(parsers.check_shapes, mutations(parsers.SHAPES, 3000))) == {True, False}
