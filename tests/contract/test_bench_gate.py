"""The rule by which `make bench-compare` fails."""

import json
import math
import re

import pytest
from benches import compare
from benches.racing import RATIO_UNIT


def gate(base, new):
    """Each maps a benchmark to what it gives in one attempt after another."""
    attempts = {"base": base, "new": new}

    def measure(commit, patterns):
        chosen = (name for name in attempts[commit] if re.search("|".join(patterns), name))
        return {name: attempts[commit][name].pop(0) for name in chosen}

    return compare.regressions(measure, "base", "new", [""])


def test_only_a_rise_that_repeats_fails():
    base = {
        name: [1] * compare.ATTEMPTS
        for name in ("steady", "a blip", "slower(1)", "faster", "broken")
    }
    new = {"steady": [1.1], "a blip": [3, 3, 1], "slower(1)": [2] * 9, "faster": [0.1]}
    assert gate(base, new | {"broken": [math.inf] * 9}) == ["slower(1)", "broken"]


def test_what_the_base_lacks_passes():
    assert gate({"fails there": [math.inf]}, {"fails there": [5], "new": [5]}) == []


def test_a_commit_with_no_results_fails():
    with pytest.raises(SystemExit, match="no ratio was measured at new"):
        gate({"a": [1]}, {})
    with pytest.raises(SystemExit, match="no ratio was measured at base"):
        gate({}, {"a": [1]})


def test_times_and_skipped_ratios_are_not_read(tmp_path):
    benchmarks = {
        "a.time_peer": {"unit": "seconds", "params": []},
        "a.track_one": {"unit": RATIO_UNIT, "params": []},
        "a.track_many": {"unit": RATIO_UNIT, "params": [["'x'"], ["1", "2", "3"]]},
    }
    rows = {"a.time_peer": [[9]], "a.track_one": [], "a.track_many": [[0.5, math.nan, None]]}
    run = {"result_columns": ["result", "params"], "results": rows}
    (tmp_path / "machine").mkdir()
    (tmp_path / "benchmarks.json").write_text(json.dumps(benchmarks))
    (tmp_path / "machine/0123abcd-env.json").write_text(json.dumps(run))
    assert dict(compare.read(tmp_path)) == {
        "a.track_one": math.inf,
        "a.track_many('x', 1)": 0.5,
        "a.track_many('x', 3)": math.inf,
    }
