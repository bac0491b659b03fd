"""The named axis along which replicas run, as a collective finds it."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax

from xlaops._native import MAX_REPLICAS, InvalidArgumentError, refusal

DEFAULT_AXIS = "replica"


class Debugger:
    """Carries an error from a run-time check to the caller of `replicate`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._errors: list[InvalidArgumentError] | None = None

    def report(self, error: InvalidArgumentError) -> None:
        errors = self._errors
        if errors is None:
            # Nobody waits, as under an outer jit, so it must travel inside XLA's own error.
            raise error
        errors.append(error)

    @contextmanager
    def watching(self) -> Iterator[None]:
        errors: list[InvalidArgumentError] = []
        with self._lock:
            self._errors = errors
            try:
                yield
            finally:
                self._errors = None
        if errors:
            raise errors[0]


@dataclass(frozen=True)
class Binding:
    """What one `replicate` tells the ops inside it."""

    name: Hashable
    debugger: Debugger | None


# Part of the key of every jit, so a function traced under one binding is not reused in another.
BINDINGS: Any = jax.make_user_context(())


@dataclass(frozen=True)
class Axis:
    name: Any
    #: None where no replicas are running.
    size: int | None
    debugger: Debugger | None


NO_AXIS = Axis(DEFAULT_AXIS, None, None)


def find_axis(op: str, name: Hashable | None) -> Axis:
    bindings: tuple[Binding, ...] = BINDINGS.value
    if name is None:
        name = bindings[-1].name if bindings else DEFAULT_AXIS
    names = tuple(name) if isinstance(name, list | tuple) else (name,)
    if not names or not all(
        isinstance(entry, Hashable) and not isinstance(entry, int) for entry in names
    ):
        raise refusal(op, "type", "axis_name must be the name of an axis, or a tuple of names")
    name = names if len(names) > 1 else names[0]
    try:
        size = lax.axis_size(name)
    except NameError:
        return Axis(name, None, None)
    if size > MAX_REPLICAS:
        raise refusal(op, "limit", f"{size} replicas are past the limit of {MAX_REPLICAS}")
    return Axis(name, size, next((b.debugger for b in bindings if b.debugger), None))


def require_replicas(op: str, axis: Axis) -> None:
    if axis.size is None:
        advice = "call it under xlaops.replicate, or give axis_name in shard_map, pmap or vmap"
        raise refusal(op, "no_replicas", f"no replicas run along the axis {axis.name!r}; {advice}")
