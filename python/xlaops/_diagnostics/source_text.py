"""Locations and the user's own text, as a screen or a page shows them."""

from pathlib import Path

from xlaops._diagnostics.locations import Location, installed_package


def short_path(path: str) -> str:
    """Gives the path from the working folder, or else only its last two parts."""
    whole, here = Path(path), Path.cwd()
    if whole.is_relative_to(here) and not installed_package(path):
        return whole.relative_to(here).as_posix()
    return Path(whole.parent.name, whole.name).as_posix() if whole.is_absolute() else path


def label(source: str | None) -> str:
    """Shortens a location. Any other name, such as an argument's pytree path, stays as it is."""
    if source and isinstance(source, Location):
        return f"{short_path(source.path)}:{source.line}"
    return source or "(no line)"


def printable(text: str) -> str:
    """Spells out control characters, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
