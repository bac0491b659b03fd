"""Shows how far a long task has got, on stderr: live on a terminal, and as lines in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from xlaops._diagnostics.source_text import printable

#: A log gets a line at most this often, so a short task prints nothing.
SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """The state of one task. Any thread may update it."""

    def __init__(self, display: progress.Progress, subject: str, total: int | None) -> None:
        self._display, self._subject = display, subject
        self._id = display.add_task(printable(subject), total=total)

    def stage(self, text: str) -> None:
        """Says what the task is doing from now on."""
        self._display.update(self._id, description=printable(f"{self._subject}: {text}"))

    def advance(self) -> None:
        """Counts one more of the task's `total` as done."""
        self._display.advance(self._id)

    def note(self, text: str) -> None:
        """Prints a line that stays."""
        self._display.console.out(text, highlight=False)

    def __str__(self) -> str:
        (task,) = self._display.tasks
        count = f": {task.completed:.0f} of {task.total:.0f}" if task.total else ""
        return task.description + count


@contextmanager
def shown(subject: str, total: int | None = None) -> Iterator[Progress]:
    """Shows a task while the block runs. With a `total` it has a bar."""
    console = Console(stderr=True, force_jupyter=False)
    bar = (progress.BarColumn(), progress.MofNCompleteColumn()) if total else ()
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *bar,
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        # What the user's code prints may share the terminal with the display, but not a pipe.
        redirect_stdout=Console().is_terminal,
        disable=not console.is_interactive,
    )
    task = Progress(display, subject, total)
    with display if console.is_interactive else _logged(task):
        yield task


@contextmanager
def _logged(task: Progress) -> Iterator[None]:
    start, is_done = time.monotonic(), threading.Event()

    def watch() -> None:
        said = None
        while not is_done.wait(SECONDS_BETWEEN_LINES):
            if said != (said := str(task)):
                task.note(f"{said} ({time.monotonic() - start:.0f} s)")

    # Compiling can hold the task's own thread for minutes, so another one prints.
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
