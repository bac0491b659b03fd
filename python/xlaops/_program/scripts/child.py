"""Lives in a process of the user's command: sets up the fake devices, and reports how it ends.

Nothing here imports JAX. The script does, after it has set its environment.
"""

import atexit
import os
import pkgutil
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from xlaops._diagnostics import locations, source_text
from xlaops._diagnostics.locations import Location
from xlaops._fake_devices import libraries
from xlaops._jax import cpu_start, importing, patching
from xlaops._program import tracebacks
from xlaops._program.scripts import exchange
from xlaops._program.scripts.exchange import Outcome, Request

if TYPE_CHECKING:
    from xlaops._program.scripts.recording import Recording

_SECONDS_BETWEEN_LOOKS = 0.25
#: It is ignored by default, and no trainer has a use for it.
_FREEZE = signal.SIGURG


def start() -> None:
    folder = Path(os.environ[exchange.FOLDER_VARIABLE])
    if request := exchange.read(folder / exchange.REQUEST):
        _Process(folder, request).install()


def _wait_forever(*_: object) -> NoReturn:
    while True:
        time.sleep(60)


class _Process:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder, self._request, self._id = folder, request, os.getpid()
        self._patches = ExitStack()
        self._recording: Recording | None = None
        #: The error that was being handled when the script called `sys.exit`.
        self._cause_of_exit: BaseException | None = None
        self._ending = threading.Lock()
        self._stage: str | None = None

    def install(self) -> None:
        enter = self._patches.enter_context
        enter(importing.once_jax_is_imported(self._set_up_jax))
        enter(libraries.patched())
        ends: patching.Replacements = {
            (sys, "excepthook"): self._on_uncaught_error,
            (threading, "excepthook"): self._on_error_in_thread,
            (sys, "exit"): self._on_exit,
            (os, "_exit"): self._on_sudden_exit,
        }
        enter(patching.replaced(ends))
        # It is registered first, so it runs last.
        atexit.register(self._at_exit)
        signal.signal(_FREEZE, lambda *_: self._ending.locked() and _wait_forever())
        threading.Thread(target=self._keep_watch, daemon=True, name="xlaops").start()

    def _set_up_jax(self) -> None:
        self._patches.enter_context(cpu_start.on_cpu_alone())
        import jax

        from xlaops._fake_devices import patches
        from xlaops._program.scripts.recording import Recording

        # The script's cache would fill with our tiny programs, and JAX's frames say what failed.
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_traceback_filtering", "off")
        self._recording = Recording(self._request, self._at_step)
        devices = self._request.topology.devices
        self._patches.enter_context(patches.for_script(devices, self._recording))

    def _keep_watch(self) -> None:
        """Says where the script is, and ends it if xlaops itself has been killed."""
        said = None
        while _is_running(self._request.parent):
            if self._recording and said != (said := self._stage or self._position()):
                with suppress(OSError):
                    exchange.write(self._folder / exchange.STATUS, said)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        exchange.kill_processes(os.getpid(), group=os.getpgid(0))
        shutil.rmtree(self._folder, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def _position(self) -> str:
        from xlaops._fake_devices.allocations import LEDGER

        # A frame that we hold keeps its arrays alive, so nothing may be counted meanwhile.
        with LEDGER.lock:
            line = _line_of(sys._current_frames().get(threading.main_thread().ident or 0))
        running = f"running {source_text.label(line)}" if line else "running"
        last_call = self._recording and self._recording.last_call
        return f"{running}, after a call of {last_call}" if last_call else running

    def _at_step(self, failure: str | None) -> NoReturn:
        """Analyses the step, or says why there will be none. No more of the script runs."""
        self._end(exchange.FINAL, Outcome(failure=failure))
        _wait_forever()

    def _end(self, name: str, outcome: Outcome, error: BaseException | None = None) -> None:
        if not self._ending.acquire(blocking=False):
            _wait_forever()
        main = threading.main_thread()
        if main.ident and threading.current_thread() is not main:
            signal.pthread_kill(main.ident, _FREEZE)
        result = None
        if recording := self._recording:
            recording.stop(error)
            subject = f"the step, {recording.step.name}" if recording.step else "its calls so far"
            self._stage = f"looking at {subject}"
            # The processes that the analysis starts are ours, and no part of the script.
            for variable in (exchange.FOLDER_VARIABLE, exchange.PLATFORM_VARIABLE):
                os.environ.pop(variable, None)
            try:
                result = recording.analysed(pkgutil.resolve_name(self._request.analysis))
            except Exception as later:
                error = error or later
        failure, source = outcome.failure, None
        if error:
            failure, source = self._explained(error)
        if name == exchange.LAST:
            # Once this process has ended, a child in a session of its own could not be found.
            exchange.kill_processes(os.getpid())
        exchange.write(
            self._folder / name, Outcome(result, failure, source, outcome.ran_to_end and not error)
        )

    def _explained(self, error: BaseException) -> tuple[str, Location | None]:
        hint = "--traceback shows all the frames"
        if self._request.shows_traceback:
            hint = ""
            traceback.print_exception(error)
        if self._recording:
            self._recording.annotate(error)
        return tracebacks.described(error, hint=hint)

    def _on_uncaught_error(self, own: Any, kind: Any, error: BaseException, frames: Any) -> None:
        if os.getpid() != self._id or not self._recording:
            # This may be a helper, whose failure the command survives.
            own(kind, error, frames)
        if os.getpid() != self._id:
            return
        self._end(exchange.LAST, Outcome(), error)
        # Python would now wait for the script's threads, and run its exit handlers.
        patching.own(os, "_exit")(1)

    def _on_error_in_thread(self, own: Any, failure: Any) -> None:
        """A loader that dies in JAX leaves the script waiting for a batch for ever."""
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(failure.exc_traceback))
        if self._recording and any(map(_handles_arrays, files)):
            self._end(exchange.FINAL, Outcome(), failure.exc_value)
            _wait_forever()
        own(failure)

    def _on_exit(self, own: Any, status: Any = None) -> None:
        # Launchers such as Hydra catch an error, print it and exit.
        self._cause_of_exit = sys.exception() if status else None
        own(status)

    def _on_sudden_exit(self, own: Any, status: int) -> None:
        self._at_exit()
        own(status)

    def _at_exit(self) -> None:
        if os.getpid() != self._id or not self._recording:
            return
        # A script may have set an exception hook of its own.
        if error := self._cause_of_exit or getattr(sys, "last_value", None):
            self._end(exchange.LAST, Outcome(), error)
        elif self._recording.take_compiled_step():
            self._end(exchange.LAST, Outcome(ran_to_end=True))
        # A helper process that made no call must not hide what the script itself reported.
        elif self._recording.calls or not (self._folder / exchange.LAST).exists():
            self._end(
                exchange.LAST, Outcome(failure=self._recording.without_step(), ran_to_end=True)
            )


def _handles_arrays(path: str) -> bool:
    return locations.is_in_jax(path) or (
        "_fake_devices" in path and not path.endswith("threads.py")
    )


def _line_of(frame: FrameType | None) -> Location:
    frames = list(traceback.walk_stack(frame)) if frame else []
    return locations.locate(locations.stack_of_frames(reversed(frames)))


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True
