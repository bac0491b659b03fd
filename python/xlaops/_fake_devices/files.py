"""Keeps a file whole if a script opens it to save weights, and then finds that they have no data.

Opening a file for writing empties it. So that is put off until something is written.
"""

import io
import os
from typing import Any

from xlaops._fake_devices.placing import fetched
from xlaops._jax.patching import Function


class _Overwriter(io.BufferedWriter):
    """Empties the file at its first use, or when it is closed with no error."""

    is_emptied = False

    def _empty(self) -> None:
        if not self.is_emptied:
            self.is_emptied = True
            self.raw.truncate(0)

    def write(self, data: Any, /) -> int:
        self._empty()
        return super().write(data)

    def fileno(self) -> int:
        self._empty()
        return super().fileno()

    def __exit__(self, kind: Any, *rest: Any) -> None:
        self.is_emptied = self.is_emptied or kind is not None
        super().__exit__(kind, *rest)

    def close(self) -> None:
        if not self.closed:
            self._empty()
        super().close()


def open_file(own: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    is_plain = isinstance(file, str | os.PathLike) and not kwargs and args[:1] in ((), (-1,))
    if mode != "wb" or not is_plain or not os.path.isfile(file):
        return own(file, mode, *args, **kwargs)
    raw = io.FileIO(file, "wb", opener=lambda path, flags: os.open(path, flags & ~os.O_TRUNC))
    return _Overwriter(raw)


def save_arrays(own: Function, *args: Any, **kwargs: Any) -> Any:
    """NumPy would create the file before it reads the arrays."""
    return own(*map(fetched, args), **{name: fetched(value) for name, value in kwargs.items()})
