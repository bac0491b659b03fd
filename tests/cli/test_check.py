import json

import pytest

from helpers import run_python
from xlaops import _cli

PROGRAM = """
import jax
from jax import lax
from jax.sharding import PartitionSpec as P
from neighbour_of_program import ROWS

def on(mesh, body, out):
    print("building")
    run = jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=out, check_vma=False)
    return run, (jax.ShapeDtypeStruct((ROWS,), "float32"),)

def right(mesh):
    return on(mesh, lambda x: lax.psum(x, "d"), P())

def doubtful(mesh):
    return on(mesh, lambda x: x.sum(), P())

def wrong(mesh):
    return on(mesh, lambda x: lax.cond(x[0] > 0, lambda: lax.psum(x, "d"), lambda: x), P("d"))

def with_devices(mesh):
    assert mesh.devices.shape == (6, 2)
    return abs, [1.0]

def untraceable(mesh):
    return on(mesh, lambda x: lax.psum(x, "other"), P())

def no_mesh():
    pass

def no_arguments(mesh):
    return abs

def unknown(mesh):
    def body(x):
        flag = jax.pure_callback(any, jax.ShapeDtypeStruct((), bool), x)
        return lax.cond(flag, lambda: lax.psum(x, "d"), lambda: x)
    return on(mesh, body, P("d"))

def accepted(mesh):
    run = jax.shard_map(abs, in_specs=P("d"), out_specs=P(), check_vma=False)
    return lambda x: run(x), [jax.numpy.ones(2)]  # xlaops: accept[unreplicated_output]

def wrong_then_broken(mesh):
    run, args = wrong(mesh)
    return lambda x: run(x).nothing, args
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "restored afterwards")
    (tmp_path / "neighbour_of_program.py").write_text("ROWS = 1 << 20")
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


@pytest.mark.parametrize(
    ("function", "mesh", "status", "phrase"),
    [
        ("right", "d=4,e=2", 0, "no findings; 1 collective checked, 0 values not followed"),
        ("doubtful", "d=2", 0, "[unreplicated_output]\n0 errors, 1 warning; 0 collectives"),
        ("doubtful", "d=2 --strict", 1, "0 errors, 1 warning;"),
        ("accepted", "d=2 --strict", 0, "no findings, 1 accepted;"),
        ("wrong", "d=1024,e=4", 1, "[divergent_collective]\n1 error, 0 warnings;"),
        ("wrong", "d=1,e=4", 0, "no findings;"),
        ("unknown", "d=2", 0, "checked\nno findings; 1 collective checked, 1 value not followed"),
        ("unknown", "d=2 --format github", 0, ",line=36,title=not followed::"),
        ("wrong_then_broken", "d=2", 1, "1 error, 0 warnings; 1 collective checked"),
        ("untraceable", "d=2", 1, "not followed; the rest was not traced"),
    ],
)
def test_the_closing_line_and_the_status(program, capsys, function, mesh, status, phrase):
    assert _cli.main(["check", f"{program}:{function}", "--mesh", *mesh.split()]) == status
    assert phrase in capsys.readouterr().out


def test_json(program, capsys):
    assert _cli.main(["check", f"{program}:wrong", "--mesh", "d=4", "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert finding.keys() == {"rule", "severity", "message", "source", "fix"}
    assert finding["source"] == f"{program}:19"


def test_json_of_a_failure_has_what_was_found(program, capsys):
    assert _cli.main(["check", f"{program}:wrong_then_broken", "--mesh", "d=4", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [each["rule"] for each in report["findings"]] == ["divergent_collective"]
    assert (report["collectives"], report["not_followed"], report["accepted"]) == (1, [], [])
    assert "nothing" in report["error"]["message"]


def test_a_new_process_makes_the_devices_that_the_mesh_needs(program):
    arguments = ["check", f"{program}:with_devices", "--mesh", "d=6,e=2"]
    printed = run_python(f"from xlaops import _cli; _cli.main({arguments})")
    assert printed.startswith("nothing to check")


@pytest.mark.parametrize(
    ("function", "mesh", "status", "phrase"),
    [
        ("right", "4x4", 2, "cannot read '4x4' as an axis and its size"),
        ("right", "d=0", 2, "cannot read 'd=0'"),
        ("right", "d=2,d=2", 2, "given twice"),
        ("right", "d=99999,e=99999", 2, "65536 devices"),
        ("missing", "d=2", 2, "has no function"),
        ("no_mesh", "d=2", 2, "must take the mesh and return (fn, args)"),
        ("no_arguments", "d=2", 2, "got <built-in function abs>"),
        ("untraceable", "d=2", 1, "could not be traced: Found an unbound axis name"),
    ],
)
def test_bad_input(program, capsys, function, mesh, status, phrase):
    assert _cli.main(["check", f"{program}:{function}", "--mesh", mesh]) == status
    assert phrase in capsys.readouterr().err
