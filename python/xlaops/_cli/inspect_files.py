"""Reads and writes the files of `xlaops inspect` and `xlaops plan`."""

import os
import secrets
import shutil
from pathlib import Path

from xlaops._diagnostics import units
from xlaops._inspect.report import saved, totals
from xlaops._program.errors import UsageError
from xlaops._program.topologies import Topology

MAX_SAVED_BYTES = 64 << 20


def baseline(path: Path, topology: Topology, sizes: dict[str, int] | None) -> saved.Saved:
    """Reads a report for the same slices and `sizes`. A script's own mesh may change."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SAVED_BYTES + 1)
        if len(data) > MAX_SAVED_BYTES:
            raise saved.UnreadableError(f"it is past the limit of {MAX_SAVED_BYTES >> 20} MiB")
        found = saved.loads(data)
    except OSError as error:
        raise UsageError(f"cannot open {str(path)!r}: {error.strerror}") from None
    except saved.UnreadableError as error:
        raise UsageError(f"cannot read {str(path)!r} as a saved report: {error}") from None
    then = f"{totals.slice_name(found.topology, found.slices)}, {found.mesh}"
    mesh = units.mesh(sizes) if sizes else found.mesh
    if then != (now := f"{totals.slice_name(str(topology), topology.slices)}, {mesh}"):
        raise UsageError(
            f"{str(path)!r} was saved for {then[:400]!r}, and this run is for {now!r}; "
            "save a file for each"
        )
    return found


def target(path: Path) -> Path:
    """Follows links to where `write` should put a file, and refuses a place that won't do."""
    whole = Path(os.path.realpath(path))
    if not os.path.isdir(whole.parent):
        raise UsageError(f"cannot write {str(path)!r}: its folder does not exist")
    if os.path.exists(whole) and not os.path.isfile(whole):
        raise UsageError(f"cannot write {str(path)!r}: it is there already, and is no plain file")
    if whole.suffix == ".py":
        raise UsageError(f"will not write a report as {str(path)!r}, which names Python source")
    return whole


def write(path: Path, text: str) -> None:
    """Writes the whole file or nothing: if it fails, the old file is as it was."""
    draft = path.with_name(f".xlaops-{secrets.token_hex(8)}")
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            try:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
                if path.exists():
                    shutil.copymode(path, draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {str(path)!r}: {error.strerror}") from None
