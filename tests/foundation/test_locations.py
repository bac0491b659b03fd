"""The one policy for the user's line, and the comment that accepts a finding there."""

import pickle

from xlaops._diagnostics.findings import Finding, Findings
from xlaops._diagnostics.locations import Location, Locator

LAUNCH = Location("train.py", 5)


def installed(package, line):
    return Location(f"/env/site-packages/{package}/code.py", line)


def located(stacks):
    return list(map(Locator(lambda: stacks).locate, stacks))


def test_a_library_of_layers_is_named_inside_the_users_line():
    (found,) = located([(installed("layers", 2), LAUNCH)])
    assert (found, found.inside) == ("train.py:5", installed("layers", 2))


def test_an_installed_model_gets_its_own_lines_and_its_wrapper_gets_none():
    for launch in (), (LAUNCH,):
        outer = installed("wrapper", 1), *launch
        stacks = [(installed("wrapper", 9), installed("model", k), *outer) for k in range(40)]
        assert located([*stacks, outer])[:40] == [installed("model", k) for k in range(40)]


def test_an_optimizer_that_is_a_small_part_of_the_program_stays_a_library():
    own = [(Location("train.py", k),) for k in range(100, 200)]
    assert set(located([(installed("optimizer", k), LAUNCH) for k in range(40)] + own)[:40]) == {
        LAUNCH
    }


def test_a_finding_in_an_installed_model_is_accepted_on_the_line_that_calls_it(tmp_path):
    (script := tmp_path / "train.py").write_bytes(
        b"\xef\xbb\xbfrun()  # xlaops: accept[a, b]\r\nmain()  # xlaops: accept[c]\r\n"
    )
    callers = Location(str(script), 1), Location(str(script), 2)
    source = Location(installed("model", 3).path, 3, callers)
    found = Findings(Finding(rule, "error", "wrong", source) for rule in "abc")
    assert [each.rule for each in found] == ["c"]
    assert [each.rule for each in found.accepted] == ["a", "b"]


def test_a_finding_survives_a_child_process():
    source = Location("train.py", 5, inside=installed("layers", 2))
    finding = pickle.loads(pickle.dumps(Finding("rule", "error", "it is wrong", source, "mend it")))
    assert (finding.source.line, finding.source.inside, finding.fix) == (
        5,
        source.inside,
        "mend it",
    )
    assert finding.message.endswith("which this line calls: it is wrong. Fix: mend it")
