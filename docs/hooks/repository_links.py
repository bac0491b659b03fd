"""Makes links from `docs/` to other files of the repository work in the site.

Pages link by relative path, which is what a repository's web page needs. Each file outside `docs/`
that is linked to becomes a page under `repository/`, and the link is pointed there.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
FOLDER = "repository"
#: Matches code too, so that what looks like a link inside code is skipped.
LINK = re.compile(r"(?s)(`+).*?\1|(?<=\]\()(?P<path>(?!\w+:)[^)#\s]+)")
IMAGES = (".png", ".svg")


def _uri(path: Path) -> str:
    """Returns where a file or folder of the repository lies among the site's sources."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    uri = f"{FOLDER}/{path.relative_to(ROOT).as_posix()}"
    return uri if path.suffix in (".md", *IMAGES) else f"{uri}.md"


def _replace_links(markdown: str, source: Path, replacement: Callable[[Path], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = (source.parent / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            raise PluginError(f"{source.relative_to(ROOT)} has a broken link: {match['path']}")
        return replacement(target)

    return LINK.sub(replace, markdown)


def _content(path: Path) -> str | bytes:
    if path.suffix in IMAGES:
        return path.read_bytes()
    if path.suffix == ".md":
        return path.read_text("utf-8")
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        text = "\n".join(names)
    else:
        text = path.read_text("utf-8")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    # The front matter keeps source code out of the search index.
    heading = f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT).as_posix()}`"
    return f"{heading}\n\n{fence}{path.suffix.removeprefix('.')}\n{text}\n{fence}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds a page for each file outside `docs/` that some page links to."""
    waiting = [DOCS / file.src_uri for file in files.documentation_pages()]

    def add(target: Path) -> str:
        if not target.is_relative_to(DOCS) and _uri(target) not in files.src_uris:
            files.append(File.generated(config, _uri(target), content=_content(target)))
            if target.suffix == ".md":
                waiting.append(target)
        return ""

    while waiting:
        source = waiting.pop()
        _replace_links(source.read_text("utf-8"), source, add)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    uri = Path(page.file.src_uri)
    source = ROOT / uri.relative_to(FOLDER) if uri.is_relative_to(FOLDER) else DOCS / uri
    return _replace_links(markdown, source, lambda path: os.path.relpath(_uri(path), uri.parent))
