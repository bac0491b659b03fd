"""Says on stderr what a long comparison is doing. A short one says nothing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 5.0


@contextmanager
def shown(subject: str) -> Iterator[Callable[[str], None]]:
    """Gives a function to call at the start of each stage."""
    start, is_done, stage = time.monotonic(), threading.Event(), ["starting"]

    def watch() -> None:
        said = None
        while not is_done.wait(QUIET_SECONDS if said is None else QUIET_SECONDS / 5):
            if said != stage[0]:
                said = stage[0]
                seconds = time.monotonic() - start
                print(f"xlaops compare: {subject}: {said} ({seconds:.0f} s)", file=sys.stderr)

    def tell(text: str) -> None:
        stage[0] = text

    # Compiling holds this thread for minutes, so another one speaks.
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield tell
    finally:
        is_done.set()
        watcher.join()
