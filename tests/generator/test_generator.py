import ast
import re
import shutil
import subprocess

import pytest

from helpers import ROOT
from opgen import __main__ as opgen
from opgen.emit import emit_all, reference, rust_expressions
from opgen.errors import SpecError
from opgen.load.ops import load_specs

SPEC = """\
op: Example
doc: An example.
dtypes:
  T: any
inputs:
  x: {type: "tensor[T]", doc: A tensor.}
attrs:
  n: {type: int, doc: A number.}
  dims: {type: "list[int]", doc: Some numbers.}
constraints:
"""
FIRST_LINE = SPEC.count("\n") + 1


@pytest.fixture
def root(tmp_path):
    """A repository with one op, AllToAll."""
    shutil.copytree(
        ROOT / "specs",
        tmp_path / "specs",
        ignore=lambda folder, names: names * folder.endswith("ops"),
    )
    shutil.copy(ROOT / "specs/ops/all_to_all.yaml", tmp_path / "specs/ops")
    return tmp_path


def edit(root, old, new):
    path = root / "specs/ops/all_to_all.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def generated(root):
    return emit_all(load_specs(root / "specs"))


def load(root, text):
    (root / "specs/ops/example.yaml").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    return load_specs(root / "specs")


def constraints(*lines):
    """Each line is `name = value`, `for ...: condition`, or a condition."""

    def item(number, line):
        if re.match(r"\w+ = ", line):
            return f'  - let: "{line}"\n'
        loop, _, condition = line.rpartition(": ")
        each = f", for: {loop.removeprefix('for ')!r}" if loop else ""
        return f'  - {{id: c{number}, require: "{condition}", error: e{each}}}\n'

    return SPEC + "".join(item(*each) for each in enumerate(lines))


def test_weakening_a_guard_fails_and_names_the_divisor(root, capsys):
    edit(root, "split_count >= 1", "split_count >= 0")
    assert opgen.main(["--root", str(root)]) == 1
    assert re.match(
        r"specs/ops/all_to_all.yaml:\d+: .*require `split_count >= 1`", capsys.readouterr().err
    )
    assert not (root / "rust").exists()


def test_stale_and_orphaned_files_are_found_and_mended(root):
    generate, check = ["--root", str(root)], ["--root", str(root), "--check"]
    assert [opgen.main(check), opgen.main(generate), opgen.main(check)] == [1, 0, 0]
    edit(root, "must at least be one", "is too small")
    orphan = root / "rust/core/src/generated/gone.rs"
    orphan.touch()
    assert [opgen.main(check), opgen.main(generate), opgen.main(check)] == [1, 0, 0]
    assert "is too small" in orphan.with_name("all_to_all.rs").read_text() and not orphan.exists()


