"""The commands on real launch commands. Each test starts a Python that imports JAX."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from xlaops import _cli

from .test_recording import FIRST, START

EXAMPLE = str(Path(__file__).parents[2] / "examples/train.py")


@pytest.fixture
def xlaops(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(words, script=""):
        Path("train.py").write_text(START + textwrap.dedent(script).lstrip())
        status = _cli.main(words.split() if isinstance(words, str) else words)
        return status, *capsys.readouterr()

    return run


def test_the_example_has_the_figures_of_its_build_and_runs_for_real(xlaops):
    where = "inspect", "--topology", "v5e:8x8", "--json"
    files = "--save", "saved.json", "--html", "page.html"
    status, printed, _ = xlaops([*where, *files, "--", "python", EXAMPLE])
    built = xlaops(
        [*where, "--mesh", "fsdp=16,tp=4", f"{EXAMPLE}:build", "--against", "saved.json"]
    )
    script, build = json.loads(printed), json.loads(built[1])
    assert (status, built[0], script["step"]["name"]) == (0, 0, "step")
    for key in ("memory", "flops", "mesh"):
        assert script[key] == build[key]
    assert "train.py" in Path("page.html").read_text()
    small = ["--tp", "2", "--layers", "2", "--width", "32", "--tokens", "64", "--steps", "2"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    ran = subprocess.check_output([sys.executable, EXAMPLE, *small], env=environment, text=True)
    assert "step 1: " in ran


def test_nothing_runs_after_the_step_and_no_child_is_left(xlaops):
    Path("launch.sh").write_text("python -m train\ntouch after_launcher\n")
    script = """
        import atexit, signal, subprocess, threading
        save = lambda name: open(name, "w").close()
        atexit.register(save, "at_exit")
        signal.signal(signal.SIGTERM, lambda *_: save("on_signal"))
        print("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        trainer = threading.Thread(target=lambda: (step(w, x), save("after")))
        try:
            trainer.start()
            trainer.join()
        finally:
            save("at_last")
    """
    status, printed, shown = xlaops("check --topology v5e:2x2 -- sh launch.sh", script)
    assert status == 0 and printed.startswith("the step is train_step")
    assert set(os.listdir()) - {"__pycache__"} == {"launch.sh", "train.py"}
    child = int(shown.partition("child ")[2].split()[0])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_failure_has_its_line_and_what_was_found_before(xlaops):
    script = """
        @jax.jit
        @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P("data"), check_vma=False)
        def warm_up(x): return lax.cond(x.sum() > 0, lambda: lax.psum(x, "data"), lambda: x)
        try:
            np.save("weights.npy", warm_up(x))
        except Exception:
            __import__("sys").exit(1)
    """
    status, printed, shown = xlaops("inspect --topology v5e:2x2 -- python train.py", script)
    assert status == 1 and "divergent_collective" in printed and f"train.py:{FIRST + 4}" in shown
    assert not os.path.exists("weights.npy")


def test_check_plays_another_process(xlaops):
    script = """
        seed = multihost_utils.broadcast_one_to_all(7 + jax.process_index())
        assert seed == 7 and jax.local_devices()[0].process_index == jax.process_index()
        if jax.process_index() == 0:
            print(w.sum())
        step(w, x)
    """
    status, printed, _ = xlaops("check --topology v5e:4x4 -- python train.py", script)
    assert status == 1 and f"train.py:{FIRST + 3}: error: process 0 launches" in printed


def test_orbax_may_be_the_first_to_import_jax(xlaops):
    pytest.importorskip("orbax.checkpoint")
    Path("main.py").write_text(
        "import orbax.checkpoint as ocp, os\nfrom train import *\n"
        "ocp.CheckpointManager(os.path.abspath('saved')).save(0, args=ocp.args.StandardSave([w]))\n"
        "step.lower(w, x).compile()"
    )
    status, printed, _ = xlaops("check --topology v5e:2x2 -- main.py")
    assert status == 0 and "main.py:3: note: not seen: the saving" in printed
    assert "compiled and never called" in printed and not os.listdir("saved")


def test_a_process_that_loses_the_hook_does_not_train(xlaops):
    Path("launch.sh").write_text("PYTHONPATH=. python train.py\n")
    status, _, shown = xlaops("check --topology v5e:2x2 -- sh launch.sh", "open('ran', 'w')")
    assert status == 1 and "add to PYTHONPATH" in shown and not os.path.exists("ran")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("inspect --topology v5e:2x2", 2, "give a launch command"),
        ("check -- python train.py", 2, "needs --topology"),
        ("check --topology v5e:2x2 --mesh d=4 -- python train.py", 2, "leave out --mesh"),
        ("check train.py:build --mesh d=4 --call step", 2, "give no FILE:FUNCTION"),
        ("check train.py:build", 2, "needs --mesh"),
        ("compare --mesh d=4 -- python train.py", 2, "cannot take a script"),
        ("check --topology v5e:2x2 -- no_such_program", 2, "no such program"),
        ("check --topology v5e:2x2 -- python missing.py", 2, "no such file"),
        ("check --topology v5e:2x2 -- python -I train.py", 2, "would keep xlaops out"),
        ("inspect --topology v5e:2x2 -- true", 1, "without importing JAX"),
        ("inspect --topology v5e:2x2 -- A=1 python -c exit(3)", 1, "exited with status 3"),
    ],
)
def test_a_command_that_cannot_serve_is_refused(xlaops, words, status, message):
    result = xlaops(words)
    assert result[0] == status and message in result[2]
