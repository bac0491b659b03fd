"""The user's file behaves as under Python, and its failures are told in a few lines."""

import json
import os
import subprocess
import sys

import pytest

from xlaops import _cli
from xlaops._cli import reporting

PROGRAM = """
import jax
from jax import lax

def build(mesh):
    def body(x):
        return lax.cond(x.sum() > 0, lambda: lax.psum(x, "i"), lambda: x)
    run = jax.shard_map(body, in_specs=jax.P("i"), out_specs=jax.P("i"), check_vma=False)
    return run, (jax.ShapeDtypeStruct((mesh.size,), "float32", sharding=jax.P("i")),)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in repr(getattr(module, "__spec__", "")):
            del sys.modules[name]


@pytest.fixture
def check(capsys):
    def check(name="train.py:build", *flags, mesh="i=4"):
        return _cli.main(["check", name, "--mesh", mesh, *flags]), *capsys.readouterr()

    return check


def is_reported(result):
    status, printed, message = result
    assert status == 1 and "[divergent_collective]" in printed, message
    return True


@pytest.mark.parametrize(
    ("name", "top", "others"),
    [
        ("pkg/sub/train.py:build", "from ..sizes import N", ["pkg/sub/__init__.py"]),
        ("pkg/sub/train.py:build", "from .. import sizes", []),
        ("pkg.sub.train:build", "from ..sizes import N", ["pkg/__init__.py"]),
        ("pkg/sub/train.py:build", "import pkg.sizes", ["pkg/__init__.py", "pkg/sub/__init__.py"]),
        ("pkg/sub/train.py:build", "import beside", ["pkg/sub/beside.py", "pkg/sub/__init__.py"]),
        ("pkg/sub/train.py:Model.make", "class Model: make = lambda mesh: build(mesh)", []),
        ("pkg/sub/train.py:build", "if __name__ == '__main__': raise SystemExit", []),
    ],
)
def test_a_file_finds_what_it_would_under_python(project, check, name, top, others):
    project(
        {"pkg/sub/train.py": top + PROGRAM, "pkg/sizes.py": "N = 1"} | dict.fromkeys(others, "")
    )
    assert is_reported(check(name))


def test_a_package_may_import_the_file_itself(project, check):
    files = {"pkg/__init__.py": "from .train import build", "pkg/sizes.py": ""}
    project({"pkg/train.py": "from . import sizes\nprint('ran')" + PROGRAM, **files})
    result = check("pkg/train.py:build")
    assert is_reported(result) and result[2].count("ran") == 1


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("train.py", b"\xef\xbb\xbf" + PROGRAM.replace("\n", "\r\n").encode()),
        ("train.py", b"# coding: latin-1\n# \xe9" + PROGRAM.encode()),
        ("my run.v2-final", PROGRAM),
        ("random.py", PROGRAM),
    ],
)
def test_a_file_as_people_save_it(project, check, name, source):
    project({name: source})
    assert is_reported(check(f"{name}:build")) and os.listdir() == [name]


def test_a_file_has_its_own_command_line_and_directory(project, check):
    project({"train.py": "import os, sys; print(sys.argv); os.chdir('..')" + PROGRAM})
    before, path = (os.getcwd(), list(sys.argv)), os.path.abspath("train.py")
    assert f"{[path]}\n" == check()[2]
    project({"again.py": "import sys; print(sys.argv[1:])" + PROGRAM})
    assert check("again.py:build", "--", "--mesh", "3")[2] == "['--mesh', '3']\n"
    assert (os.getcwd(), sys.argv) == before


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os; os.execl('no such program', 'again')",
        "def build(mesh): raise SystemExit",
        "import sys\ndef build(mesh): return sys.exit, ()",
    ],
)
def test_an_exit_is_no_pass(project, check, source):
    project({"train.py": source})
    status, printed, message = check("train.py:build", "--json")
    assert status == 1 and "it exited with" in json.loads(printed)["error"]["message"] in message


WRAPPED = """
def deep(n):
    return deep(n - 1) if n else {}["root"]

def build(mesh):
    try:
        deep(200)
    except KeyError as error:
        raise RuntimeError("wrapper\\n" * 500) from error
