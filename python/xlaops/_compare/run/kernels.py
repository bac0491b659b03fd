"""Runs Pallas kernels in Pallas' TPU interpreter, which checks bounds and races.

The interpreter emulates a chip's memories and semaphores through callbacks. JAX has no public way
to hear what it finds or to stop it, so all that relies on its internals is in this file.
"""

import dataclasses
import functools
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import ClosedJaxpr, JaxprEqn

from xlaops._compare.rules import kernel_fault
from xlaops._compare.run.faults import RunFault
from xlaops._diagnostics.locations import NOWHERE, Location
from xlaops._jax import importing, patching
from xlaops._jaxpr import jaxprs, kernels, stacks, views, walk
from xlaops._jaxpr.primitives import KERNELS

#: A kernel in which no device has moved for this long is taken to be deadlocked.
SECONDS_OF_DEADLOCK = 20.0
#: As `interpret=`, any true value selects the generic interpreter. This one is told from `True`.
_WHEN_RUN_EAGERLY = "generic"


def _tpu() -> Any:
    """Pallas is slow to import, so it is left to the programs that use it."""
    return importlib.import_module("jax.experimental.pallas.tpu")


def _interpreter_module(name: str) -> Any:
    package = _tpu().InterpretParams.__module__.rpartition(".")[0]
    return sys.modules[f"{package}.{name}"]


@contextmanager
def runnable_eagerly() -> Iterator[None]:
    """Lets a `build` run kernels, as it does when it initialises a model by calling it."""
    with ExitStack() as stack:

        def force() -> None:
            stack.enter_context(_tpu().force_tpu_interpret_mode(_WHEN_RUN_EAGERLY))

        with importing.once_imported("jax.experimental.pallas", force):
            yield


