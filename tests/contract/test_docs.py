"""Every example in the README, the docs and `examples/` runs."""

import contextlib
import doctest
import importlib
import re
import shlex

import pytest

from helpers import ROOT, needs_libtpu
from xlaops import _cli

PAGES = [ROOT / "README.md", ROOT / "specs/README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
ESTIMATE = re.compile(r"(?<!\d)(?<!\d\.)(\d+(?:\.\d+)?)(?= (?:[MG]iB|m?s)\b)")
#: `sh` blocks install and build, which `make test-install` and this suite itself go through.
#: `tests/contract/test_adding_an_op.py` builds the files that its page lists.
NOT_RUN_HERE = ("sh", "text", "yaml", "py")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)


def is_shown(expected, printed):
    """`...` stands for any text. An estimate may be 5% off, since each JAX gives its own."""
    parts = ESTIMATE.split(" ".join(expected.split()))
    texts = (re.escape(text).replace(re.escape("..."), ".*") for text in parts[::2])
    found = re.fullmatch(ESTIMATE.pattern.join(texts), " ".join(printed.split()))
    shown = pytest.approx(list(map(float, parts[1::2])), rel=0.05)
    return found and list(map(float, found.groups())) == shown


def check_session(session, capsys):
    for command, expected in re.findall(
        r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session.replace("\\\n", ""), re.M
    ):
        program, *arguments = shlex.split(command)
        assert program == "xlaops"
        _cli.main(arguments)
        printed = capsys.readouterr()
        # Progress goes to stderr, and only on a slow machine.
        outputs = printed.err + printed.out, printed.out
        assert any(is_shown(expected, each) for each in outputs), printed


def sessions(page):
    """The blocks that need libtpu are a test of their own, so that the others run without it."""
    name, found = str(page.relative_to(ROOT)), blocks(page)
    compiling = [each for each in found if re.search(r"xlaops tpu|tpu\.compile", each[1])]
    yield pytest.param(page, [each for each in found if each not in compiling], id=name)
    if compiling:
        marks = needs_libtpu, pytest.mark.xdist_group("libtpu")
        yield pytest.param(page, compiling, marks=marks, id=f"{name} with libtpu")


@pytest.mark.parametrize(("page", "examples"), [each for page in PAGES for each in sessions(page)])
def test_examples_in_a_page(page, examples, capsys, tmp_path):
    names = {}
    # A command may save a file beside the examples.
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, source in examples:
        if language == "python":
            exec(source, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(source, names, page.name, None, 0)
            failures = doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            assert not failures, capsys.readouterr().out
            names = test.globs
        elif language == "console":
            with contextlib.chdir(tmp_path):
                check_session(source, capsys)
        else:
            assert language in NOT_RUN_HERE
            assert language != "sh" or not re.search("(?m)^xlaops ", source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_make_targets_exist(page):
    text, makefile = page.read_text(), (ROOT / "Makefile").read_text()
    for target in re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub("(?s)```.*?```|`[^`]*`", "", text)
    ):
        assert (page.parent / target).exists(), target
    for target in re.findall(r"(?m)(?:`|^)make ([a-z-]+)", text):
        assert f"\n{target}:" in makefile, target


def test_the_readme_quotes_the_spec():
    (shown,) = (source for language, source in blocks(ROOT / "README.md") if language == "yaml")
    assert shown in (ROOT / "specs/ops/all_to_all.yaml").read_text()


def test_the_reference_has_an_example_for_every_op():
    entries = (ROOT / "docs/ops.md").read_text().split("\n## ")[1:-1]
    assert len(entries) == len(importlib.import_module("xlaops.raw_ops").__all__)
    assert all("```pycon" in entry for entry in entries)


# `train.py` is for the commands, which the docs run on it.
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in (ROOT / "examples").glob("*.py")} - {"train"})
)
def test_an_example_agrees_with_its_reference(name, capsys):
    importlib.import_module(f"examples.{name}").main()
    assert capsys.readouterr().out
