"""`tpu.plan` and `xlaops plan`."""

import json
import math
import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from helpers import refused
from preflight.made_reports import buffer, collective, lines_of, report
from xlaops import Finding, _cli, tpu
from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.plan import attempts, settings
from xlaops._program import topologies
from xlaops._program.errors import ScriptError

#: A test changes it, which a worker that imports this module cannot know.
WIDTH = 256


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """They come with time, and so with the machine's load."""
    monkeypatch.setattr("xlaops._diagnostics.progress.SECONDS_BETWEEN_LINES", 3600)


def product(mesh, rows=256):
    def array(shape, *spec):
        return jax.ShapeDtypeStruct(
            shape, "bfloat16", sharding=jax.NamedSharding(mesh, jax.P(*spec))
        )

    return jnp.matmul, (array((rows, WIDTH), "data", "model"), array((WIDTH, 256), "model"))


def meshes(topology, axes, slices=1):
    found = settings.meshes(
        topologies.parse(topology, slices, op=""), attempts.axes_of(axes), op=""
    )
    return [tuple(each.values()) for each in found]


def test_every_way_to_size_the_axes():
    three = meshes("v5p:8x8x8", ["a", "b", "c"])
    assert len(set(three)) == len(three) == 55 and {math.prod(each) for each in three} == {512}
    assert meshes("v5e:2x3", ("a", "b")) == [(6, 1), (3, 2), (2, 3), (1, 6)]
    assert meshes("v5e:2x2", {"a": None, "b": 2, "c": None}) == [(2, 2, 1), (1, 2, 2)]
    assert meshes("v5e:2x2", {"a": 4}) == [(4,)]
    assert meshes("v5e:1x2", ["a", "b"], slices=2) == [(4, 1), (2, 2)]


@pytest.mark.parametrize(
    ("axes", "options", "constraint", "phrase"),
    [
        ("fsdp", {}, "axes", "a list of different names"),
        ([], {}, "axes", "got []"),
        (["a", "a"], {}, "axes", "different"),
        ([["a"]], {}, "axes", "names"),
        ({"a": 0}, {}, "axes", "positive size"),
        (list("abcdefghijklmnop"), {}, "axes", "more than 5000 meshes"),
        ({"a": 3, "b": None}, {}, "device_count", "no sizes of a=3,b cover the 512 devices"),
        ({"a": 1, "b": None}, {"slices": 2}, "device_count", "spanning the slices"),
        (["a"], {"jobs": 0}, "jobs", "positive"),
        (["a"], {"options": ["rows"]}, "options", "must map names"),
        (["a"], {"options": {"rows": 4}}, "options", "a list of values"),
        (["a"], {"options": {"rows": range(10**12)}}, "options", "the limit is 5000"),
        (["a"], {"options": {"columns": [4]}}, "build", "columns"),
    ],
)
def test_bad_arguments(axes, options, constraint, phrase):
    with refused(constraint, phrase):
        tpu.plan(product, "v5p:8x8x8", axes, **options)


def test_a_function_that_is_no_build_is_not_blamed_on_a_mesh():
    with refused("build", "must take the mesh"):
        tpu.plan(lambda mesh: None, "v5e:2x2", ["a", "b"], jobs=1)


def test_if_no_mesh_builds_the_first_error_is_raised():
    with pytest.raises(KeyError) as caught:
        tpu.plan(lambda mesh: {}[mesh.shape["a"]], "v5e:1x2", ["a", "b"], jobs=1)
    note = caught.value.__notes__[-1]
    assert "no setting builds, of 2 tried" in note and "a=1,b=2: KeyError: 1" in note


