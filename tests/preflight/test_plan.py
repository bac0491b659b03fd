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
from xlaops._inspect.plan import attempts, planning, sizings
from xlaops._program import topologies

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
    found = sizings.every(topologies.parse(topology, slices, op=""), planning.axes_of(axes), op="")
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
    assert "no mesh builds, of 2 tried" in note and "a=1,b=2: KeyError: 1" in note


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

    def outcome(_, sizes):
        if sizes["a"] not in fields:
            return attempts.Rejection(sizes, "ValueError: [/no]", "model.py:9")
        return report([collective(None)], mesh=sizes, **fields[sizes["a"]])

    monkeypatch.setattr(attempts.Attempts, "outcome", outcome)


def test_meshes_that_fit_come_first_and_then_the_fastest(made_outcomes):
    ranked = tpu.plan(product, "v5e:8x8", ["a", "b"], jobs=1)
    assert [each.mesh["a"] for each in ranked] == [4, 8, 16, 32, 64]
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
    assert "a=4,b=16,c=1, of 7" in out and out.count("c=1") == 1
    assert run("a=64,b")[0] == 1 and run("a,,b")[0] == run("a=3,b")[0] == 2
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "7/7" in run("a,b")[2]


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