def interpreted(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Switches each kernel to the TPU interpreter.

    That is done after tracing, since `jax.checkpoint` cannot differentiate the callbacks.
    """
    if not any(equation.primitive in KERNELS for equation in walk.equations(closed)):
        return closed
    locator, unchecked = stacks.locator_for(closed), skippable(closed)
    effects = jax.make_jaxpr(
        lambda: [io_callback(lambda: None, None, ordered=ordered) for ordered in (True, False)]
    )().effects

    def edit(equation: JaxprEqn) -> Any:
        if equation.primitive not in KERNELS or equation.params["interpret"] is True:
            return equation
        if equation in unchecked:
            return equation.replace(params=equation.params | {"interpret": True})
        recorder = functools.partial(_enter_grid_point, locator.locate(stacks.stack_of(equation)))
        options = _tpu().InterpretParams(detect_races=True, grid_point_recorder=recorder)
        parameters = _with_readable_semantics(equation.params) | {"interpret": options}
        return equation.replace(params=parameters, effects={*equation.effects, *effects})

    return walk.rewritten(closed, edit)


def _with_readable_semantics(parameters: dict[str, Any]) -> dict[str, Any]:
    """The interpreter, unlike Mosaic, wants the parallel dimensions first, with those of `vmap`."""
    options: Any = parameters.get("compiler_params")
    if not getattr(options, "dimension_semantics", None) or "grid_mapping" not in parameters:
        return parameters
    given, rank = options.dimension_semantics, len(parameters["grid_mapping"].grid)
    is_parallel = [kind in ("parallel", _tpu().PARALLEL) for kind in given]
    count = rank - len(given) + [*is_parallel, False].index(False)
    semantics = ("parallel",) * count + ("arbitrary",) * (rank - count)
    return parameters | {
        "compiler_params": dataclasses.replace(options, dimension_semantics=semantics)
    }


def skippable(closed: ClosedJaxpr) -> set[JaxprEqn]:
    """Finds the local kernels that only some devices may run. The interpreter waits for all."""

    def enter(equation: JaxprEqn, context: tuple[bool, bool]) -> tuple[bool, bool]:
        is_manual, may_be_skipped = context
        view = views.view(equation)
        chooses = isinstance(view, views.While) or (
            isinstance(view, views.Cond) and len(view.branches) > 1
        )
        return is_manual or isinstance(view, views.ShardMap), may_be_skipped or (
            is_manual and chooses
        )

    return {
        equation
        for equation, (_, may_be_skipped) in walk.with_context(closed, (False, False), enter)
        if may_be_skipped
        and equation.primitive in KERNELS
        and kernels.read(equation).traffic_axes == frozenset()
        and not any(jaxprs.varying(atom.aval) for atom in equation.invars)
    }


def _enter_grid_point(source: Location, token: Any, *_: Any) -> Any:
    _WATCH.source = source
    return token


@dataclasses.dataclass
class _Watch:
    """What the interpreter is doing. It has one state for the whole process, and so has this."""

    #: The call of the kernel that ran last.
    source: Location = NOWHERE
    failed_at: Location = NOWHERE
    #: Once an error has stopped the interpreter, its callbacks return zeros.
    error: Exception | None = None
    #: One entry for each callback that has not returned.
    waiting: list[None] = dataclasses.field(default_factory=list)
    last_progress: float = 0.0


_WATCH = _Watch()
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def watched() -> Iterator[None]:
    """Raises a `RunFault` at the end of a block in which a kernel raced, failed or deadlocked."""
    is_done = threading.Event()
    watchdog = threading.Thread(target=_end_deadlock, args=(is_done,), daemon=True)
    callbacks = sys.modules[io_callback.__module__]
    memory = _interpreter_module("shared_memory").SharedMemory
    races = _interpreter_module("race_detection_state")
    with (
        _ONE_AT_A_TIME,
        _x64_in_all_threads(),
        patching.replaced(
            {(callbacks, "io_callback_impl"): _call_back, (memory, "set_failed"): _stop_all_devices}
        ),
        mock.patch.object(races, "print", _raise_race, create=True),
    ):
        vars(_WATCH).update(vars(_Watch()))
        watchdog.start()
        try:
            yield
        finally:
            is_done.set()
            watchdog.join()
            _tpu().reset_tpu_interpret_mode_state()
        if _WATCH.error:
            raise RunFault(kernel_fault.of_report(str(_WATCH.error), _WATCH.failed_at))


@contextmanager
def _x64_in_all_threads() -> Iterator[None]:
    """Callbacks run in XLA's threads, where JAX would round their results to float32."""
    config: Any = jax.config
    before: list[bool] = []
    # Only a new thread reads the setting of the process, and not its own.
    reader = threading.Thread(target=lambda: before.append(config.jax_enable_x64))
    reader.start()
    reader.join()
    config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        config.update("jax_enable_x64", before[0])


def _call_back(call: Callable[..., Any], *arrays: Any, **parameters: Any) -> Any:
    """Runs a callback of the interpreter, and keeps its error from XLA.

    A device that raised would leave the others waiting at the next collective until XLA aborts.
    """
    function = getattr(parameters["callback"], "callback_func", None)
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    if ".pallas." not in module and module != __name__:
        return call(*arrays, **parameters)
    _WATCH.waiting.append(None)
    _WATCH.last_progress = time.monotonic()
    try:
        if _WATCH.error is None:
            # JAX would first copy the arrays to a device, which can wait for a thread for ever.
            return [np.asarray(result) for result in parameters["callback"](*map(np.array, arrays))]
    except Exception as error:
        _fail(error)
    finally:
        _WATCH.waiting.pop()
        _WATCH.last_progress = time.monotonic()
    return [np.zeros(aval.shape, aval.dtype) for aval in parameters["result_avals"]]


def _fail(error: Exception) -> None:
    """Keeps the first error. The later ones are those of the devices that it stopped."""
    if _WATCH.error is None:
        _WATCH.error, _WATCH.failed_at = error, _WATCH.source


def _stop_all_devices(
    set_failed: Callable[..., None], memory: Any, error: Exception, **_: Any
) -> None:
    """Replaces the interpreter's `set_failed`, in which a device waits for all the others."""
    _fail(error)
    set_failed(memory, error, top_level=False)
    memory.clean_up_barrier.abort()


def _end_deadlock(is_done: threading.Event) -> None:
    interpreter = _interpreter_module("interpret_pallas_call")
    while not is_done.wait(0.1):
        is_stuck = _WATCH.waiting and time.monotonic() - _WATCH.last_progress > SECONDS_OF_DEADLOCK
        if is_stuck and (memory := interpreter._shared_memory):
            memory.set_failed(
                TimeoutError("a device waits for a semaphore or a copy that never comes")
            )


def _raise_race(report: str) -> None:
    """Older interpreters print a race and go on."""
    raise RuntimeError(report)
