"""Child processes that call functions for their parent, and that never outlive it.

XLA may abort, and a user's script may exit or change global state, so both run in a `Child`. The
standard library's pools do not serve here: their workers import the caller's `__main__` again, go
on when the caller is killed, and cannot be stopped in the middle of a call.
"""

import contextlib
import os
import pickle
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

import cloudpickle

Result = TypeVar("Result")

#: The caller's `sys.path` follows the child's own, since xlaops may be found only there.
_START = f"import sys; sys.path += sys.argv[3:]; from {__name__} import _serve; _serve()"
_SECONDS_BETWEEN_CHECKS = 0.25
_LOG_TAIL_BYTES = 1 << 16
#: In a child, the connection to its parent. Threads take turns to use it.
_parent: "Connection[Any, Any] | None" = None
_turn = threading.Lock()


class ChildEndedError(RuntimeError):
    """A child process ended in the middle of a call. The message completes "The process ..."."""


class Child:
    """A new Python process, which starts at once and serves one call at a time until it is closed.

    It has imported no JAX, and reads nothing from the terminal. What it prints goes to this
    process's stderr unless it is `quiet`. Ctrl-C reaches only the parent, which then closes it.
    """

    def __init__(self, *, env: Mapping[str, str] | None = None, quiet: bool = True) -> None:
        self._log = tempfile.TemporaryFile() if quiet else None  # noqa: SIM115
        near, far = socket.socketpair()
        self._connection: Connection[Any, Any] = Connection(near.detach())
        with far:
            words = str(far.fileno()), str(os.getpid()), *map(str, sys.path)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *words],
                stdin=subprocess.DEVNULL,
                stdout=self._log or 2,
                stderr=subprocess.STDOUT,
                env=env,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        function: Callable[..., Result],
        *args: Any,
        on_request: Callable[[Any], Any] | None = None,
    ) -> Result:
        """Returns what `function(*args)` returns in the child, or raises what it raises."""
        self.submit(function, *args)
        result: Result = self.result(on_request)
        return result

    def submit(self, function: Callable[..., Any], *args: Any) -> None:
        """Starts a call, whose `result` must be fetched before the next one's."""
        self._send((function, args))

    def result(self, on_request: Callable[[Any], Any] | None = None) -> Any:
        """Waits for the call to end. Meanwhile `on_request` answers the child's `ask_parent`."""
        while True:
            kind, value = self._receive()
            if kind == "returned":
                return value
            if kind == "raised":
                raise value
            self._send(on_request(value) if on_request else None)

    def kill(self) -> None:
        """Ends the child and the processes that it forked. Any thread may call this."""
        if self._process.returncode is None:
            # macOS refuses to signal a group in which all have ended.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()
        if self._log:
            self._log.close()

    def _send(self, message: object) -> None:
        # If the child has ended, `_receive` says how.
        with contextlib.suppress(ConnectionError):
            self._connection.send_bytes(cloudpickle.dumps(message))

    def _receive(self) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            # A process that the child forked may hold the connection open after the child's end.
            while not self._connection.poll(_SECONDS_BETWEEN_CHECKS):
                if self._process.poll() is not None and not self._connection.poll():
                    raise EOFError
            return self._connection.recv()
        status = self._process.wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        raise ChildEndedError(_how_it_ended(status, self._last_output()))

    def _last_output(self) -> str:
        if not self._log:
            return ""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


def ask_parent(question: object) -> Any:
    """In a child, returns what the `on_request` of the parent's call answers."""
    assert _parent
    with _turn:
        _parent.send_bytes(cloudpickle.dumps(("asked", question)))
        return _parent.recv()


def _how_it_ended(status: int, output: str) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    lines = output.strip().splitlines()
    # After a fatal error, XLA and LLVM go on to print a stack.
    lines = [line for line in lines if re.match(r"F\d{4} |LLVM ERROR", line)] or lines
    return f"ended ({how}): {lines[-1]}" if lines else f"ended ({how})"


def _serve() -> None:
    """Runs a child, until its parent closes it or ends."""
    global _parent
    _parent = Connection(int(sys.argv[1]))
    os.set_inheritable(_parent.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_end_with, args=[int(sys.argv[2])], daemon=True).start()
    del sys.argv[1:]
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            answer = _answer(_parent.recv_bytes())
            # The parent may kill this process as soon as it has the answer.
            for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            with _turn:
                _parent.send_bytes(answer)
    os.killpg(0, signal.SIGKILL)


def _answer(call: bytes) -> bytes:
    """Makes a pickled call, and pickles what it returns or raises."""
    try:
        function, args = pickle.loads(call)
        return bytes(cloudpickle.dumps(("returned", function(*args))))
    except BaseException as error:
        text = "".join(traceback.format_exception(error)).rstrip()
        error.add_note(f"In a child process:\n{text}")
        try:
            pickle.loads(answer := bytes(cloudpickle.dumps(("raised", error))))
        # An exception with arguments of its own may fail to pickle, or to unpickle, in any way.
        except Exception:
            return pickle.dumps(("raised", RuntimeError(f"in a child process:\n{text}")))
        return answer


def _end_with(parent: int) -> None:
    """Ends this process and its forks when the parent is gone, since a killed parent cannot."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    os.killpg(0, signal.SIGKILL)
