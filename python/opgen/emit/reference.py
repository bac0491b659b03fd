"""The op reference, in Markdown."""

import re
from collections.abc import Iterator

from opgen.emit import prose
from opgen.model import Let, Messages, Op, Specs

INTRODUCTION = """\
# Op reference

Each op is `xlaops.raw_ops.<name>` and `xlaops.infer("<name>", ...)`. Its rules are checked from the
top, and a rule's id is the `constraint` of the error that it raises. They are written in
[the spec language](../specs/README.md). The examples assume:

```python
import jax
import jax.numpy as jnp
import numpy as np

import xlaops
```"""


def emit(specs: Specs) -> str:
    ops = prose.public(specs.ops)
    links = ", ".join(f"[{op.name}](#{op.name.lower()})" for op in ops)
    blocks = [f"<!-- {prose.notice('specs/ops')} -->", INTRODUCTION, links]
    for op in ops:
        blocks += _entry(op)
    return "\n\n".join([*blocks, *_messages(specs.vocabulary.messages)]) + "\n"


def text(source: str) -> str:
    """Keeps `code spans` and paragraphs, and makes everything else literal."""

    def paragraph(words: str) -> str:
        parts = re.split("(`[^`]+`)", " ".join(words.split()))
        parts[::2] = [re.sub(r"[\\`*_\[\]<>#&~!$]", r"\\\g<0>", part) for part in parts[::2]]
        return re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", "".join(parts)).replace("|", "\\|")

    return "\n\n".join(map(paragraph, re.split(r"\n{2,}", source)))


def _fence(source: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", source))])


def _code(source: str) -> str:
    fence, space = _fence(source, 1), " " if "`" in source else ""
    return f"{fence}{space}{source}{space}{fence}".replace("|", "\\|")


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
    lines = (f"| {' | '.join(row)} |" for row in [header, ("---",) * len(header), *rows])
    return ["\n".join(lines)] if rows else []


def _entry(op: Op) -> Iterator[str]:
    yield f"## {op.name}"
    yield text(op.doc)
    facts = [f"Function: `xlaops.{op.function.name}`."] if op.function else []
    if op.stablehlo:
        facts.append(f"StableHLO: `{op.stablehlo}`.")
    facts += [f"`{name}` is {text(prose.any_of(names))}." for name, names in op.dtypes.items()]
    if facts:
        yield " ".join(facts)
    yield from _table(
        ("argument", "type", "meaning"),
        [(_code(p.name), _code(p.spelling), text(prose.described(p))) for p in op.parameters],
    )
    yield from _table(
        ("rule", "requires"),
        [
            ("", _code(f"let {step.name} = {step.spelling}"))
            if isinstance(step, Let)
            else (_code(step.id), _code(step.spelling))
            for step in op.constraints
        ],
    )
    yield from _table(
        ("result", "type", "meaning"),
        [(_code(output.name), _code(output.spelling), text(output.doc)) for output in op.outputs],
    )
    if op.example:
        fence = _fence(op.example, 3)
        yield f"{fence}pycon\n{op.example}\n{fence}"


def _messages(messages: Messages) -> Iterator[str]:
    yield "## Messages"
    yield (
        "A message may be serialized bytes, a protobuf object, JAX's own form of it, or a dict of "
        "these fields. An enum's value may be its name or its number, counting from 0."
    )
    rows: list[tuple[str, ...]] = []
    for message in messages.by_name.values():
        fields = [
            _code(field.name)
            + ("[]" if field.repeated else "")
            + (f" ({field.enum})" if field.enum else "")
            for field in message.fields
            if field.tag
        ]
        rows.append((message.name, ", ".join(fields)))
    yield from _table(("message", "fields"), rows)
    yield from _table(
        ("enum", "values"),
        [(name, ", ".join(map(_code, values))) for name, values in messages.enums.items()],
    )
