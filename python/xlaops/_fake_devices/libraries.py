"""Applies the patches for other libraries once a script has imported them.

This loads no JAX, and must be entered before the script starts: a library may be what imports JAX.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from xlaops._jax import importing, patching

ORBAX, ORBAX_V1 = "orbax.checkpoint", "orbax.checkpoint.experimental.v1"


@contextmanager
def patched() -> Iterator[None]:
    with ExitStack() as stack:

        def apply(name: str) -> None:
            from xlaops._fake_devices import patches

            stack.enter_context(patching.replaced(patches.LIBRARIES[name](sys.modules[name])))

        for name in (ORBAX, ORBAX_V1):
            stack.enter_context(importing.once_imported(name, functools.partial(apply, name)))
        yield
