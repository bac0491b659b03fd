"""Saved reports, and what counts as worse than one."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.made_reports import CODE, MIB, buffer, collective, lines_of, report
from xlaops import tpu
from xlaops._inspect.report import gate, saved
from xlaops._inspect.report.report import Cost

#: Written by the first release that could. It must never be written again.
FORMAT_1 = Path(__file__).with_name("saved_format_1.json")
#: A program, and what the last release with format 1 saved for it.
STORED = Path(__file__).with_name("stored")


@pytest.fixture
def at(tmp_path):
    return lines_of(tmp_path)


def text_of(made):
    return saved.dumps(saved.of(made, "0.10.2"))


def worse(before, after, tolerance=0.05, **saved_fields):
    """The time of a made report follows its collectives, so only `timed` ones keep theirs."""
    if not after.hlo:
        after = replace(after, seconds=before.seconds)
    kept = replace(saved.loads(text_of(before).encode()), **saved_fields)
    return gate.regressions(after, kept, tolerance)


def timed(seconds, product_flops=10**9):
    costs = tuple(Cost(line, "forward", 0, 0, time, 0.0) for line, time in seconds.items())
    return report(
        hlo="timed", costs=costs, seconds=sum(seconds.values()), product_flops=product_flops
    )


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


def test_a_new_collective_fails_only_by_what_it_costs(at):
    def adding(mib):
        extra = collective(at[2], "all-reduce", ("tp",), mib=mib, phase="backward")
        return replace(usual(at), collectives=(extra, *usual(at).collectives))

    assert not worse(usual(at), adding(1))
    (found,) = worse(usual(at), adding(100))
    assert (found.rule, found.source) == ("new_collective", at[2])
    assert "all-reduce of bf16[100,524288] over tp, in the backward pass" in found.message


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_equal_collectives_the_new_line_is_named(at, order):
    after = report([collective(at[0]), collective(at[2])][::order])
    assert rules_and_lines(report([collective(at[0])]), after) == [("new_collective", at[2])]


@pytest.mark.parametrize(
    ("kind", "mib", "change"),
    [
        ("reduce-scatter", 16, "-50.0%"),
        ("all-gather", 64, "-50.0%"),
        ("reduce-scatter", 64, "+100.0%"),
    ],
)
def test_collectives_are_weighed_by_what_they_send(at, kind, mib, change):
    before, after = (
        report([collective(at[0], "all-reduce")]),
        report([collective(at[0], kind, mib=mib)]),
    )
    assert f"traffic {change}" in gate.changes(after, saved.of(before, ""))
    assert bool(worse(before, after)) == change.startswith("+")


def test_more_layers_inside_a_loop_of_unknown_length(at):
    before, after = (report([collective(at[0], count=None, count_per_step=n)]) for n in (24, 48))
    assert rules_and_lines(before, after) == [("more_traffic", at[0])]


def test_more_time_names_the_line_that_grew(at):
    before = timed({at[0]: 0.9, at[1]: 0.1})
    assert not worse(before, timed({at[0]: 0.9, at[1]: 0.14}))
    assert rules_and_lines(before, timed({at[0]: 0.9, at[1]: 0.16})) == [("more_time", at[1])]


def test_another_estimator_changes_no_verdict_but_more_flops_do(at):
    before, slower = timed({at[0]: 1.0}), timed({at[0]: 2.0})
    assert not worse(before, slower, estimator="another")
    assert "time is not compared" in gate.changes(
        slower, replace(saved.of(before, ""), estimator="")
    )
    (found,) = worse(before, timed({at[0]: 1.0}, 6 * 10**9), estimator="another")
    assert (found.rule, found.source) == ("more_time", at[0])


def test_another_estimator_may_keep_more_of_the_same_arrays(at):
    def holding(*buffers):
        return report([collective(at[0])], [buffer(at[1], 100), *buffers])

    def is_worse(*buffers):
        return bool(worse(holding(), holding(*buffers), estimator="another"))

    assert not is_worse(buffer(at[1], 100), buffer(at[0], 64, "prefetched"))
    assert is_worse(buffer(at[2], 100)) and is_worse(buffer(at[1], 100, "result"))


def test_unrolling_a_loop_is_no_change(at):
    rolled, unrolled = report([collective(at[0], count=4)]), report([collective(at[0])] * 4)
    assert not worse(rolled, unrolled, 0) and not worse(unrolled, rolled, 0)


def test_traffic_may_grow_by_the_tolerance(at):
    def sending(mib):
        return report([collective(at[0], mib=50), collective(at[1], mib=mib)])

    assert not worse(sending(50), sending(55)) and not worse(sending(50), sending(1), 0)
    (found,) = worse(sending(50), sending(56))
    assert (found.rule, found.source) == ("more_traffic", at[1])
    assert "from 75.0 MiB to 79.5 MiB (+6.0%, with 5% allowed)" in found.message


def test_traffic_within_slices_does_not_hide_that_between_them(at):
    def sending(count):
        far = collective(at[1], axes=("tp",), count=count, seconds_between_slices=1e-4)
        return report([collective(at[0], mib=9999), far])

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
        ('"version": 2', '"version": 3', "format 3, and this xlaops reads 1 to 2; upgrade"),
        ('"version": 2', '"version": true', "version must be a whole number"),
        ('"format"', '"form"', "--save did not write it"),
        ('"estimator"', '"model"', "estimator is missing"),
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
    newest = text_of(report([collective(None)], [buffer(None, 1)]))
    document = parent = json.loads(data.draw(st.sampled_from([FORMAT_1.read_text(), newest])))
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
    gate.regressions(after, before, 0)
    assert gate.changes(after, before)


def test_format_1_still_opens():
    found = saved.loads(FORMAT_1.read_bytes())
    assert (found.topology, found.mesh) == ("v5e:8x8", "fsdp=16,tp=4")
    gathers = [row for row in found.collectives if row.kind == "all-gather"]
    assert {(row.axes, row.bytes, row.count) for row in gathers} == {(("fsdp",), 128 * MIB, 48)}


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        ("", "", set()),
        ("tokens=131072", "tokens=262144", {"more_traffic", "more_memory"}),
        ("jax.checkpoint(layer)", "layer", {"more_memory"}),
        (
            "point(layer)",
            "point(layer, policy=jax.checkpoint_policies.dots_saveable)",
            {"more_memory"},
        ),
        ("jax.jit(step)", "jax.jit(step, donate_argnums=0)", set()),
    ],
)
def test_a_file_of_format_1_still_judges_its_program(inspect, tmp_path, old, new, rules):
    code = (STORED / "train.py").read_text().replace(old, new)
    (path := tmp_path / "train.py").write_text(code)
    fn, args = runpy.run_path(str(path))["build"](tpu.mesh("v5e:8x8", {"fsdp": 16, "tp": 4}))
    before = saved.loads((STORED / "train.json").read_bytes())
    found = gate.regressions(inspect(fn, *args), before, 0.05)
    assert {finding.rule for finding in found} == rules