@pytest.mark.parametrize(
    "lines",
    [
        ["y = x.rank // 2"],
        ["n >= 1", "y = x.rank % n"],
        ["0 < n and x.rank == 2", "m = n", "y = x.shape[1] // m"],
        ["0 <= n < x.rank", "y = x.shape[n]"],
        [
            "distinct_indexes([n] + dims, len(x.shape))",
            "y = [x.shape[d] + x.shape[n] for d in dims]",
        ],
        ["for d in dims + [n]: d >= 1", "y = [a // b // n for a, b in zip(x.shape, dims)]"],
        ["y = [dims[i] for i, d in enumerate(dims)]"],
        ["x.rank >= 1", "y = x.shape[:-1] + [x.shape[-1]] + x.shape[1:]"],
        ["x.rank > 0", "last = x.rank - 1", "y = x.shape[:last] + [x.shape[last]]"],
        ["len(x.shape) == 2", "y = x.shape[-2:][0:] + [reversed(x.shape)[1]]"],
        ["len(reversed(x.shape)) >= 2", "y = reversed(x.shape)[1]"],
        ["0 <= n < x.rank", "y = x.shape[:n] + x.shape[n + 1 :]"],
        ["0 <= n <= x.rank", "y = x.shape[n : x.rank] + x.shape[:]"],
        [
            "a0 = dims + dims",
            *(f"a{k + 1} = a{k} + a{k}" for k in range(200)),
            "for d in a200: d >= 1",
        ],
    ],
)
def test_guarded_uses(root, lines):
    assert len(load(root, constraints(*lines)).ops[1].constraints) == len(lines)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["y = x.rank // n"], "require `n >= 1`"),
        (["y = x.rank // 0"], "require `0 >= 1`"),
        (["n >= 1 or n < 0", "y = 1 % n"], "require `n >= 1`"),
        (["n >= 1 and 4 % n == 0"], "require `n >= 1`"),
        (["n >= 1", "y = 1 // (n + 1)"], "require `n + 1 >= 1`"),
        (["n < x.rank", "y = x.shape[n]"], "require `0 <= n < len(x.shape)`"),
        (["0 <= n <= x.rank", "y = x.shape[n]"], "require `0 <= n < len(x.shape)`"),
        (["0 <= n < x.rank", "y = dims[n]"], "require `0 <= n < len(dims)`"),
        (["x.rank >= 1", "y = x.shape[1]"], "require `len(x.shape) >= 2`"),
        (["y = x.shape[-1]"], "require `len(x.shape) >= 1`"),
        (["y = x.shape[x.rank - 1]"], "require `len(x.shape) >= 1`"),
        (["x.rank >= 1", "y = x.shape[-2]"], "require `len(x.shape) >= 2`"),
        (["x.rank >= 1", "y = x.shape[x.rank - 0]"], "is not guarded"),
        (["x.rank >= 1", "y = dims[-1]"], "require `len(dims) >= 1`"),
        (["x.rank >= 1", "y = x.shape[:-2]"], "require `len(x.shape) >= 2`"),
        (["y = x.shape[1:]"], "require `len(x.shape) >= 1`"),
        (["n <= x.rank", "y = x.shape[:n]"], "require `0 <= n <= len(x.shape)`"),
        (["0 <= n <= x.rank", "y = x.shape[n + 1 :]"], "require `0 <= n + 1 <= len(x.shape)`"),
        (["x.rank >= 1", "y = x.shape[1:][-1]"], "require `len(x.shape[1:]) >= 1`"),
        (["y = x.shape[::-1]"], "has a step"),
        (["y = x.shape[dims:]"], "does not take (list[int], list[int])"),
        (["for d in dims: d >= 1", "y = [1 // d for d in dims + [n]]"], "require `d >= 1`"),
        (["n >= 1", "y = [1 // n for n in dims]"], "require `n >= 1`"),
        (["y = dim"], "unknown name 'dim'; did you mean 'dims'?"),
        (["y = x.size"], "`.size` does not take (tensor)"),
        (["y = n + dims"], "`+` does not take (int, list[int])"),
        (["n + 1"], "must be bool, but is int"),
        (["y = n ** 2"], "not in the spec language"),
        (["y = open(n)"], "unknown function 'open'"),
        (["y = 9223372036854775808"], "not in the spec language"),
        (["y = (n"], "cannot parse"),
        (["y = " + "-" * 100 + "n"], "nests past"),
        (["y = " + "1+" * 2000 + "1"], "past 2000 characters"),
        (["n = 1"], "the name 'n' is taken"),
        (["for a, b in dims: a == b"], "1 different names"),
        (["einsum_shape('i,i->', dims, dims) == dims"], "whole value of a `let`"),
    ],
)
def test_a_bad_expression_gets_its_line_and_cause(root, lines, cause):
    with pytest.raises(SpecError) as caught:
        load(root, constraints(*lines))
    assert str(caught.value).startswith(f"specs/ops/example.yaml:{FIRST_LINE + len(lines) - 1}: ")
    assert cause in caught.value.cause


