"""What has been released keeps working. Lines may be added to `public_api.txt`, never changed."""

import dataclasses
import inspect
import subprocess
import sys

import xlaops
from helpers import ROOT
from opgen import load, load_parameters, signatures
from opgen.model import Check
from xlaops import _cli


def signature(function):
    found = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return found.replace(parameters=plain, return_annotation=found.empty)


def python_names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from python_names(value)
        elif inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members = {*vars(value), *(field.name for field in fields)}
            yield f"class {path}"
            yield from (f"{path}.{member}" for member in members if not member.startswith("_"))
        else:
            yield f"{path}{signature(value)}"


def command_flags():
    for name, command in _cli.build_parser()._subparsers._group_actions[0].choices.items():
        for action in command._actions:
            yield f"xlaops {name} {[action.metavar, *action.option_strings][-1]}"


def spec_language():
    groups = {
        name: keys
        for name, keys in {**vars(load), **vars(load_parameters)}.items()
        if name.endswith("_KEYS")
    }
    for group, (required, optional) in groups.items():
        yield from (
            f"spec {group.removesuffix('_KEYS').lower()} key {key}" for key in required + optional
        )
    yield from (f"spec built-in {name}" for name in signatures.BUILT_INS)
    yield from (f"spec type {name}" for name in load_parameters.PLAIN_TYPES)
    for op in load.load_specs(ROOT / "specs").ops:
        yield from (
            f"rule {op.name} {step.id}" for step in op.constraints if isinstance(step, Check)
        )


def describe():
    return sorted({*python_names(xlaops), *command_flags(), *spec_language()})


def test_the_public_api_is_as_pinned():
    assert describe() == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_no_module_shows_more_than_it_exports():
    for module in (xlaops, xlaops.host, xlaops.raw_ops, xlaops.tpu):
        assert {name for name in vars(module) if not name.startswith("_")} <= set(module.__all__)


def test_only_jaxs_public_modules_are_used():
    assert [
        path.name for path in (ROOT / "python").rglob("*.py") if "jax._" in path.read_text()
    ] == []


def test_the_stub_matches_the_extension():
    command = [
        sys.executable,
        "-m",
        "mypy.stubtest",
        "xlaops._native",
        "--mypy-config-file",
        ROOT / "pyproject.toml",
    ]
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    print("\n".join(describe()))
