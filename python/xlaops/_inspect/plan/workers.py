"""Shares meshes between this process and workers, since tracing takes most of the time.

A worker gets `build` as a pickle, and imports again what that refers to. It may so miss a change
that the caller made to a module. Each worker therefore first repeats a mesh of the caller's, and
takes others only if its figures are the same. What no worker takes, the caller does.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import cloudpickle
import jax

from xlaops._diagnostics.progress import Progress
from xlaops._inspect.plan.attempts import Attempts, Outcome, Sizes
from xlaops._inspect.report.report import Report

#: The first message is `sys.path`, without which xlaops itself may not be found.
START = (
    "import pickle, sys; sys.path[:], sys.argv = pickle.load(sys.stdin.buffer);"
    f"from {__name__} import serve; serve()"
)
Process = subprocess.Popen[bytes]
_is_worker = False


class WorkerError(Exception):
    """A worker cannot stand in for the caller."""


def shared(
    attempts: Attempts, candidates: Sequence[Sizes], workers: int, bar: Progress, build: object
) -> list[Outcome]:
    """The outcome of each candidate, in order. In a worker, `build` unpickles as the function."""
    if _is_worker:
        raise WorkerError("a module calls plan() while it is imported")
    with _Sharing(candidates, bar) as sharing:
        if workers:
            sharing.start(workers, attempts, build)
        while (position := sharing.waiting.get()) is not None:
            sharing.record(position, attempts.outcome(candidates[position]))
    return [sharing.outcomes[position] for position in range(len(candidates))]


class _Sharing(ExitStack):
    def __init__(self, candidates: Sequence[Sizes], bar: Progress) -> None:
        super().__init__()
        self._candidates, self._bar = candidates, bar
        #: Positions among the candidates, and then None when all have their outcome.
        self.waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.outcomes: dict[int, Outcome] = {}
        #: The report of the first candidate that built.
        self._sample: Report | None = None
        self._is_over = False
        self._noted: set[str] = set()
        self._changed = threading.Condition()
        for position in range(len(candidates)):
            self.waiting.put(position)

    def start(self, workers: int, attempts: Attempts, build: object) -> None:
        try:
            pickled = cloudpickle.dumps(build)
        # An object may refuse to be pickled with any exception.
        except Exception as error:
            self._note(f"build cannot be pickled: {error}")
            return
        job = _settings(), pickled, attempts.topology, attempts.explicit
        for _ in range(workers):
            process = _started()
            thread = threading.Thread(target=self._employ, args=(process, job), daemon=True)
            thread.start()
            self.callback(self._dismiss, process, thread)

    def record(self, position: int, outcome: Outcome) -> None:
        with self._changed:
            self.outcomes[position] = outcome
            if self._sample is None and isinstance(outcome, Report):
                self._sample = outcome
                self._changed.notify_all()
            self._bar.advance()
            if len(self.outcomes) == len(self._candidates):
                self.waiting.put(None)

    def _employ(self, process: Process, job: object) -> None:
        try:
            _ask(process, (sys.path, sys.argv))
            _ask(process, job)
            self._try_out(process)
            self._hand_out(process)
        except WorkerError as error:
            self._note(str(error))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._note(f"it ended with status {process.wait()}")

    def _try_out(self, process: Process) -> None:
        """The worker goes up to the first mesh that builds, while the caller does the same."""
        outcomes = (_ask(process, sizes) for sizes in self._candidates)
        theirs = next((each for each in outcomes if isinstance(each, Report)), None)
        with self._changed:
            self._changed.wait_for(lambda: self._sample or self._is_over)
        if _figures(theirs) != _figures(self._sample):
            raise WorkerError("build gives another program there, as after a module is changed")

    def _hand_out(self, process: Process) -> None:
        while not self._is_over:
            try:
                position = self.waiting.get_nowait()
            except queue.Empty:
                return
            try:
                if position is None:
                    return
                self.record(position, _ask(process, self._candidates[position]))
            finally:
                if position not in self.outcomes:
                    self.waiting.put(position)

    def _dismiss(self, process: Process, thread: threading.Thread) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        process.kill()
        thread.join()
        # Closing its input flushes what it never read.
        with suppress(BrokenPipeError), process:
            pass

    def _note(self, cause: str) -> None:
        with self._changed:
            if not self._is_over and cause not in self._noted:
                self._noted.add(cause)
                self._bar.note(f"xlaops: planning goes on without another process, since {cause}")


def _started() -> Process:
    """In a session of its own, so that Ctrl-C reaches only the caller, which then ends it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", START],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # The caller has shown once what the user's code prints.
        stderr=subprocess.DEVNULL,
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
        start_new_session=True,
    )


def _settings() -> dict[str, Any]:
    return {name: value for name, value in jax.config.values.items() if name != "jax_platforms"}


def _figures(report: Report | None) -> object:
    if not report:
        return None
    traffic = [(each.kind, each.axes, each.count, each.bytes) for each in report.collectives]
    return report.mesh, traffic, report.memory, report.flops


def _send(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _ask(process: Process, message: object) -> Any:
    _send(process.stdin, message)
    assert process.stdout
    answer = pickle.load(process.stdout)
    if isinstance(answer, WorkerError):
        raise answer
    return answer


def serve() -> None:
    """A worker's whole life, which ends when its input does."""
    global _is_worker
    _is_worker = True
    # The user's code must neither read the requests nor print among the answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _send(answers, None)
    try:
        settings, build, topology, explicit = pickle.load(requests)
        for name, own in _settings().items():
            if settings.get(name, own) != own:
                jax.config.update(name, settings[name])
        with Attempts(pickle.loads(build), topology, explicit) as attempts:
            _send(answers, None)
            while requests.peek(1):
                _send(answers, attempts.outcome(pickle.load(requests)))
    except (Exception, SystemExit) as error:
        _send(answers, WorkerError(f"{type(error).__name__}: {error}"))
