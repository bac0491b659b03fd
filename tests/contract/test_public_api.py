"""What has been released keeps working. `make pin` adds lines to the pin, and none may go."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import xlaops
from helpers import ROOT
from opgen.check import signatures
from opgen.load import dtypes, functions
from opgen.load import ops as load
from opgen.load import parameters as load_parameters
from opgen.model import Check, Implied, Trait
from xlaops import _cli

PIN = Path(__file__).with_name("public_api.txt")


def signature(path, function):
    """One line for each thing that a caller may rely on."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path}({each.name}) at {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{path}({each.name}) by keyword"
        if each.default is not each.empty:
            yield f"{path}({each.name}) is {each.default!r} by default"
    # A new parameter with no default would break every call.
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    yield f"{path}() needs {', '.join(each.name for each in required) or 'nothing'}"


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
            yield from signature(path, value)


def command_flags():
    for name, command in _cli.build_parser()._subparsers._group_actions[0].choices.items():
        for action in command._actions:
            yield f"xlaops {name} {[action.metavar, *action.option_strings][-1]}"


def spec_language():
    groups = {
        name: keys
        for name, keys in {
            **vars(load),
            **vars(load_parameters),
            **vars(dtypes),
            **vars(functions),
        }.items()
        if name.endswith("_KEYS")
    }
    for group, (required, optional) in groups.items():
        yield from (
            f"spec {group.removesuffix('_KEYS').lower()} key {key}" for key in required + optional
        )
    yield from (f"spec built-in {name}" for name in signatures.BUILT_INS)
    yield from (f"spec type {name}" for name in load_parameters.PLAIN_TYPES)
    yield from (f"spec default {each.value}" for each in Implied)
    yield from (f"spec trait {each.value}" for each in Trait)
    yield from (f"spec dtype {name}" for name in load.load_vocabulary(ROOT / "specs").dtypes)
    for op in load.load_specs(ROOT / "specs").ops:
        yield from (
            f"rule {op.name} {step.id}" for step in op.constraints if isinstance(step, Check)
        )


def rules_in_rust():
    for op, module in (("XlaEinsum", "einsum"), ("RaggedAllToAll", "ragged")):
        source = (ROOT / f"rust/core/src/{module}.rs").read_text()
        ids = set(re.findall(r'(?:refusal|invalid)\(\s*"(\w+)"', source)) - {"arguments"}
        yield from (f"rule {op} {id_}" for id_ in ids)


def describe():
    return {*python_names(xlaops), *command_flags(), *spec_language(), *rules_in_rust()}


def pinned():
    return set(PIN.read_text().splitlines())


def test_nothing_that_is_pinned_is_gone():
    assert sorted(pinned() - describe()) == []


def test_all_that_is_public_is_pinned():
    assert sorted(describe() - pinned()) == [], "run `make pin`"


def test_compatible_growth_adds_lines_and_a_break_removes_one():
    def lines(function):
        return set(signature("f", function))

    released = lines(lambda a, b=1, *, c=2: None)
    assert released < lines(lambda a, b=1, d=3, *, c=2, e=4: None)
    assert released < lines(lambda a, b=1, c=2: None)
    for broken in (
        lambda a, d=3, b=1, *, c=2: None,
        lambda a, b=2, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda x, b=1, *, c=2: None,
        lambda a, b=1, *, c=2, e: None,
    ):
        assert released - lines(broken)


def test_no_module_shows_more_than_it_exports():
    for module in (xlaops, xlaops.host, xlaops.raw_ops, xlaops.tpu):
        # pytest adds names of its own, which start with @, to a package that has a plugin.
        assert {name for name in vars(module) if name[0] not in "_@"} <= set(module.__all__)


def test_only_jaxs_public_modules_are_used():
    private = re.compile(r"jax\._(?!_version__|_version_info__|_file__)")
    sources = (ROOT / "python").rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == []


def test_the_stub_matches_the_extension(tmp_path):
    # Following the package's imports would type-check all of JAX again, for half a minute.
    settings = tmp_path / "mypy.ini"
    settings.write_text("[mypy]\nmypy_path = python\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy.stubtest", "xlaops._native", "--mypy-config-file"]
    subprocess.run([*command, settings], cwd=ROOT, check=True)


if __name__ == "__main__":
    PIN.write_text("".join(f"{line}\n" for line in sorted(pinned() | describe())))
