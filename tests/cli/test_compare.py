import json

import pytest

from helpers import run_python
from xlaops import _cli

PROGRAM = """
import jax
from jax import lax
from jax.sharding import PartitionSpec as P

def on(mesh, body):
    run = jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=P())
    return run, (jax.ShapeDtypeStruct((32, 4), "float32"),)

def right(mesh):
    return on(mesh, lambda x: lax.psum(x.sum(0), "d"))

def wrong(mesh):
    return on(mesh, lambda x: lax.pmean(x.sum(0), "d"))

def doubled(mesh):
    return on(mesh, lambda x: lax.psum(2 * x.sum(0), "d"))

def blank(mesh):
    return on(mesh, lambda x: lax.psum(0 * x.sum(0), "d"))

def one_for_each(mesh):
    run = jax.shard_map(lambda x: x.sum()[None], mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    return run, right(mesh)[1]

KIND = jax.devices()[0].device_kind

def wrong_on_v4(mesh):
    return wrong(mesh) if KIND == "TPU v4" else right(mesh)

def broken(mesh):
    return on(mesh, lambda x: x.nothing)
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "restored afterwards")
    (path := tmp_path / "compared.py").write_text(PROGRAM)
    return path


@pytest.fixture
def run(program, capsys):
    def run(name, *flags):
        status = _cli.main(["compare", f"{program}:{name}", *flags])
        return status, *capsys.readouterr()

    return run


def test_each_mesh_is_compared_in_turn(run, program):
    assert run("right", "--mesh", "d=2")[:2] == (0, "d=2: all results agree\n")
    status, out, _ = run("wrong", "--mesh", "d=2", "--mesh", "d=8")
    first, tally, second, _ = out.splitlines()
    assert (status, tally) == (1, "d=2: 1 error, 0 warnings")
    assert first.startswith(f"{program}:14: error: ")
    assert "2 times too small" in first
    assert "8 times too small" in second


def test_a_reference(run, program):
    status, out, _ = run("doubled", "--mesh", "d=4", "--reference", f"{program}:right")
    assert status == 1
    assert "in the reference" in out


def test_a_warning_fails_only_if_strict(run):
    assert [run("blank", "--mesh", "d=2", *more)[0] for more in ([], ["--strict"])] == [0, 1]


def test_nothing_compared_is_a_failure(run):
    status, out, _ = run("one_for_each", "--mesh", "d=2")
    assert status == 1
    assert "nothing was compared" in out


def test_a_file_sees_the_chip_as_it_is_imported(run):
    assert run("wrong_on_v4", "--mesh", "d=2", "--topology", "v4-8")[0] == 1


def test_a_script_is_refused(capsys):
    assert _cli.main(["compare", "--mesh", "d=2", "--", "python", "train.py"]) == 2
    assert "cannot take a script" in capsys.readouterr().err


def test_a_failure_of_the_program_names_its_line(run, program):
    status, _, err = run("broken", "--mesh", "d=2")
    assert status == 1
    assert "could not be compared" in err
    assert "nothing" in err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--mesh", "d=512"], "the most is 256"),
        (["--mesh", "d=2", "--topology", "v9"], "unknown topology"),
        (["--mesh", "d=2", "--seed", "-1"], "not negative"),
        (["--mesh", "d=2", "--rtol", "nan"], "must be finite"),
    ],
)
def test_bad_flags(run, flags, words):
    status, _, err = run("right", *flags)
    assert status == 2
    assert words in err


def test_it_makes_its_own_devices(program):
    command = ["compare", f"{program}:wrong", "--mesh", "d=16", "--json"]
    printed = run_python(f"from xlaops import _cli; assert _cli.main({command}) == 1")
    (finding,) = json.loads(printed)["findings"]
    assert (finding["source"], finding["mesh"]) == (f"{program}:14", {"d": 16})
