"""Saved reports, and what counts as worse than one."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.made_reports import CODE, MIB, buffer, collective, lines_of, report
from xlaops._inspect.report import gate, saved

#: Written by the first release that could. It must never be written again.
FORMAT_1 = Path(__file__).with_name("saved_format_1.json")


@pytest.fixture
def at(tmp_path):
    return lines_of(tmp_path)


def text_of(made):
    return saved.dumps(saved.of(made, "0.10.2"))


def worse(before, after, tolerance=0.05):
    return gate.regressions(after, saved.loads(text_of(before).encode()), tolerance)


def rules_and_lines(before, after):
    return [(each.rule, each.source) for each in worse(before, after)]


def usual(at):
    summed = collective(at[1], "all-reduce", ("tp",), count=12)
    return report(
        [collective(at[0]), summed], [buffer(at[1], 100), buffer("w['a']", 9, "argument")]
    )


def test_code_that_only_moved_saves_the_same_file(tmp_path, at):
    moved = lines_of(tmp_path / "elsewhere", "\n\n" + CODE.replace("\n", "\n\n   ").rstrip())
    after = usual(moved)
    after = replace(after, collectives=after.collectives[::-1], buffers=after.buffers[::-1])
    assert text_of(after) == text_of(usual(at))
    assert not worse(usual(at), after, tolerance=0)


def test_code_that_was_renamed_and_reworded_is_no_worse(tmp_path, at):
    assert not worse(usual(at), usual(lines_of(tmp_path, CODE.replace("w", "v"), "new.py")), 0)


def test_the_file_has_a_line_for_each_row_and_no_absolute_path(tmp_path):
    at = lines_of(tmp_path, 'w = gather(load("/data/w.npy"))\ny = x / load(r"C:\\data\\w")\n')
    text = text_of(usual(at))
    assert str(tmp_path) not in text and "data" not in text and "y = x / load" in text
    assert sum('"shape"' in line for line in text.splitlines()) == 4


def test_tiny_buffers_are_left_out_of_the_file(at):
    made = report([], [buffer(at[0], 2000), buffer(at[1], 1), *[buffer(at[2], 1)] * 3])
    assert [row.copies for row in saved.of(made, "").buffers] == [3, 1]


@pytest.mark.parametrize(
    ("code", "kept"),
    [
        ("y = f(x)  # as in /home/me/notes.txt", "y = f(x) # as in ..."),
        ("y = f('--from=/home/me/w', '/.cache/my w')", "y = f('--from=...', '...')"),
        ("y = a/b/c + f(x)/n/2 + x[0] / n / 2", "y = a/b/c + f(x)/n/2 + x[0] / n / 2"),
    ],
)
def test_a_path_is_left_out_of_a_line_but_a_division_is_not(tmp_path, code, kept):
    (row,) = saved.collective_rows(report([collective(*lines_of(tmp_path, code))]))
    assert row.code == kept


def test_a_new_collective_fails_however_small(at):
    before = usual(at)
    extra = collective(at[2], "all-reduce", ("tp",), mib=0, phase="backward")
    (found,) = worse(before, replace(before, collectives=(extra, *before.collectives)))
    assert (found.rule, found.source) == ("new_collective", at[2])
    assert "all-reduce of bf16[0,524288] over tp, in the backward pass" in found.message


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_equal_collectives_the_new_line_is_named(at, order):
    after = report([collective(at[0]), collective(at[2])][::order])
    assert rules_and_lines(report([collective(at[0])]), after) == [("new_collective", at[2])]


@pytest.mark.parametrize("change", [{"axes": ("tp",)}, {"kind": "all-to-all"}])
def test_another_kind_or_axis_is_new(at, change):
    after = report([collective(at[0], **change)])
    assert rules_and_lines(report([collective(at[0])]), after) == [("new_collective", at[0])]


def test_a_second_run_of_one_line_is_new(at):
    large, small = collective(at[0]), collective(at[1], mib=1)
    after = report([large, small, small])
    assert rules_and_lines(report([large, small]), after) == [("new_collective", at[1])]


def test_unrolling_a_loop_is_no_change(at):
    rolled, unrolled = report([collective(at[0], count=4)]), report([collective(at[0])] * 4)
    assert not worse(rolled, unrolled, 0) and not worse(unrolled, rolled, 0)


def test_traffic_may_grow_by_the_tolerance(at):
    def sending(mib):
        return report([collective(at[0], mib=50), collective(at[1], mib=mib)])

    assert not worse(sending(50), sending(55)) and not worse(sending(50), sending(1), 0)
    (found,) = worse(sending(50), sending(56))
    assert (found.rule, found.source) == ("more_traffic", at[1])
    assert "from 100.0 MiB to 106.0 MiB (+6.0%, with 5% allowed)" in found.message


def test_one_axis_does_not_hide_another(at):
    def sending(count):
        return report([collective(at[0], mib=9999), collective(at[1], axes=("tp",), count=count)])

    assert rules_and_lines(sending(1), sending(2)) == [("more_traffic", at[1])]
    assert rules_and_lines(sending(1), sending(None)) == [("more_traffic", at[1])]


def test_more_memory_names_the_buffer_that_grew(at):
    def holding(made, given):
        return report([], [buffer(at[0], 800), buffer(at[1], made), buffer("w", given, "argument")])

    assert not worse(holding(100, 100), holding(150, 100))
    assert rules_and_lines(holding(100, 100), holding(151, 100)) == [("more_memory", at[1])]
    (found,) = worse(holding(100, 101), holding(100, 300))
    assert "of w adds most, 199.0 MiB" in found.message


def test_memory_within_the_tolerance_fails_if_it_no_longer_fits(at):
    before, after = (report([], [buffer(at[0], n)], limit=100 * MIB) for n in (100, 101))
    assert rules_and_lines(before, after) == [("more_memory", at[0])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_alike_however_an_editor_saved_it(at, encoding, newline):
    made = replace(usual(at), mesh={"tp": 2, "fsdp": 4})
    text = json.dumps(json.loads(text_of(made)), indent="\t", sort_keys=True)
    found = saved.loads(text.replace("\n", newline).encode(encoding))
    assert found == saved.of(made, "0.10.2") and found.mesh == "tp=2,fsdp=4"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "format 2, and this xlaops reads 1; upgrade"),
        ('"version": 1', '"version": true', "version must be a whole number"),
        ('"format"', '"form"', "--save did not write it"),
        ('"total"', '"sum"', "memory.total is missing"),
        ('"copies": 1', '"copies": -1', r"collectives\[0\].copies must be a whole number"),
        ('"copies": 1', '"copies": NaN', "got nan"),
        ('["tp"]', '"tp"', r"collectives\[1\].axes must be a list"),
        ('  "fits"', '<<<<<<< HEAD\n  "fits"', "merge conflict"),
        ("\n}", "", "not JSON.* line"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(at, old, new, cause):
    with pytest.raises(saved.UnreadableError, match=cause):
        saved.loads(text_of(usual(at)).replace(old, new).encode())


@pytest.mark.parametrize("data", [b"", b"[]", b"\xff\x00\x80", b"[" * 10**6, b"9" * 10**5], ids=len)
def test_what_is_no_report_is_refused(data):
    with pytest.raises(saved.UnreadableError):
        saved.loads(data)


@given(st.data())
def test_any_value_in_any_place_is_refused_or_compared(data):
    document = parent = json.loads(FORMAT_1.read_bytes())
    while True:
        key = data.draw(
            st.sampled_from(list(parent if type(parent) is dict else range(len(parent))))
        )
        if not isinstance(parent[key], dict | list) or data.draw(st.booleans()):
            break
        parent = parent[key]
    parent[key] = data.draw(st.sampled_from([None, 0, -1, 10**39, 10**400, 0.5, "", [], [[]], {}]))
    try:
        before = saved.loads(json.dumps(document).encode())
    except saved.UnreadableError:
        return
    after = report([collective(None, axes=("new",))], [buffer(None, 10**6)])
    assert gate.regressions(after, before, 0) and gate.changes(after, before)


def test_format_1_still_opens():
    found = saved.loads(FORMAT_1.read_bytes())
    assert (found.topology, found.mesh) == ("v5e:8x8", "fsdp=16,tp=4")
    gathers = [row for row in found.collectives if row.kind == "all-gather"]
    assert {(row.axes, row.bytes, row.count) for row in gathers} == {(("fsdp",), 128 * MIB, 48)}
