"""The lines of the user's code that a report's `path:line` strings name."""

import linecache
from pathlib import Path


def split(source: str | None) -> tuple[str, int] | None:
    """None for no source, and for an argument's pytree path."""
    path, _, number = (source or "").rpartition(":")
    return (path, int(number)) if path and number.isdecimal() else None


def code_at(source: str | None) -> str:
    """Empty where the file cannot be read."""
    place = split(source)
    return " ".join(linecache.getline(*place).split()) if place else ""


def short_path(path: str) -> str:
    """From the working folder, or else only the end of it."""
    whole, here = Path(path), Path.cwd()
    if whole.is_relative_to(here) and "site-packages" not in whole.parts:
        return whole.relative_to(here).as_posix()
    return Path(whole.parent.name, whole.name).as_posix() if whole.is_absolute() else path


def label(source: str | None) -> str:
    place = split(source)
    return f"{short_path(place[0])}:{place[1]}" if place else source or "(no line)"


def printable(text: str) -> str:
    """With control characters spelt out, so that a terminal shows them and does not obey them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
