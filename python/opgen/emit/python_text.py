"""Python source, laid out as the formatter would."""

import json
from collections.abc import Sequence

from opgen.emit import prose
from opgen.model import Literal

WIDTH = 100


def module(source: str, doc: str, *blocks: str) -> str:
    return f'# {prose.notice(source)}\n"""{doc}"""\n\n' + "\n\n".join(blocks)


def literal(value: Literal) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def bracketed(head: str, items: Sequence[str], tail: str, indent: str = "") -> str:
    if len(line := f"{indent}{head}{', '.join(items)}{tail}") <= WIDTH:
        return f"{line}\n"
    listed = "".join(f"{indent}    {item},\n" for item in items)
    return f"{indent}{head}\n{listed}{indent}{tail}\n"