"""


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        (WRAPPED, ["wrapper (RuntimeError)", "from: 'root' (KeyError)", "train.py:3: return deep"]),
        ("x = 1\ndef build(:", ["(SyntaxError)", "train.py:2: def build(:"]),
        ("\nimport not_there", ["No module named 'not_there'", "train.py:2"]),
        (
            "import jax.numpy as jnp\ndef build(m):\n return lambda x: x @ x, [jnp.ones((2, 3))]",
            ["dot_general requires", "train.py:3: return lambda x: x @ x"],
        ),
    ],
)
def test_a_failure_is_a_few_lines_with_the_users_own(project, check, source, phrases):
    project({"train.py": source})
    status, _, message = check()
    assert status == 1 and all(phrase in message for phrase in phrases), message
    assert message.count("\n") < 10
    assert "Traceback (most recent call last)" in check("train.py:build", "--traceback")[2]


def test_a_refusal_keeps_its_labels(project, check):
    project({"train.py": "import xlaops\nxlaops.TensorSpec([1], 'nothing')"})
    error = json.loads(check("train.py:build", "--json")[1])["error"]
    assert (error["op"], error["constraint"]) == ("TensorSpec", "dtype")
    assert "train.py:2" in error["message"]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["nowhere.train:build"], "no such file or Python module"),
        (["train.py"], "as FILE:FUNCTION"),
        ([".:build"], "cannot open '.'"),
        (["train.py:build", "--mesh", "j=2"], "give --mesh once"),
        (["train.py:build", "--slices", "2"], "--slices needs --topology"),
        (["train.py:build", "--topology", "v5e:2x4"], "has 8 devices, but the axes i=4 have 4"),
        (["train.py:build", "--topology", "v5e-3"], "Examples are"),
    ],
)
def test_a_command_line_that_cannot_be_read(project, check, words, phrase):
    project({"train.py": "raise AssertionError('not before the flags are read')"})
    status, printed, message = check(*words)
    assert (status, printed, message.count("\n")) == (2, "", 1) and phrase in message


def test_findings_and_failures_go_on_the_lines_of_a_pull_request(project, check):
    project({"a,b/train.py": PROGRAM, "broken.py": "\n1 / 0"})
    printed = check("a,b/train.py:build", "--format", "github")[1]
    assert "\n::error file=a%2Cb/train.py,line=7,title=divergent_collective::psum" in printed
    printed = check("broken.py:build", "--format", "github")[1]
    assert printed.startswith("::error file=broken.py,line=2,") and printed.count("\n") == 1
    assert reporting.annotation("notice", "t", "5%\n::x", None) == "::notice title=t::5%25%0A::x"


NOISY = """
import atexit, ctypes, os, sys
assert "jax" not in sys.modules
os.environ.update(JAX_ENABLE_X64="1", JAX_PLATFORMS="no such platform")
from xlaops import moe
import jax
from jax.experimental.pallas import tpu as pltpu

jax.distributed.initialize("127.0.0.1:1", 1, 0, cluster_detection_method="deactivate")
assert not jax.distributed.is_initialized()
assert (jax.device_count(), pltpu.get_tpu_info().generation) == (512, 6)
jax.set_mesh(jax.sharding.Mesh(jax.devices(), "i"))
assert jax.numpy.ones(1).dtype == "float64"
WEIGHTS = jax.device_put(jax.numpy.ones((1 << 20, 1 << 20)), jax.P("i"))

print("print", file=sys.__stdout__)
os.system("echo child")
ctypes.CDLL(None).puts(b"native")
atexit.register(print, "at exit")
"""


def command(*words):
    line = [sys.executable, "-m", "xlaops", "check", *words]
    return subprocess.run(line, capture_output=True, text=True, timeout=600)


UNRULY = """
import atexit, multiprocessing, os, sys, threading

def child():
    print("spawned")

def unruly(mesh):
    assert (len(jax.devices()), mesh.size) == (6, 4)
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    return build(mesh)

if multiprocessing.current_process().name == "MainProcess":
    if not os.fork():
        sys.exit(0)
    atexit.register(os._exit, 0)
    import jax
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=6"
    jax.config.update("jax_platforms", "no such platform")
    KEY = jax.random.key(0)
"""


def test_a_file_may_have_children_and_more_devices_but_no_say_in_the_status(project, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "5")
    project({"train.py": UNRULY + PROGRAM})
    done = command("train.py:unruly", "--mesh", "i=4", "--json")
    assert (done.returncode, done.stderr) == (1, "spawned\n")
    assert [each["rule"] for each in json.loads(done.stdout)["findings"]] == [
        "divergent_collective"
    ]


@pytest.mark.parametrize(
    ("target", "status", "phrase"),
    [
        ("threading.Event().wait", 2, "has no function 'build'"),
        ("lambda: os._exit(0)", 1, "a thread ended the process"),
    ],
)
def test_a_thread_neither_holds_the_command_nor_ends_it_well(project, target, status, phrase):
    start = f"import os, threading\nthread = threading.Thread(target={target})\nthread.start()"
    project({"train.py": start + "\nthread.join()" * (status == 1)})
    done = command("train.py:build", "--mesh", "i=4")
    assert done.returncode == status and phrase in done.stderr


def test_a_real_process_with_a_file_that_does_everything(project):
    project({"pkg/train.py": NOISY + PROGRAM, "pkg/__init__.py": "", "pkg/logging.py": "1 / 0"})
    flags = "--mesh i=512 --topology v6e:16x16 --slices 2 --explicit --json"
    done = command("pkg/train.py:build", *flags.split())
    rules = [each["rule"] for each in json.loads(done.stdout).get("findings", ())]
    assert rules == ["divergent_collective"], done.stderr
    assert sorted(done.stderr.splitlines()) == ["at exit", "child", "native", "print"]