@pytest.fixture
def made_outcomes(monkeypatch):
    """By the size of the first axis, of seven meshes."""
    hang = (Finding("hang", "error", "it hangs", "model.py:4"),)
    fields = {
        64: dict(seconds=1, buffers=[buffer("w", 20000, "argument")]),
        32: dict(seconds=2, fits=None),
        16: dict(seconds=3, findings=hang),
        8: dict(seconds=5),
        4: dict(seconds=4),
    }

    def outcome(_, setting):
        sizes = setting.mesh
        if sizes["a"] not in fields:
            return tpu.Rejection(sizes, "ValueError: [/no]", "model.py:9")
        return report([collective(None)], mesh=sizes, **fields[sizes["a"]])

    monkeypatch.setattr(attempts.BuildAttempts, "outcome", outcome)


def test_meshes_that_fit_come_first_and_then_the_fastest(made_outcomes):
    ranked = tpu.plan(product, "v5e:8x8", ["a", "b"], jobs=1)
    assert [each.mesh["a"] for each in ranked] == [4, 8, 32, 16, 64]
    assert list(map(str, ranked.rejected)) == [
        "a=16,b=4: it hangs [hang] (model.py:4)",
        "a=64,b=1: needs an estimated 19.5 GiB of 16.0 GiB, with 19.5 GiB in w",
        "a=2,b=32: ValueError: [/no] (model.py:9)",
        "a=1,b=64: ValueError: [/no] (model.py:9)",
    ]


def test_the_command_has_a_line_for_each_mesh(made_outcomes, capsys, monkeypatch):
    def run(axes):
        words = ["plan", f"{__file__}:product", "--topology", "v5e:8x8", "--jobs", "1", "--axes"]
        return _cli.main([*words, axes]), *capsys.readouterr()

    status, out, err = run("a,b")
    assert (status, err) == (0, "") and out.startswith("Best on v5e:8x8: a=4,b=16, of 7 tried")
    listed = [line.split()[0] for line in out.splitlines() if line.startswith("  a=")]
    assert [each.split(",")[0] for each in listed] == [f"a={n}" for n in (4, 8, 32, 16, 64, 2, 1)]
    out = run("a,b,c=1")[1]
    assert "a=4,b=16,c=1, of 7" in out and out.count("c=1") == 2
    assert out.endswith(":product --topology v5e:8x8 --mesh a=4,b=16,c=1\n")
    assert run("a=64,b")[0] == 1 and run("a,,b")[0] == run("a=3,b")[0] == 2
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "7/7" in run("a,b")[2]


def test_a_bug_of_ours_is_no_rejection(monkeypatch):
    def broken(summary, mesh, topology):
        return Timing(summary, mesh, topology) if mesh.shape["data"] == 4 else [][0]

    monkeypatch.setattr("xlaops._inspect.inspection.Timing", broken)
    with pytest.raises(IndexError, match="a bug in xlaops"):
        tpu.plan(product, "v5e:2x2", ["data", "model"], jobs=1)


GRID = {"batch": [1, 2, 3, 4, 6, 8], "remat": ["full", "some", "none"]}


def modelled(setting):
    """A trainer whose memory and utilization both grow with the batch and with less recomputing."""
    tp, batch, remat = setting.mesh["tp"], *setting.options.values()
    if tp > 8:
        return tpu.Rejection(setting.mesh, "ValueError: heads", "model.py:9", setting.options)
    mib = 4000 + batch * {"full": 1800, "some": 3500, "none": 9000}[remat]
    share = {"full": 0.75, "some": 0.85, "none": 1}[remat] * batch / (batch + 1) / (1 + tp / 4)
    return report([], [buffer("model.py:3", mib)], mesh=setting.mesh, utilization=share)


@pytest.fixture
def tried(monkeypatch):
    seen = []
    monkeypatch.setattr(
        attempts.BuildAttempts, "outcome", lambda _, s: seen.append(s) or modelled(s)
    )
    return seen


