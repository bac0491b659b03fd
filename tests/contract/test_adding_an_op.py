"""Follows `docs/adding-an-op.md` in a copy of the repository."""

import os
import re
import shutil
import subprocess
import sys

from helpers import ROOT, on_linux, run_python
from opgen import __main__ as opgen

COPIED = (
    "python",
    "specs",
    "tests",
    "examples",
    "rust/bindings",
    "rust/copy",
    "rust/core",
    "rust/hlo",
    "rust/interop",
)


@on_linux
def test_three_files_are_all_that_an_op_needs(tmp_path):
    # Other tests write to the caches meanwhile.
    built = shutil.ignore_patterns("*.so", "__pycache__")
    for folder in COPIED:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=built)
    for name in ("Cargo.toml", "Cargo.lock", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    page = (ROOT / "docs/adding-an-op.md").read_text()
    additions = re.findall(r"`(\S+)`:\n\n```(?:yaml|py)\n(.*?)```", page, re.S)
    assert len(additions) == 3
    for path, text in additions:
        with (tmp_path / path).open("a") as file:
            file.write(text)

    assert opgen.main(["--root", str(tmp_path)]) == 0
    target = ROOT / "target/adding-an-op"
    settings = {"PYO3_BUILD_EXTENSION_MODULE": "1", "PYO3_PYTHON": sys.executable}
    build = [
        "cargo",
        "build",
        "--quiet",
        "--locked",
        "-p",
        "xlaops-bindings",
        "--target-dir",
        target,
    ]
    subprocess.run(build, cwd=tmp_path, env=os.environ | settings, check=True)
    shutil.copy(target / "debug/lib_native.so", tmp_path / "python/xlaops/_native.abi3.so")

    reference = (tmp_path / "docs/ops.md").read_text()
    example = re.search(r"(?s)## XlaReverse\n.*?```pycon\n(.*?)```", reference)[1]
    source = f"""
        import doctest, numpy as np, xlaops
        test = doctest.DocTestParser().get_doctest({example!r}, globals(), "example", None, 0)
        print(doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)[:])
    """
    assert run_python(source, PYTHONPATH=str(tmp_path / "python")) == "(0, 2)"

    sweeps = [f"tests/contract/test_{name}.py" for name in ("rules", "unknowns", "fuzzing")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-k",
        "XlaReverse or is_drawn",
        *sweeps,
        "tests/sweep",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
