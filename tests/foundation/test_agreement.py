"""One fault has one line in all four commands, and one comment accepts it in all."""

import re
import sys

import pytest

from xlaops import _cli

PROGRAM = """import jax, installed_layers
from jax import P
def build(mesh):
    def body(x, w):
        return installed_layers.project(x, w){comment}
    fn = jax.shard_map(body, mesh=mesh, in_specs=(P(None, "i"), P("i")), out_specs=P(), check_vma=False)
    return fn, (jax.ShapeDtypeStruct((8, 8), "float32"), jax.ShapeDtypeStruct((8, 4), "float32"))
def automatic(mesh):
    return lambda x: x.sum(), (jax.ShapeDtypeStruct((8,), "float32", sharding=jax.NamedSharding(mesh, P("i"))),)
"""  # noqa: E501
FLAGS = {
    "check": "--mesh i=4",
    "compare": "--mesh i=4",
    "inspect": "--mesh i=4 --topology v5e:2x2",
    "plan": "--axes i --topology v5e:2x2 --jobs 1",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "installed_layers.py").write_text("def project(x, w):\n    return x @ w\n")
    monkeypatch.syspath_prepend(packages)

    def run(command, comment="", build="build"):
        (script := tmp_path / "faulty.py").write_text(PROGRAM.format(comment=comment))
        status = _cli.main([command, f"{script}:{build}", "--strict", *FLAGS[command].split()])
        return status, capsys.readouterr().out

    yield run
    for name in "installed_layers", "faulty":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("command", FLAGS)
def test_one_fault_has_one_line(run, command):
    status, printed = run(command)
    assert status == 1
    assert set(re.findall(r"(\w+\.py:\d+): (?:warning|error): ", printed)) == {"faulty.py:5"}


@pytest.mark.parametrize("command", FLAGS)
def test_one_comment_accepts_it(run, command):
    assert run(command, "  # xlaops: accept[unreplicated_output, wrong_value]")[0] == 0


def test_check_does_not_call_an_automatic_program_clean(run):
    status, printed = run("check", build="automatic")
    assert status == 0 and "`xlaops inspect`" in printed and "no findings" not in printed
