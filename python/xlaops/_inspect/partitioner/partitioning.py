"""Runs XLA's partitioner in a child process, so that an abort or Ctrl-C leaves the caller whole."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax

from xlaops._inspect.partitioner import custom_rules, known_module, process
from xlaops._inspect.partitioner.lowered import Request
from xlaops._inspect.partitioner.summary import Summary, summarize
from xlaops._jax.self_test import UnsupportedJaxError
from xlaops._program.processes import Child, ChildEndedError

MAX_CAUSE = 600


class PartitionError(RuntimeError):
    """XLA refused this program, or aborted on it."""


class Partitioned(NamedTuple):
    summary: Summary
    text: str


class Partitioner:
    """One child, which starts at once and serves one program after another until it is closed."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._is_proven = self._is_busy = False
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def submit(self, request: Request) -> None:
        """Starts on a program, whose `result` comes next. A child that was lost is replaced."""
        if self._is_busy:
            self.close()
        child = self._child or self._start()
        with self._closed_on_failure():
            if not self._is_proven:
                self._prove()
            self._is_busy = True
            child.submit(process.partition, *request)

    def result(self, devices: int) -> Partitioned:
        assert self._child
        with self._closed_on_failure():
            module = self._child.result(custom_rules.answer)
            if isinstance(module, bytes):
                # The child prints the module while this process reads it.
                self._child.submit(process.last_text)
                partitioned = Partitioned(_summary(module, devices), self._child.result())
        self._is_busy = False
        if isinstance(module, str):
            raise PartitionError(f"XLA cannot partition the program: {_one_line(module)}")
        return partitioned

    def _start(self) -> Child:
        self._child = Child(env=_environment())
        self._is_proven = self._is_busy = False
        self._child.submit(process.partition, *known_module.REQUEST)
        return self._child

    def _prove(self) -> None:
        """Holds the child's first answer, which is for `known_module`, to the expected one."""
        try:
            summary = self.result(known_module.REQUEST.devices).summary
        # A JAX that has moved or changed what the child uses may fail in any way.
        except Exception as error:
            raise UnsupportedJaxError.because(f"on a trial program, {error}") from error
        if (seen := known_module.facts(summary)) != known_module.EXPECTED:
            raise UnsupportedJaxError.because(f"XLA's passes turn a trial program into {seen}")
        self._is_proven = True

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, ChildEndedError):
                raise PartitionError(f"XLA's partitioner {_one_line(str(error))}") from None
            raise


def _environment() -> dict[str, str]:
    """Returns the caller's, less JAX's and XLA's settings, which are meant for another program."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    # The child must find the same JAX as this process did.
    site = os.path.dirname(os.path.dirname(jax.__file__))
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), site]))
    return kept | {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "PYTHONPATH": path}


def _summary(module: bytes, devices: int) -> Summary:
    try:
        return summarize(module, devices)
    except ValueError as error:
        raise UnsupportedJaxError.because(f"XLA's module cannot be read: {error}") from None


def _one_line(text: str) -> str:
    return " ".join(text.split())[:MAX_CAUSE]
