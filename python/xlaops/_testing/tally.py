"""The exchanges that were checked, and the refusals that nobody has heard of."""

import threading

from xlaops._jax import cpu_runtime

OP = "lax.ragged_all_to_all"


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.checked = self.refused = 0
        #: Whether a program with an exchange has been lowered, and so may be running.
        self.is_in_use = False
        self._listener: int | None = None
        self._unheard: list[str] = []

    def count(self, refusal: str | None = None) -> None:
        with self._lock:
            self.checked += 1
            self.refused += bool(refusal)
            # A program on the caller's own thread raises from the call, perhaps as a ValueError.
            if refusal and self._listener not in (None, threading.get_ident()):
                self._unheard.append(refusal)

    def listen(self) -> None:
        """From now on a refusal is kept until its error reaches Python, or `take_unheard`."""
        if self._listener is None:
            cpu_runtime.tell_of_errors(self._hear)
        self._listener = threading.get_ident()

    def _hear(self, message: str) -> None:
        # One error speaks for all that were launched before it, such as the later steps of a loop.
        if f"{OP}: " in message:
            self.take_unheard()

    def take_unheard(self) -> list[str]:
        """It first waits for the programs that are running."""
        if self.is_in_use:
            cpu_runtime.wait()
        with self._lock:
            unheard, self._unheard = self._unheard, []
        return unheard


TALLY = Tally()
