"""What the command and the script's processes hand each other, as files in a private folder.

Files survive any launcher, whereas a pipe is closed by many.
"""

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlaops._diagnostics.locations import Location
from xlaops._program.topologies import Topology

#: Names the folder. `hook/sitecustomize.py` spells it too.
FOLDER_VARIABLE = "XLAOPS_SCRIPT_FOLDER"
#: `launching` sets this so that JAX cannot start without our hook.
PLATFORM_VARIABLE = "JAX_PLATFORM_NAME"
REQUEST, STATUS = "request", "status"
#: The outcome that ends the whole command, and that of the process which ended last.
FINAL, LAST = "final", "last"


@dataclass(frozen=True)
class Request:
    topology: Topology
    #: `module:function`, which is called with the `Recording` in the script's process.
    analysis: str
    #: The name of the step, or None for the first call with a backward pass.
    call: str | None = None
    shows_traceback: bool = False
    #: What an earlier run, as another process, handed to its peers.
    shared_values: dict[str, Any] = field(default_factory=dict)
    parent: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Outcome:
    #: What the analysis returned, if it ran.
    result: Any = None
    #: Why the script did not get to its step, and the line of that.
    failure: str | None = None
    source: Location | None = None
    #: Whether the script ended with no exception.
    ran_to_end: bool = False


def write(path: Path, value: object) -> None:
    """A reader sees the whole file or none."""
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(path)


def read(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def kill_processes(root: int | None, group: int | None = None) -> None:
    """Kills a process's descendants and a process group's members, except for the caller.

    They get no signal that they could catch, since a trainer saves a checkpoint on SIGTERM.
    """
    import psutil

    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError, PermissionError):
            if process.pid == root or os.getpgid(process.pid) == group:
                found |= {process, *process.children(recursive=True)}
    # A process that saw its child die could act on that, so all are stopped first.
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in found:
            with suppress(psutil.Error):
                if process.pid != os.getpid() and not _frees_shared_memory(process):
                    end(process)


def _frees_shared_memory(process: Any) -> bool:
    """This helper of `multiprocessing` cleans up after the others, and then ends by itself."""
    return "multiprocessing.resource_tracker import main" in " ".join(process.cmdline())