CHECK = "  - {id: a, require: n > 0, error: e}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("- op", 1, "must be a mapping"),
        ("op: A\n", 1, "lacks the key 'doc'"),
        ("op: A\ndoc: d\nop: B\n", 3, "'op' is repeated"),
        ("op: A\ndoc: d\ninput: {}\n", 3, "did you mean 'inputs'?"),
        ("op: AllToAll\ndoc: d\n", 1, "also in specs/ops/all_to_all.yaml"),
        ("op: A b\ndoc: d\n", 1, "not a name"),
        ("op: A\ndoc: d\n---\nop: B\n", 3, "one document"),
        ("op: &a A\ndoc: *a\n", 2, "no aliases"),
        ("op: !!python/name:os.system A\n", 1, "or tags"),
        ("op: A\ninputs:\n\tx: 1\n", 3, "not tabs"),
        ("op: A\ndoc: café\n".encode("cp1252"), 2, "not UTF-8"),
        ("op: A\ndoc: a\u202eb\n", 2, "U+202E"),
        ('op: A\ndoc: "a\\0b"\n', 2, "U+0000"),
        ("op: " + "[" * 20 + "]" * 20, 1, "nesting is past"),
        ("op: " + "[" * 100_000, 1, "nesting"),
        ("# " + "x" * 300_000, 1, "past the limit"),
        (SPEC.replace("any", "[int3]") + CHECK, 4, "unknown dtype 'int3'"),
        (SPEC.replace("tensor[T]", "tensor[U]") + CHECK, 6, "'U'"),
        (SPEC.replace("type: int", "type: int, default: empty") + CHECK, 8, "not a default"),
        (SPEC.replace("type: int", "type: int, names: {A: x}") + CHECK, 8, "'x'"),
        (SPEC.replace("type: int", "type: bool, names: {A: 1}") + CHECK, 8, "takes no `names`"),
        (SPEC + CHECK * 2, 12, "the id 'a' is repeated"),
        (SPEC + CHECK.replace("error: e", 'error: "{dims[n]}"'), 11, "not guarded"),
        (SPEC + CHECK.replace("error: e", 'error: "a { b"'), 11, "a lone {"),
        (SPEC + "  - use: nothing\n", 11, "unknown rule"),
        (
            SPEC + CHECK + "movement: {from: x, groups: '[dims]', concat: n}\n",
            12,
            "0 <= n < len(x.shape)",
        ),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_file_gets_its_line_and_cause(root, text, line, cause):
    with pytest.raises(SpecError) as caught:
        load(root, text)
    assert str(caught.value.location) == f"specs/ops/example.yaml:{line}"
    assert cause in caught.value.cause


def test_an_error_in_a_shared_rule_names_both_files(root):
    with pytest.raises(
        SpecError, match=r"rules/group_size.yaml:5: .*used at specs/ops/example.yaml:11"
    ):
        load(root, SPEC + "  - use: group_size\n")


SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0").encode(),
    "spaces after keys": lambda text: re.sub(r"(?m)^( *\w+): (?=\w)", r"\1:   ", text).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them_generate_the_same_code(root, way):
    clean = generated(root)
    for path in root.rglob("*.yaml"):
        path.write_bytes(SAVED[way](path.read_text()))
    assert generated(root) == clean


AWKWARD = r'''"""'; */ // # \ \n \N <!-- <b> | ``` ]]> $x é {braces}'''


def test_a_specs_text_stays_text(root):
    edit(root, "Exchanges blocks", AWKWARD)
    edit(root, "doc: This replica's data.", f"doc: |-\n      {AWKWARD}")
    in_error = AWKWARD.replace("{", "{{").replace("}", "}}")
    edit(root, "error: split_count {split_count} must", f"error: |-\n      {in_error} {{'}}'}}")
    files = generated(root)
    (function,) = (
        n
        for n in ast.parse(files["python/xlaops/raw_ops.py"]).body
        if isinstance(n, ast.FunctionDef)
    )
    assert (
        " ".join(ast.get_docstring(function).split()).count(AWKWARD) == 2
        and len(function.body) == 2
    )
    assert files["docs/ops.md"].count(reference.text(AWKWARD)) == 2
    assert "{{braces}}" in files["rust/core/src/generated/all_to_all.rs"]


def test_markdown_keeps_only_code_spans():
    assert (
        reference.text("# <b>*a*|`<c>`\n\n1. [x](y) `")
        == "\\# \\<b\\>\\*a\\*\\|`<c>`\n\n1\\. \\[x\\](y) \\`"
    )


def test_rust_prints_exactly_the_text_that_it_was_given(tmp_path):
    text = f"{AWKWARD}   " * 9
    message = rust_expressions.Writer(frozenset()).message([text])
    (tmp_path / "main.rs").write_text(
        f'fn main() {{ let text: String = {message}; print!("{{text}}") }}'
    )
    subprocess.run(["rustc", "main.rs"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main").decode() == text
