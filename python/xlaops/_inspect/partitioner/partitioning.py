"""XLA's partitioner, in a child process so that an abort or Ctrl-C leaves the caller whole."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from typing import IO, Any, NamedTuple, Self

import jax

from xlaops._inspect.partitioner import known_module
from xlaops._inspect.partitioner.lowered import Request
from xlaops._inspect.partitioner.summary import Summary, summarize

PROCESS = "xlaops._inspect.partitioner.process"
MAX_CAUSE = 600


class PartitionError(RuntimeError):
    """XLA refused this program, or aborted on it."""


class UnsupportedJaxError(RuntimeError):
    """This JAX partitions in a way that we would misread."""

    @classmethod
    def because(cls, cause: str) -> Self:
        advice = "xlaops is tested with jax 0.10.2 and 0.12.2"
        return cls(f"cannot inspect programs with jax {jax.__version__}: {cause}. {advice}")


class Partitioned(NamedTuple):
    summary: Summary
    text: str


class Partitioner:
    """One child, which starts at once and serves one program after another until it is closed."""

    def __init__(self) -> None:
        self._child: _Child | None = _Child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()

    def submit(self, request: Request) -> None:
        """Starts on a program, whose `result` comes next. A child that was lost is replaced."""
        if self._child and self._child.is_busy:
            self.close()
        self._child = self._child or _Child()
        with self._closed_on_failure():
            self._child.send(request)

    def result(self, devices: int) -> Partitioned:
        assert self._child
        with self._closed_on_failure():
            answer = self._child.answer(devices)
        if isinstance(answer, str):
            raise PartitionError(f"XLA cannot partition the program: {_one_line(answer)}")
        return answer

    @contextlib.contextmanager
    def _closed_on_failure(self) -> Any:
        try:
            yield
        except BaseException:
            self.close()
            raise


class _Child:
    def __init__(self) -> None:
        spec = find_spec(PROCESS)
        assert spec and spec.origin
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the file's own folder off the path. In a session of its own it gets no Ctrl-C.
        self._process = subprocess.Popen(
            [sys.executable, "-P", spec.origin, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_environment(),
            start_new_session=True,
        )
        self._is_proven = self.is_busy = False
        self._write(known_module.REQUEST)

    def send(self, request: Request) -> None:
        if not self._is_proven:
            self._prove()
        self.is_busy = True
        self._write(request)

    def answer(self, devices: int) -> Partitioned | str:
        """A string is XLA's refusal."""
        if isinstance(answer := self._read(), bytes):
            answer = Partitioned(_summary(answer, devices), self._read())
        self.is_busy = False
        return answer if isinstance(answer, Partitioned) else str(answer)

    def end(self) -> None:
        self._process.kill()
        with self._log, contextlib.suppress(BrokenPipeError), self._process:
            pass

    def _read(self) -> Any:
        try:
            return pickle.load(_opened(self._process.stdout))
        except (EOFError, pickle.UnpicklingError):
            raise PartitionError(f"XLA's partitioner {self._cause_of_end()}") from None

    def _write(self, request: Request) -> None:
        # If it has ended, the missing answer tells.
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(tuple(request), _opened(self._process.stdin))
            _opened(self._process.stdin).flush()

    def _prove(self) -> None:
        try:
            answer = self.answer(known_module.REQUEST.devices)
        except PartitionError as error:
            raise UnsupportedJaxError.because(f"on a trial program, {error}") from None
        if isinstance(answer, str):
            raise UnsupportedJaxError.because(f"XLA refuses a trial program: {_one_line(answer)}")
        found = answer.summary
        sent = found.transfers
        lines = [0, *(found.frames[frame - 1].line for frame, _ in found.origins)]
        seen = {
            "collectives": [(c.kind, c.shape, c.runs, found.groups[c.groups]) for c in sent],
            "their lines": [lines[c.place[0]] for c in sent],
            "flops": [s.product.flops for r in found.regions for s in r.steps if s.product],
            "bytes of results": [each.bytes for each in found.results],
        }
        if seen != known_module.EXPECTED:
            raise UnsupportedJaxError.because(f"XLA's passes turn a trial program into {seen}")
        self._is_proven = True

    def _cause_of_end(self) -> str:
        status = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        fatal = [line for line in lines if re.match(r"F\d{4} |LLVM ERROR", line)]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if status == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        return f"ended ({how}): {_one_line((fatal or lines or ['it said nothing'])[-1])}"


def _opened(pipe: IO[bytes] | None) -> IO[bytes]:
    assert pipe
    return pipe


def _environment() -> dict[str, str]:
    """The caller's, less the settings of JAX and XLA, which are meant for another program."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    # It must find the same JAX as we did.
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
