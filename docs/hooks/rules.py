"""Replaces `<!-- rules: FOLDER -->` with the docstring of each rule's file in that folder."""

import ast
import re
from pathlib import Path

from mkdocs.exceptions import PluginError

ROOT = Path(__file__).resolve().parents[2]


def _entry(path: Path) -> str:
    """Returns the module's docstring, headed by its `RULE` or else by the name of its file."""
    tree = ast.parse(path.read_text("utf-8"))
    name = path.stem
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="RULE")], value=ast.Constant(value=str(text))):
                name = text
    if not (docstring := ast.get_docstring(tree)):
        raise PluginError(f"{path.relative_to(ROOT)} needs a docstring, for the reference")
    # A docstring's links start from docs/, and the page lies one folder further down.
    return f"### {name}\n\n" + re.sub(r"\]\((?=[\w./-]+\.md\b)", "](../", docstring)


def _entries(marker: re.Match[str]) -> str:
    if not (paths := sorted((ROOT / marker[1]).glob("[!_]*.py"))):
        raise PluginError(f"there are no rules in {marker[1]}")
    return "\n\n".join(map(_entry, paths))


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- rules: (\S+) -->", _entries, markdown)
