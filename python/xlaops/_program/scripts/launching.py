"""Starts a launch command with xlaops inside it, waits for its step, and ends it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from xlaops._program.errors import ScriptError, UsageError
from xlaops._program.scripts import exchange
from xlaops._program.scripts.exchange import Outcome, Request

#: JAX refuses to start on this platform. Our hook clears the setting, so a process that has lost
#: the hook fails at once, and does not train on the CPU for real.
_NO_PLATFORM = "xlaops_is_not_loaded_in_this_process"
_LOST_HOOK = (
    "It ran JAX without xlaops, which comes in through PYTHONPATH. Have the launcher add to "
    "PYTHONPATH and not replace it, and use a Python that has xlaops installed"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
#: These options of Python ignore PYTHONPATH, or skip the hook.
_ISOLATING = re.compile(r"-[bBdiOPqRsuvx]*[IES]\w*")
_SECONDS_BETWEEN_LOOKS = 0.02


def run(
    command: Sequence[str], request: Request, *, quiet: bool = False, subject: str | None = None
) -> Any:
    """Returns what the request's analysis gave at the step, or raises a `ScriptError`.

    The script's output and our progress go to stderr. A `quiet` run shows no output, and shows
    progress only if it has a `subject`.
    """
    # The script's own process imports this module too, and has no use for a display.
    from xlaops._diagnostics import progress

    words, environment = _resolved(command)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xlaops-")))
        exchange.write(folder / exchange.REQUEST, request)
        subject = subject or (None if quiet else title(command))
        task = stack.enter_context(progress.shown(subject)) if subject else None
        process = subprocess.Popen(
            words,
            env=_with_hook(environment, folder),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C must not reach the script, whose handlers would run.
            start_new_session=True,
        )
        last_lines = deque[str](maxlen=20)
        show = task.note if task and not quiet else None
        reader = threading.Thread(
            target=_read, args=(process.stdout, last_lines, show), daemon=True
        )
        reader.start()
        status = None
        try:
            while (status := process.poll()) is None and not (folder / exchange.FINAL).exists():
                if task and (stage := exchange.read(folder / exchange.STATUS)):
                    task.stage(stage)
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            exchange.kill_processes(process.pid if status is None else None, group=process.pid)
            process.wait()
            reader.join(timeout=2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        outcome = exchange.read(folder / exchange.FINAL) or exchange.read(folder / exchange.LAST)
    if outcome and not outcome.failure and not (outcome.ran_to_end and status):
        return outcome.result
    raise _error(command, outcome, status, list(last_lines), quiet)


def title(command: Sequence[str]) -> str:
    """Names a command by its script, its module or its program."""
    words = [word for word in command if word != "env" and not _ASSIGNMENT.fullmatch(word)]
    if "-m" in words[1:3]:
        return " ".join(words[words.index("-m") + 1 :][:1])
    return next((word for word in words[:4] if word.endswith((".py", ".sh"))), words[0])


def _resolved(command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Applies leading `NAME=value` words as a shell would, and finds the program."""
    words, environment = list(command), dict(os.environ)
    # The command runs in the environment that xlaops is installed in.
    own_programs = os.path.dirname(sys.executable)
    environment["PATH"] = os.pathsep.join([own_programs, environment.get("PATH", os.defpath)])
    if words[:1] == ["env"] and not "".join(words[1:2]).startswith("-"):
        del words[0]
    while words and _ASSIGNMENT.fullmatch(words[0]):
        name, _, environment[name] = words.pop(0).partition("=")
    if not words:
        raise UsageError("give the command that launches the script after --")
    if words[0] in ("python", "python3"):
        words[0] = sys.executable
    elif words[0].endswith(".py") or words[0] == "-m":
        words.insert(0, sys.executable)
    if not shutil.which(words[0], path=environment["PATH"]):
        raise UsageError(f"cannot run {words[0][:200]!r}: there is no such program")
    if os.path.basename(words[0]).startswith("python"):
        for word in words[1:]:
            if word in ("-m", "-c") or not word.startswith("-"):
                if word.endswith(".py") and not os.path.exists(word):
                    raise UsageError(f"cannot open {word[:200]!r}: there is no such file")
                break
            if _ISOLATING.fullmatch(word):
                raise UsageError(f"python {word} would keep xlaops out of the script; leave it out")
    return words, environment


def _with_hook(environment: dict[str, str], folder: Path) -> dict[str, str]:
    path = [str(Path(__file__).with_name("hook")), environment.get("PYTHONPATH")]
    return environment | {
        exchange.FOLDER_VARIABLE: str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONUNBUFFERED": "1",
        exchange.PLATFORM_VARIABLE: _NO_PLATFORM,
        "TPU_SKIP_MDS_QUERY": "1",
    }


def _read(output: IO[bytes], last_lines: deque[str], show: Callable[[str], None] | None) -> None:
    with output:
        for data in output:
            last_lines.append(line := data.decode(errors="replace").rstrip())
            if show:
                show(line)


def _error(
    command: Sequence[str],
    outcome: Outcome | None,
    status: int | None,
    lines: list[str],
    quiet: bool,
) -> ScriptError:
    heading = f"{title(command)} did not get to its step"
    if outcome and not (outcome.ran_to_end and status):
        return ScriptError(f"{heading}: {outcome.failure}", outcome.source, outcome.result)
    if any(_NO_PLATFORM in line for line in lines):
        cause = _LOST_HOOK
    elif status and status < 0:
        cause = f"It was ended by a signal: {signal.strsignal(-status)}"
    elif status:
        cause = f"It exited with status {status}"
    else:
        cause = "It ended without importing JAX"
    if quiet and any(lines):
        cause += f". Its last words were: {next(filter(None, reversed(lines)))[:400]}"
    so_far = outcome.result if outcome and outcome.failure else None
    return ScriptError(f"{heading}. {cause}", None, so_far)
