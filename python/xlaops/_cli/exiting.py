"""Keeps the user's code from choosing the exit status, or from keeping the process alive."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlaops._jax import patching

#: How long the user's threads may go on after the report.
GRACE_SECONDS = 2.0
_UNTIL_THE_END = ExitStack()


@contextmanager
def no_way_out() -> Iterator[None]:
    """Turns `os._exit` and `os.exec*` into `SystemExit`, except in a forked child."""
    process, thread = os.getpid(), threading.get_ident()

    def leave(own: Any, status: int) -> None:
        if os.getpid() != process:
            own(status)
        if threading.get_ident() != thread:
            print(f"xlaops: a thread ended the process with {status}, too early", file=sys.stderr)
            own(1)
        raise SystemExit(status)

    def replace(own: Any, path: Any, *rest: Any) -> None:
        if os.getpid() != process:
            own(path, *rest)
        raise SystemExit(f"a call of {path}")

    try:
        with patching.replaced(
            {(os, "_exit"): leave, (os, "execv"): replace, (os, "execve"): replace}
        ):
            yield
    except SystemExit as error:
        if os.getpid() != process:
            # It would go on to print a second report.
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        raise


def settle(status: int) -> None:
    """Makes the process end with this status, whatever its exit handlers and threads do."""
    process = os.getpid()

    def leave(own: Any, wanted: int) -> None:
        own(status if os.getpid() == process else wanted)

    _UNTIL_THE_END.enter_context(patching.replaced({(os, "_exit"): leave}))
    # Python would wait for them, and the `__main__` block that stops them has not run.
    others = [thread for thread in threading.enumerate()[1:] if not thread.daemon]

    def watch() -> None:
        time.sleep(GRACE_SECONDS)
        if any(thread.is_alive() for thread in others):
            os._exit(status)

    if others:
        threading.Thread(target=watch, daemon=True).start()
