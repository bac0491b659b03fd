"""What `xlaops.testing.enable` changes in JAX."""

import functools

import jax

from xlaops._testing import empty, examples, exchange, gradient


@functools.cache
def _install() -> None:
    exchange.install()
    examples.install()
    gradient.install()
    empty.install()
    # What was compiled before would go on as it was.
    jax.clear_caches()


def enable() -> None:
    """Makes CPU devices a strict stand-in for a TPU, for the rest of the process.

    `lax.ragged_all_to_all` runs, and raises if its shapes or offsets are wrong. `lax.empty` gives
    NaN, or a dtype's largest value where it has no NaN. Programs for other devices do not change.
    """
    _install()
