"""The surroundings in which a subcommand runs the user's code."""

import importlib.util
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from xlaops._cli import loading, tracebacks
from xlaops._cli.errors import ProgramError, UsageError
from xlaops._jax import patching, stand_ins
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

        with _once_imported("jax", prepare):
            functions = list(map(loading.function, names))
        ask_for_cpus()
    return functions


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def _once_imported(name: str, act: Callable[[], None]) -> Iterator[None]:
    """Acts as soon as the module has been imported, which may be at once."""

    class Finder:
        is_searching = False

        def find_spec(
            self, wanted: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            if wanted != name or self.is_searching:
                return None
            self.is_searching = True
            try:
                spec = importlib.util.find_spec(name)
            finally:
                self.is_searching = False
            assert spec and spec.loader
            loader: Any = spec.loader

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                act()

            loader.exec_module = exec_module
            return spec

    if name in sys.modules:
        act()
    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
