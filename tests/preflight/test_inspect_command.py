"""`xlaops inspect`: its screen, its files and its exit status."""

import json
import os
import re
import sys

import pytest

from preflight.made_reports import MIB, buffer, collective, lines_of, location, report
from xlaops import Finding, _cli
from xlaops._cli import inspect
from xlaops._inspect.report import saved

WHERE = ("--topology", "v5e:2x4", "--mesh", "fsdp=4,tp=2")
MODEL = """\
import jax

def build(mesh, gathers=False):
    rows = jax.NamedSharding(mesh, jax.P("fsdp"))
    def step(x):
        x = jax.numpy.tanh(x) + x.sum(0)
        gather = lambda part: jax.lax.all_gather(part, "fsdp", tiled=True)
        return jax.shard_map(gather, in_specs=rows.spec, out_specs=rows.spec)(x) if gathers else x
    return step, (jax.ShapeDtypeStruct((512, 256), "float32", sharding=rows),)

def gathering(mesh):
    return build(mesh, gathers=True)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of its own, on a ready `made` report if one is given."""
    monkeypatch.chdir(tmp_path)

    def run_(*words, made=None, function="model.py:build"):
        if made:
            monkeypatch.setattr(inspect, "_inspected", lambda *_: made)
        return _cli.main(["inspect", function, *WHERE, *words]), *capsys.readouterr()

    return run_


def test_the_gate_from_end_to_end(run, tmp_path):
    lines_of(tmp_path, MODEL)
    status, out, _ = run("--save", "was.json", "--html", "page.html")
    assert status == 0 and out.startswith("Fits on v5e:2x4, fsdp=4,tp=2")
    assert re.search(r"model.py:6 +all-reduce +fsdp +1 +1.0 KiB", out)
    assert "x.sum(0)" in (tmp_path / "page.html").read_text(encoding="utf-8")

    lines_of(tmp_path, "\n\n\n" + MODEL, "moved.py")
    status, out, _ = run("--against", "was.json", function="moved.py:build")
    assert (
        status == 0
        and "No worse than was.json: time unchanged, traffic unchanged, memory unchanged" in out
    )

    status, out, _ = run("--against", "was.json", "--json", function="moved.py:gathering")
    printed = json.loads(out)
    first = printed["findings"][0]
    assert (status, first["rule"]) == (1, "new_collective") and "all-gather" in first["message"]
    assert first["source"].endswith("moved.py:10")
    assert "hlo" not in printed and "groups" not in printed["collectives"][0]


def test_a_large_report_takes_one_screen_and_loses_no_traffic(run):
    many = [collective(f"model.py:{k}", axes=(f"a{k % 9}",), mib=4) for k in range(1, 201)]
    _, out, _ = run(made=report(many, [buffer(f"model.py:{k}", k) for k in range(1, 99)]))
    assert len(out.splitlines()) <= 36
    assert re.search(r"196 more +196 +784.0 MiB", out) and "model.py:98" in out


def test_the_users_text_stays_text_on_a_terminal(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")
    name = "w['[/red] :smile: \x1b[2J']"
    findings = (Finding("rule", "warning", name, location("\x1b[2J.py:1")),)
    made = report([collective(None, axes=("[bold]",))], [buffer(name, 1)], findings=findings)
    _, out, _ = run(made=made)
    assert r"w['[/red] :smile: \x1b[2J']" in out and "[bold]" in out and "\x1b[2J" not in out


def test_a_narrow_terminal_loses_no_column(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "20")
    _, out, _ = run(made=report([collective("model.py:3")]))
    assert re.search(r"model.py:3 +all-gather +fsdp +1 +64.0 MiB +640 us", out)


def test_the_files_are_written_though_the_reader_has_gone(run, tmp_path, monkeypatch):
    # This is how rich answers a broken pipe.
    monkeypatch.setattr("xlaops._cli.inspect_screen.show", lambda *_: sys.exit(1))
    with pytest.raises(SystemExit):
        run("--save", "was.json", "--html", "page.html", made=report())
    assert {each.name for each in tmp_path.iterdir()} == {"was.json", "page.html"}


def test_the_first_line_has_the_utilization_and_no_axis_of_size_1(run):
    made = report([collective(None, count=None)], mesh={"data": 1, "fsdp": 8}, utilization=0.412)
    _, out, _ = run(made=made)
    assert out.startswith("Fits on v5e:2x4, fsdp=8, at an estimated 41% utilization\n")
    assert re.search(r"1\+ +64.0 MiB", out)


@pytest.mark.parametrize(
    ("fields", "flags", "status"),
    [
        ({"fits": None}, [], 0),
        ({"fits": False}, [], 1),
        ({"findings": (Finding("rule", "warning", "waste", None),)}, [], 0),
        ({"findings": (Finding("rule", "warning", "waste", None),)}, ["--strict"], 1),
        ({"findings": (Finding("rule", "error", "hang", None),)}, [], 1),
    ],
)
def test_exit_status(run, fields, flags, status):
    assert run(*flags, made=report(**fields))[0] == status


def test_tolerance_and_annotations(run):
    run("--save", "was.json", made=report([collective("model.py:3", mib=100)]))
    more = report([collective("model.py:3", mib=120)])
    assert run("--against", "was.json", "--tolerance", "25%", made=more)[0] == 0
    status, out, _ = run("--against", "was.json", "--format", "github", made=more)
    assert status == 1 and "::error file=model.py,line=3,title=more_traffic::" in out


def test_a_failed_gate_does_not_replace_its_own_baseline(run, tmp_path):
    both = "--save", "was.json", "--against", "./was.json"

    def saved_total():
        return json.loads((tmp_path / "was.json").read_bytes())["memory"]["total"] // MIB

    run("--save", "was.json", made=report([], [buffer(None, 100)]))
    assert (run(*both, made=report([], [buffer(None, 200)]))[0], saved_total()) == (1, 100)
    assert (run(*both, made=report([], [buffer(None, 50)]))[0], saved_total()) == (0, 50)


def test_a_failed_save_keeps_the_old_file(run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "was.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    status, _, err = run("--save", "was.json", made=report())
    assert status == 2 and "No space left" in err
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"was.json": "old"}


def test_a_save_keeps_a_link_and_a_mode(run, tmp_path):
    (real := tmp_path / "real.json").touch(0o640)
    (tmp_path / "link.json").symlink_to(real)
    run("--save", "link.json", made=report())
    assert json.loads(real.read_bytes())["version"] == 2 and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--against", "none.json"], "cannot open 'none.json': No such file"),
        (["--against", "."], "Is a directory"),
        (["--against", "broken.json"], "cannot read 'broken.json' as a saved report: it is not"),
        (["--against", "other.json"], "saved for 'v5e:2x4, tp=2,fsdp=4', and this run is for"),
        (["--save", "no/was.json"], "its folder does not exist"),
        (["--html", "."], "no plain file"),
        (["--save", "model.py"], "names Python source"),
        (["--save", "a", "--html", "./a"], "would write over the saved report"),
        (["--tolerance", "1"], "needs --against"),
    ],
)
def test_a_wrong_file_is_refused_before_the_program_is_loaded(run, tmp_path, words, cause):
    (tmp_path / "broken.json").write_text("{")
    other = report(mesh={"tp": 2, "fsdp": 4})
    (tmp_path / "other.json").write_text(saved.dumps(saved.of(other, "")))
    status, out, err = run(*words)
    assert (status, out) == (2, "") and cause in err
