"""Tells a bug of xlaops from a failure of the user's program, so that it is never taken for one."""

from collections.abc import Iterator
from contextlib import contextmanager

NOTE = "xlaops: this is a bug in xlaops and not in your program; please report it"


@contextmanager
def blamed_on_xlaops() -> Iterator[None]:
    """Marks whatever the block raises. None of the user's code may run in it."""
    try:
        yield
    except Exception as error:
        error.add_note(NOTE)
        raise


def is_in_xlaops(error: BaseException) -> bool:
    """An error from a script's own process comes as a message, which includes its notes."""
    return NOTE in getattr(error, "__notes__", ()) or NOTE in str(error)
