"""How far a long task has got, on stderr: a bar on a terminal, and now and then a line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

SECONDS_BETWEEN_LINES = 10.0


class Bar:
    """Any thread may use it."""

    def __init__(self, display: progress.Progress, total: int, things: str) -> None:
        self._display, self._last_line = display, time.monotonic()
        self._id = display.add_task(things, total=total)

    def advance(self) -> None:
        self._display.advance(self._id)
        if self._display.disable and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            (task,), self._last_line = self._display.tasks, time.monotonic()
            self.note(f"{task.completed:.0f} of {task.total:.0f} {task.description}")

    def note(self, text: str) -> None:
        self._display.console.out(text, highlight=False)


@contextmanager
def progress_bar(total: int, things: str) -> Iterator[Bar]:
    console = Console(stderr=True, force_jupyter=False)
    display = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        # What the user's code prints may share the terminal, but not a pipe, with the bar.
        redirect_stdout=Console().is_terminal,
        disable=not console.is_interactive,
    )
    bar = Bar(display, total, things)
    if display.disable:
        # Some releases of rich print an empty line when even a disabled display stops.
        yield bar
        return
    with display:
        yield bar
