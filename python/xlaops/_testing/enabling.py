"""The table of what `xlaops.testing.enable` and `xlaops.compare` change in JAX."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
from jax.interpreters import ad, batching

from xlaops._jax import lowering
from xlaops._jax.versions import HAS_OLD_RAGGED_RULES
from xlaops._testing import empty, examples, exchange, gradient
from xlaops._testing.exchange import ragged_p

#: Part of the key of every `jit`, so that what is compiled in `enabled` is not reused outside.
_CACHE_KEY: Any = jax.make_user_context(False)


class _Patches:
    """They are installed for their first user, and removed after their last."""

    def __init__(self) -> None:
        self._lock, self._undo, self._users = threading.Lock(), ExitStack(), 0

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._install()

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _install(self) -> None:
        # A cached lowering would give every exchange the line of the first.
        self._undo.callback(lowering.lower_for_cpu_alone(ragged_p, exchange.lower))
        self._undo.callback(lowering.lower_for_cpu_alone(empty.primitive(), empty.lower))
        self._wrap_rule(ad.primitive_transposes, gradient.transpose)
        self._wrap_rule(batching.fancy_primitive_batchers, examples.batch_exchange)
        bind = functools.partial(exchange.bind_with_origin, ragged_p.bind)
        if HAS_OLD_RAGGED_RULES:
            bind = functools.partial(gradient.bind_with_varying_result, bind)
        self._undo.enter_context(mock.patch.object(ragged_p, "bind", bind))

    def _wrap_rule(self, rules: Any, wrapper: Callable[..., Any]) -> None:
        self._undo.callback(rules.__setitem__, ragged_p, rules[ragged_p])
        rules[ragged_p] = functools.partial(wrapper, rules[ragged_p])


_PATCHES = _Patches()


@contextmanager
def enabled() -> Iterator[None]:
    """Has the effect of `enable` within the block."""
    _PATCHES.acquire()
    try:
        with _CACHE_KEY(True):
            yield
    finally:
        _PATCHES.release()


@functools.cache
def _enable_for_good() -> None:
    _PATCHES.acquire()
    # What was compiled before would go on as it was.
    jax.clear_caches()


def enable() -> None:
    """Makes CPU devices a strict stand-in for a TPU, for the rest of the process.

    `lax.ragged_all_to_all` runs, and raises if its shapes or offsets are wrong. `lax.empty` gives
    NaN, or a dtype's largest value where it has no NaN. Programs for other devices do not change.
    """
    _enable_for_good()
