"""Replaces `<!-- api: xlaops.moe -->` with an entry for each public name of that module.

The entries come from the imported objects. A reader of source files would miss the names that the
package loads on first use, and the docstrings that are written in Rust.
"""

import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

#: A heading such as `Args:`, and the indented lines under it.
SECTION = re.compile(r"^(Args|Returns|Raises|Attributes):\n((?:    .*\n?)+)", re.MULTILINE)
#: A field of a class, and the `#:` comment above it.
FIELD = re.compile(r"((?:^    #:.*\n)+)    (\w+):", re.MULTILINE)
WIDTH = 70


def _prose(documented: object) -> str:
    """Returns a docstring as Markdown, with each of its sections as a list."""

    def as_list(section: re.Match[str]) -> str:
        items = re.split(r"\n(?=\S)", textwrap.dedent(section[2]).strip())
        lines = (re.sub(r"^([\w*]+):", r"`\1`:", " ".join(item.split())) for item in items)
        return f"**{section[1]}**\n\n" + "".join(f"- {line}\n" for line in lines)

    return SECTION.sub(as_list, inspect.cleandoc(documented.__doc__ or ""))


def _signature(name: str, function: Any) -> str:
    """Returns the call with its defaults. The annotations name private aliases, so they go."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return f"```python\n{textwrap.fill(f'{name}{bare}', WIDTH, subsequent_indent='    ')}\n```"


def _members(cls: type) -> Iterator[str]:
    if dataclasses.is_dataclass(cls):
        comments = {name: text for text, name in FIELD.findall(inspect.getsource(cls))}
        docs = {f.name: comments.get(f.name, "").replace("#:", "") for f in dataclasses.fields(cls)}
    else:
        docs = {}
    for name, member in vars(cls).items():
        if name not in docs and not name.startswith("_"):
            docs[f"{name}()" if inspect.isroutine(member) else name] = member.__doc__ or ""
    for name, doc in docs.items():
        if not name.startswith("_"):
            yield f"- `{name}`: {' '.join(doc.split())}".removesuffix(": ")


def _entries(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=str.lower):
        value, path = getattr(module, name), f"{module_name}.{name}"
        if inspect.isclass(value):
            yield from (f"### {path}", _prose(value), "\n".join(_members(value)))
        elif not inspect.ismodule(value):
            yield from (f"### {path}", _signature(path, value), _prose(value))


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- api: (\S+) -->", lambda match: "\n\n".join(_entries(match[1])), markdown)
