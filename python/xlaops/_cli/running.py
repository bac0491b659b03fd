"""The surroundings in which a subcommand runs the user's code."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any

from xlaops._cli import loading, tracebacks
from xlaops._cli.errors import ProgramError, UsageError
from xlaops._jax import importing, patching, stand_ins
from xlaops._native import InvalidArgumentError
from xlaops._preflight.topologies import Topology

#: Each CPU device has threads of its own, so stand-ins serve for more.
MAX_CPU_DEVICES = 256


@contextmanager
def users_code(options: Namespace, verb: str = "traced") -> Iterator[None]:
    """Within it the user's code has its own `sys.argv`, and what it prints goes to stderr.

    If it fails or exits, a `ProgramError` says that it could not be `verb`. Print reports outside.
    """
    argv, sys.argv = sys.argv, [sys.argv[0], *getattr(options, "file_arguments", ())]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (UsageError, ProgramError):
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, InvalidArgumentError):
            if error.constraint == "build":
                raise UsageError(str(error).partition(": ")[2]) from None
            if not tracebacks.user_frames(error):
                raise
        in_full = getattr(options, "traceback", None)
        raise tracebacks.explained(error, f"{options.function} could not be {verb}", in_full) from (
            error
        )
    finally:
        sys.argv = argv


def load(*names: str, devices: int | Topology) -> list[Callable[..., Any]]:
    """Loads each `FILE:FUNCTION`, within `users_code`, for a slice or a count of CPU devices.

    A file sets its environment before JAX is imported, and sees those devices from then on.
    Afterwards JAX has that many CPU devices, up to `MAX_CPU_DEVICES`, unless it had started.
    """
    is_real = isinstance(devices, int) and devices <= MAX_CPU_DEVICES
    with ExitStack() as stack:

        def ask_for_cpus() -> None:
            import jax

            jax.config.update("jax_platforms", "cpu")
            if is_real:
                # It is too late if the file has started JAX with a count of its own.
                with suppress(RuntimeError):
                    jax.config.update("jax_num_cpu_devices", devices)

        def prepare() -> None:
            import jax

            ask_for_cpus()
            # One process stands for all, and has no cluster to look for.
            stack.enter_context(patching.replaced({(jax.distributed, "initialize"): _nothing}))
            if not is_real:
                absent = stand_ins.cpus(devices) if isinstance(devices, int) else devices.devices
                stack.enter_context(stand_ins.seen(absent))

        with importing.once_jax_is_imported(prepare):
            functions = list(map(loading.function, names))
        ask_for_cpus()
    return functions


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass
