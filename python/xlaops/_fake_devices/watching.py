"""The events of a program on fake devices that a command may want to hear of."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xlaops._fake_devices.allocations import Allocation
    from xlaops._fake_devices.calls import Call


class Watcher:
    """Ignores every event. It is the watcher of a `build`, and the base of a script's."""

    #: Whether a whole script is running. Then a current mesh is the program's own choice, and a
    #: scalar that is not known reads as a placeholder, since the report can list it.
    is_script = False
    #: What to do about an array whose contents were needed.
    advice = (
        "Make the weights under jax.eval_shape, and pass "
        "jax.ShapeDtypeStruct(shape, dtype, sharding=...) for each."
    )

    def __init__(self) -> None:
        self.was_asked_for_process_index = False
        #: What processes hand to each other, by key.
        self.shared_values: dict[str, Any] = {}
        self.broadcasts = itertools.count()

    def calling(self, call: "Call", operands: Sequence[Any]) -> None:
        """A computation is about to be launched."""

    def compiled(self, call: "Call") -> None:
        """A function has been compiled ahead of time."""

    def placed(self, operation: str, allocation: "Allocation") -> None:
        """An array has been put on devices, with no computation."""

    def synchronizing(self, operation: str, shared: Any = None) -> None:
        """This process waits for all the others. JAX requires `shared` to be equal on all."""

    def left_out(self, message: str) -> None:
        """The program got less than it would on real devices, at the line that is running."""


class _ThreadState(threading.local):
    is_muted = False


_THREAD = _ThreadState()
_IGNORING = Watcher()
_WATCHERS = [_IGNORING]


def current() -> Watcher:
    return _IGNORING if _THREAD.is_muted else _WATCHERS[-1]


@contextmanager
def by(watcher: Watcher) -> Iterator[None]:
    """The watcher hears from all threads."""
    _WATCHERS.append(watcher)
    try:
        yield
    finally:
        _WATCHERS.remove(watcher)


@contextmanager
def muted() -> Iterator[None]:
    """What this thread does within the block is our own work, and not the program's."""
    before, _THREAD.is_muted = _THREAD.is_muted, True
    try:
        yield
    finally:
        _THREAD.is_muted = before
