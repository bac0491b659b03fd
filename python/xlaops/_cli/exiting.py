"""The user's code does not choose the exit status, nor keep the process from ending."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlaops._jax import patching

#: For the threads that are left to end by themselves.
GRACE_SECONDS = 2.0
_UNTIL_THE_END = ExitStack()


@contextmanager
def no_way_out() -> Iterator[None]:
    """What would end the process with no report raises. A forked child ends as it likes."""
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
    """The process ends with this status, whatever its exit handlers and other threads do."""
    process = os.getpid()

    def leave(own: Any, wanted: int) -> None:
        own(status if os.getpid() == process else wanted)

    _UNTIL_THE_END.enter_context(patching.replaced({(os, "_exit"): leave}))
    # Python would wait for them, and the `__main__` block that stops them has not run.
    others = [each for each in threading.enumerate()[1:] if not each.daemon]

    def watch() -> None:
        time.sleep(GRACE_SECONDS)
        if any(each.is_alive() for each in others):
            os._exit(status)

    if others:
        threading.Thread(target=watch, daemon=True).start()
