"""Shares the settings between this process and workers, since tracing holds Python's lock.

A thread drives each worker. Whatever a worker fails at goes back to this process, so an error that
is no rejection is raised here, with its frames.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Protocol

import cloudpickle

from xlaops._diagnostics.progress import Progress
from xlaops._inspect.plan.outcomes import Outcome, one_line
from xlaops._inspect.plan.search import Search
from xlaops._inspect.plan.settings import Setting
from xlaops._inspect.report.report import Report
from xlaops._program.processes import Child


class Attempts(Protocol):
    """A program that can be inspected with any setting."""

    #: What the first rejected setting raised in this process.
    first_error: BaseException | None
    #: If so, a worker first repeats a setting, and gets others only if its figures are the same.
    may_differ_in_worker: bool

    def outcome(self, setting: Setting) -> Outcome: ...

    def for_worker(self) -> Callable[[], "Attempts"]:
        """Returns a function that can be pickled, and that makes these attempts in a worker."""

    def close(self) -> None: ...


class Ledger:
    """The outcomes so far, and the settings that are running. Any thread may use it."""

    def __init__(self, settings: Sequence[Setting], progress: Progress, *, skips: bool) -> None:
        self.settings, self._progress, self._skips = settings, progress, skips
        self.outcomes: dict[Setting, Outcome] = {}
        self.search = Search(settings, {}, skips=skips)
        self._running: set[Setting] = set()
        self._changed = threading.Condition()
        self._is_closed = False
        self._settled = 0
        self._noted: set[str] = set()

    def take(self) -> Setting | None:
        """Waits for a setting to inspect. Returns None once all are settled."""
        with self._changed:
            while not self._is_closed:
                if setting := self.search.next(self._running):
                    self._running.add(setting)
                    return setting
                if not self._running:
                    break
                self._changed.wait()
        return None

    def work(self, setting: Setting, outcome_of: Callable[[Setting], Outcome]) -> None:
        """Inspects a setting that was taken. If that raises, another may take it."""
        outcome = None
        try:
            outcome = outcome_of(setting)
        finally:
            with self._changed:
                self._running.remove(setting)
                if outcome:
                    self._record(setting, outcome)
                self._changed.notify_all()

    def first_report(self) -> tuple[Setting, Report] | None:
        """Waits for some setting to build."""

        def found() -> tuple[Setting, Report] | None:
            return next(((s, r) for s, r in self.outcomes.items() if isinstance(r, Report)), None)

        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or found())
            return found()

    def note_lost_worker(self, cause: str) -> None:
        with self._changed:
            if not self._is_closed and cause not in self._noted:
                self._noted.add(cause)
                self._progress.note(f"xlaops: planning goes on without a worker, since {cause}")

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _record(self, setting: Setting, outcome: Outcome) -> None:
        self.outcomes[setting] = outcome
        self.search = Search(self.settings, dict(self.outcomes), skips=self._skips)
        while self._settled < len(self.outcomes) + len(self.search.skipped()):
            self._settled += 1
            self._progress.advance()


def work_through(ledger: Ledger, attempts: Attempts, workers: int) -> None:
    """Returns when each setting has an outcome or is skipped. It never leaves a worker."""
    if _in_worker:
        raise RuntimeError("a module calls plan() while it is imported")
    # It is taken before any worker starts, so that this process knows the program's first error.
    setting = ledger.take()
    with ExitStack() as stack:
        stack.callback(attempts.close)
        if workers and (job := _pickled(attempts, ledger)):
            env = {**os.environ, "JAX_PLATFORMS": "cpu"}
            children = [stack.enter_context(Child(env=env)) for _ in range(workers)]
            threads = stack.enter_context(ThreadPoolExecutor(workers))
            for child in children:
                stack.callback(child.kill)
                threads.submit(_drive, child, job, ledger, attempts.may_differ_in_worker)
        stack.callback(ledger.close)
        while setting:
            ledger.work(setting, attempts.outcome)
            setting = ledger.take()


def _pickled(attempts: Attempts, ledger: Ledger) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps((attempts.for_worker(), ledger.settings)))
    # An object may refuse to be pickled with any exception.
    except Exception as error:
        ledger.note_lost_worker(f"build or an option cannot be pickled: {error}")
        return None


def _drive(child: Child, job: bytes, ledger: Ledger, may_differ: bool) -> None:
    def outcome_there(setting: Setting) -> Outcome:
        return child.call(_outcome, ledger.settings.index(setting))

    try:
        child.call(_start, sys.path, sys.argv, job)
        if may_differ and not _gives_the_same(outcome_there, ledger):
            ledger.note_lost_worker(
                "build gives another program there, as after a module is changed"
            )
            return
        while setting := ledger.take():
            ledger.work(setting, outcome_there)
    except BaseException as error:
        ledger.note_lost_worker(one_line(f"{type(error).__name__}: {error}"))


def _gives_the_same(outcome_there: Callable[[Setting], Outcome], ledger: Ledger) -> bool:
    """Has the worker repeat the first setting that builds in this process."""

    def figures(report: Outcome) -> object:
        if not isinstance(report, Report):
            return None
        traffic = [(sent.kind, sent.axes, sent.runs, sent.bytes) for sent in report.collectives]
        return report.mesh, traffic, report.memory, report.flops

    # That is most often the very first setting, so the worker does not wait to start on it.
    early = outcome_there(ledger.settings[0])
    if not (first := ledger.first_report()):
        return False
    setting, report = first
    there = early if setting is ledger.settings[0] else outcome_there(setting)
    return figures(there) == figures(report)


#: In a worker, its attempts and the settings. It is None while they are unpickled.
_in_worker: list[tuple[Attempts, Sequence[Setting]] | None] = []


def _start(path: list[str], arguments: list[str], job: bytes) -> None:
    sys.path[:], sys.argv = path, arguments
    _in_worker.append(None)
    make, settings = cloudpickle.loads(job)
    _in_worker[0] = make(), settings


def _outcome(position: int) -> Outcome:
    assert _in_worker[0]
    attempts, settings = _in_worker[0]
    return attempts.outcome(settings[position])
