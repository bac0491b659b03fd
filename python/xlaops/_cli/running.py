"""The surroundings in which a subcommand runs the user's code."""

import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from typing import Any

from xlaops._cli import exiting
from xlaops._diagnostics import locations
from xlaops._fake_devices.devices import cpus
from xlaops._jax import cpu_start, importing
from xlaops._native import InvalidArgumentError
from xlaops._program import loading, tracebacks
from xlaops._program.errors import ProgramError, UsageError
from xlaops._program.topologies import Topology

#: Each CPU device has threads of its own, so a larger mesh gets fake devices.
MAX_CPU_DEVICES = 256


@contextmanager
def users_code(options: Namespace, verb: str = "traced") -> Iterator[None]:
    """Runs the block as the user's code. What it prints goes to stderr, so print reports outside.

    If it fails or exits, a `ProgramError` says that the function could not be `verb`.
    """
    try:
        with as_a_script(getattr(options, "file_arguments", ())):
            yield
    except (UsageError, ProgramError, KeyboardInterrupt):
        raise
    except BaseException as error:
        if isinstance(error, InvalidArgumentError):
            if error.constraint == "build":
                raise UsageError(str(error).partition(": ")[2]) from None
            if not locations.stack_of_error(error):
                raise
        hint = "--traceback shows all the frames" if "traceback" in options else ""
        if hint and options.traceback:
            hint = ""
            traceback.print_exception(error)
        heading = f"{options.function} could not be {verb}"
        raise tracebacks.explained(error, heading, hint=hint) from None


@contextmanager
def as_a_script(arguments: Sequence[str] = ()) -> Iterator[None]:
    """The code within has a command line and a directory of its own, and prints to stderr."""
    argv, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        with redirect_stdout(sys.stderr), chdir("."), exiting.no_way_out():
            yield
    finally:
        sys.argv = argv


def load(
    *names: str, devices: int | Topology, disguise: Topology | None = None
) -> list[Callable[..., Any]]:
    """Loads each `FILE:FUNCTION`, within `users_code`, for a slice or a count of CPU devices.

    A file sets its environment before JAX is imported, and sees those devices from then on.
    Afterwards JAX has that many CPU devices, up to `MAX_CPU_DEVICES`, unless it had started or
    the file asked for more. While it loads, those pass for the chips of `disguise`.
    """
    count = devices if isinstance(devices, int) and devices <= MAX_CPU_DEVICES else None
    if "jax" not in sys.modules:
        # The command line overrules the shell.
        cpu_start.forget_count()
    with ExitStack() as stack:

        def prepare() -> None:
            from xlaops._fake_devices import patches

            stack.enter_context(cpu_start.on_cpu_alone())
            stack.enter_context(patches.in_no_cluster())
            if count:
                stack.enter_context(cpu_start.choosing_count(lambda asked: max(asked or 1, count)))
                if disguise:
                    stack.enter_context(patches.disguised_as(disguise.devices[0]))
            else:
                fakes = cpus(devices) if isinstance(devices, int) else devices.devices
                stack.enter_context(patches.seen(fakes))

        with importing.once_jax_is_imported(prepare):
            functions = list(map(loading.function, names))
            import jax
        # Start the backend while we can still choose its platform and its count of devices.
        jax.devices("cpu")
    return functions