@pytest.mark.parametrize("order", [1, -1])
def test_skipping_saves_most_runs_and_keeps_the_best(tried, order):
    def planned(**options):
        grid = {name: values[::order] for name, values in GRID.items()}
        return tpu.plan(product, "v5e:8x8", ["fsdp", "tp"], options=grid, jobs=1, **options)

    ranked, count = planned(), len(tried)
    whole = planned(skip=False)
    assert len(tried) - count == 7 * 18 and count < 7 * 18 / 3
    assert ranked[:2] == whole[:2] and ranked[0].options == {"batch": 6, "remat": "full"}
    skipped = [rejection for rejection in ranked.rejected if rejection.skipped]
    assert len(skipped) + count == 7 * 18
    for rejection in skipped:
        truth = modelled(rejection)
        if "memory" in rejection.reason:
            assert truth.fits is False
        elif "faster" in rejection.reason:
            assert truth.utilization < ranked[0].utilization
        else:
            assert truth.source == rejection.source


def test_an_option_that_saves_memory_as_it_grows_is_not_skipped(monkeypatch):
    def outcome(_, setting):
        return report([], [buffer(None, 100000 // setting.options["chunks"])], utilization=0.5)

    monkeypatch.setattr(attempts.BuildAttempts, "outcome", outcome)
    ranked = tpu.plan(product, "v5e:2x2", ["a"], options={"chunks": [2, 4, 1, 8]}, jobs=1)
    assert ranked[0].options == {"chunks": 8} and ranked[0].fits


def command(*words):
    flags = [
        "--topology",
        "v5e:8x8",
        "--axes",
        "fsdp,tp",
        "--jobs",
        "1",
        "--try",
        "batch=1,2,3,4,6,8",
    ]
    return _cli.main(
        ["plan", f"{__file__}:product", *flags, "--try", "remat=full,some,none", *words]
    )


def test_the_command_tries_options_and_draws_them(tried, tmp_path, capsys):
    assert command("--html", str(tmp_path / "plan.html")) == 0
    out, page = capsys.readouterr().out, (tmp_path / "plan.html").read_text("utf-8")
    assert out.startswith("Best on v5e:8x8: fsdp=64,tp=1 batch=6 remat=full, of ")
    assert "product(mesh, batch=6, remat='full')" in out and "Skipped" in out
    assert "ValueError: heads (model.py:9)" in out and "ValueError: heads" in page
    assert page.count("<circle") == sum(setting.mesh["tp"] <= 8 for setting in tried)
    assert command("--try", "batch=1") == command("--try", "other=") == 2


def test_ctrl_c_prints_what_was_ranked(monkeypatch, capsys):
    seen = []

    def outcome(_, setting):
        if len(seen) == 2:
            raise KeyboardInterrupt
        return seen.append(setting) or modelled(setting)

    monkeypatch.setattr(attempts.BuildAttempts, "outcome", outcome)
    assert command() == 130
    assert "of 2 tried; interrupted with 124 to go" in capsys.readouterr().out


def test_a_script_gets_each_setting_in_its_command_line(monkeypatch, capsys):
    def inspect_script(words, topology, **_):
        if "--tp=2" in words:
            raise ScriptError(
                "train.py did not get to its step: no (ValueError)\n  at", "train.py:4"
            )
        return report(utilization=int(words[3]) / 10)

    def run(*words):
        flags = "plan --topology v5e:2x2 --axes fsdp,tp --try tp=1,2 --try batch=2,4 --jobs 1"
        return _cli.main(
            [*flags.split(), "--json", "--", "python", "train.py", *words]
        ), *capsys.readouterr()

    monkeypatch.setattr("xlaops._inspect.plan.launches.inspect_script", inspect_script)
    printed = json.loads(run("--tp={tp}", "{batch}", "{its own}", "{other}")[1])
    assert printed["command"] == "python train.py --tp=1 4 '{its own}' '{other}'"
    assert {(r["reason"], r["source"]) for r in printed["rejected"]} == {
        ("no (ValueError)", "train.py:4")
    }
    status, out, _ = run("--tp=2", "{tp}", "{batch}")
    assert status == 1 and "no setting builds, of 4 tried. That was fsdp=4,tp=1 batch=2" in out
    status, _, err = run("--tp={tp}", "4")
    assert status == 2 and "has no {batch}" in err


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def yielding(folder, in_worker=lambda: None):
    """A closure, with which the caller stays on its second mesh until a worker has a third."""
    caller, taken = os.getpid(), Path(folder, "taken")

    def build(mesh):
        if os.getpid() == caller and mesh.shape["model"] == 2:
            wait_for(taken.exists)
        if os.getpid() != caller and mesh.shape["model"] > 1:
            taken.write_text(str(os.getpid()))
            in_worker()
        print("noise that must not reach the answers")
        return product(mesh)

    return build


def test_a_worker_gives_what_the_caller_would(tmp_path, capsys):
    with jax.numpy_rank_promotion("raise"):

        def has_the_callers_settings():
            assert jax.config.jax_numpy_rank_promotion == "raise"

        build = yielding(tmp_path, has_the_callers_settings)
        ranked = tpu.plan(build, "v5e:2x2", ["data", "model"], jobs=2)
    assert not ranked.rejected and not capsys.readouterr().err
    assert [each.mesh["model"] for each in ranked] == [1, 2, 4]
    assert [[c.axes for c in each.collectives] for each in ranked] == [[], *[[("model",)]] * 2]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "taken").read_text()), 0)


def test_the_mesh_of_a_worker_that_dies_is_done_again(tmp_path):
    ranked = tpu.plan(yielding(tmp_path, lambda: os._exit(3)), "v5e:2x2", ["data", "model"], jobs=2)
    assert len(ranked) == 3


def test_a_worker_that_builds_another_program_gets_no_mesh(monkeypatch):
    notes, caller = [], os.getpid()

    def build(mesh):
        if os.getpid() == caller and mesh.shape["model"] == 2:
            wait_for(lambda: notes)
        return product(mesh)

    monkeypatch.setitem(globals(), "WIDTH", 512)
    monkeypatch.setattr(
        "xlaops._diagnostics.progress.Progress.note", lambda _, text: notes.append(text)
    )
    ranked = tpu.plan(build, "v5e:2x2", ["data", "model"], jobs=2)
    assert {each.flops for each in ranked} == {2 * 256 * 512 * 256 // 4}
    assert "another program" in notes[0]


def test_what_cannot_be_pickled_is_planned_in_the_caller(capsys):
    rows = (6 for _ in range(9))
    ranked = tpu.plan(lambda mesh: product(mesh, next(rows)), "v5e:2x2", ["data", "model"], jobs=2)
    (rejected,) = ranked.rejected
    assert len(ranked) == 2 and "cannot be pickled" in capsys.readouterr().err
    assert rejected.mesh == {"data": 4, "model": 1} and "\n" not in rejected.reason
    assert "divi" in rejected.reason


def test_a_worker_of_the_command_runs_the_file_itself(tmp_path, capsys):
    code = f"""
import os, sys, threading
from preflight.test_plan import Path, product, wait_for
LOCK, TAKEN = threading.Lock(), Path({str(tmp_path / "taken")!r})
def build(mesh, rows=int(sys.argv[1])):
    with LOCK:
        if os.getpid() != {os.getpid()} and mesh.shape["model"] > 1:
            TAKEN.touch()
        elif mesh.shape["model"] == 2:
            wait_for(TAKEN.exists)
    return product(mesh, rows)
"""
    lines_of(tmp_path, code, "locked.py")
    words = ["--topology", "v5e:2x2", "--axes", "data,model", "--jobs", "2", "--json", "--", "512"]
    assert _cli.main(["plan", f"{tmp_path}/locked.py:build", *words]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [each["flops"] for each in printed["ranked"]] == [2 * 512 * 256 * 256 // 4] * 3
