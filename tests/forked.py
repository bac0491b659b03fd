"""Runs code that may abort or hang in a process of its own, without importing JAX each time."""

import multiprocessing
import os
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

# The server has imported JAX and never started it, so it has no threads and is safe to fork.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["jax", "jax.numpy", "pytest"])


class Ended(NamedTuple):
    #: Negative if a signal ended the process.
    status: int
    stdout: str
    stderr: str


def _run(source, paths):
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    exec(source, {"__name__": "__main__"})


def run_forked(source, seconds=300):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_run, args=(textwrap.dedent(source), paths))
        process.start()
        process.join(seconds)
        status = process.exitcode
        process.kill()
        assert status is not None, f"still running after {seconds} s"
        return Ended(status, *(path.read_text(errors="replace") for path in paths))


def printed_by(source):
    ended = run_forked(source)
    assert ended.status == 0, ended.stderr[-3000:]
    return ended.stdout.strip()
