"""Records what a script does on the fake devices, and recognises its step."""

import functools
import gc
import threading
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr
from jax.extend.core.primitives import jit_p
from jax.sharding import Mesh

from xlaops._diagnostics import locations, source_text, units
from xlaops._diagnostics.locations import Location, Locator
from xlaops._fake_devices import eager, on_cpu, patches, shardings, watching
from xlaops._fake_devices.allocations import LEDGER, Allocation
from xlaops._fake_devices.calls import Call
from xlaops._fake_devices.devices import is_fake
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jaxpr import jaxprs, stacks, walk
from xlaops._program.scripts import naming
from xlaops._program.scripts.exchange import Request
from xlaops._program.tracing import Input, TracedStep

Result = TypeVar("Result")
#: After this many jitted calls with nothing new, the script is taken to be serving for ever.
MAX_REPEATS = 10_000
_MAX_LISTED = 20


@dataclass
class Called:
    """A distinct call that the script made."""

    call: Call
    #: The devices that it runs on.
    mesh: Mesh
    #: JAX's record of the stack, from the time that the most memory was in use.
    traceback: Any
    #: The most that other arrays took on one of those devices while it ran.
    bytes_beside: int = 0
    #: False if its results are all small, or stay on the host.
    takes_memory: bool = False
    count: int = 0

    @property
    def closed_over(self) -> set[int]:
        """JAX passes the arrays that a function closes over as operands that have no names."""
        return {
            k for k, name in enumerate(self.call.jaxpr.jaxpr.debug_info.arg_names or ()) if not name
        }

    @property
    def name(self) -> str:
        return self.call.name

    @functools.cached_property
    def has_shard_map(self) -> bool:
        return any(x.primitive.name == "shard_map" for x in walk.equations(self.call.jaxpr))

    @functools.cached_property
    def is_users(self) -> bool:
        """Whether the script jitted the function, and not `jax.numpy`."""
        return self.call.is_users or self.has_shard_map

    def traced(self, names: list[str] | None = None) -> TracedStep:
        call = self.call
        given = names or call.jaxpr.jaxpr.debug_info.safe_arg_names(len(call.operands))
        inputs = [
            Input("" if k in self.closed_over else name or f"args[{k}]", operand)
            for k, (name, operand) in enumerate(zip(given, call.operands, strict=True))
        ]
        results = [f"result[{k}]" for k in range(len(call.jaxpr.out_avals))]
        mesh = None if call.mesh else self.mesh
        definition = stacks.definition_of(call.jaxpr.jaxpr)
        names = [name for name, _ in inputs]
        return TracedStep(
            call.jaxpr, inputs, results, definition, lambda: (call.traced(mesh), names)
        )


class Placed(NamedTuple):
    """The moment at which arrays that were put on a device first took more than it has."""

    operation: str
    traceback: Any
    bytes: int
    #: How many of those bytes were there before.
    bytes_beside: int


class Launch(NamedTuple):
    """Something that every process of a slice has to do, in the same order."""

    what: Call | str
    traceback: Any
    thread: int
    #: Of the value that must be the same on all of them.
    checksum: int = 0


class Recording(watching.Watcher):
    is_script = True
    advice = (
        "Skip that line for this run, for instance with one of the script's own flags, or choose "
        "an earlier call with --call."
    )

    def __init__(self, request: Request, at_step: Callable[[str | None], NoReturn]) -> None:
        super().__init__()
        self.topology, self.shared_values = request.topology, dict(request.shared_values)
        self._wanted, self._at_step = request.call, at_step
        #: By name, the functions that have been traced under it, each with its number.
        self._versions = defaultdict[str, dict[ClosedJaxpr, int]](dict)
        self.last_call: str | None = None
        #: The calls before the step, in the order of their first launch.
        self.calls: dict[Call, Called] = {}
        self.launches: list[Launch] = []
        self.overflow: Placed | None = None
        #: What stopped the script, if it failed.
        self.error: BaseException | None = None
        self.step: Called | None = None
        #: The call that is being analysed, which an error from now on is about.
        self.subject: Called | None = None
        #: The step with the names that its inputs have in the script.
        self.traced_step: TracedStep | None = None
        #: What lies on the step's fullest device beside its operands, with a name if it has one.
        self.kept: list[tuple[Allocation, str | None]] = []
        self._notes: list[tuple[str, Any]] = []
        self._compiled_step: Called | None = None
        self._repeats = 0
        self._is_stopped = False

    def calling(self, call: Call, operands: Sequence[Any]) -> None:
        self._wait_if_stopped()
        mesh = call.mesh or eager.default_placement().mesh
        assert isinstance(mesh, Mesh)
        traceback = source_info_util.current().traceback
        if is_fake(mesh) and shardings.process_count(mesh) > 1:
            _require_global_arrays(call, operands)
            self.launches.append(Launch(call, traceback, threading.get_ident()))
        if call not in self.calls and self._is_step(call):
            self._take_step(Called(call, mesh, traceback), operands)
            self._at_step(None)
        if call not in self.calls:
            self.calls[call], self._repeats = Called(call, mesh, traceback), 0
        called = self.calls[call]
        called.count += 1
        if is_fake(mesh) and not _is_small(call) and not eager.runs_on_host(call, operands):
            called.takes_memory = True
            _, beside = LEDGER.fullest_device(mesh, eager.own_allocations(call, operands))
            if beside > called.bytes_beside:
                called.bytes_beside, called.traceback, self._repeats = beside, traceback, 0
        if called.is_users:
            self._repeats += 1
            self.last_call = self._label(call)
        if self._repeats > MAX_REPEATS:
            self._at_step(self.without_step(f"it kept repeating {called.name}"))

    def compiled(self, call: Call) -> None:
        if not self._compiled_step and call.mesh and self._is_step(call):
            self._compiled_step = Called(call, call.mesh, source_info_util.current().traceback)

    def placed(self, operation: str, allocation: Allocation) -> None:
        self._wait_if_stopped()
        limit = self.topology.chip.bytes_limit
        if not self.overflow and LEDGER.fullest_device()[1] > limit:
            gc.collect()
            if (held := LEDGER.fullest_device()[1]) > limit:
                before = held - allocation.per_device
                self.overflow = Placed(operation, allocation.traceback, held, before)

    def synchronizing(self, operation: str, shared: Any = None) -> None:
        traceback = source_info_util.current().traceback
        self.launches.append(Launch(operation, traceback, threading.get_ident(), _checksum(shared)))

    def left_out(self, message: str) -> None:
        self._notes.append((message, source_info_util.current().traceback))

    def _wait_if_stopped(self) -> None:
        """Holds the script's other threads at their next use of JAX, once the step is found."""
        while self._is_stopped:
            time.sleep(60)

    def _is_step(self, call: Call) -> bool:
        label = self._label(call)
        # JAX knows a method by its own name alone.
        wanted = self._wanted and self._wanted.split(".")[-1].removesuffix(":1")
        return label == wanted if wanted else _has_backward_pass(call)

    def _label(self, call: Call) -> str:
        """A function that is traced again, as a server's is for decoding, is then `NAME:2`."""
        versions = self._versions[call.name]
        number = versions.setdefault(call.jaxpr, len(versions) + 1)
        return call.name if number == 1 else f"{call.name}:{number}"

    def _take_step(self, step: Called, operands: Sequence[Any]) -> None:
        self._is_stopped, self.step = True, step
        own = eager.own_allocations(step.call, operands)
        if LEDGER.fullest_device(step.mesh, own)[1]:
            gc.collect()
        device, step.bytes_beside = LEDGER.fullest_device(step.mesh, own)
        with watching.muted():
            variables = naming.Variables()
        self.kept = [
            (allocation, variables.name_of(allocation))
            for allocation in LEDGER.on_device(device)
            if allocation not in own
        ]
        names = step.call.jaxpr.jaxpr.debug_info.safe_arg_names(len(operands))
        self.traced_step = step.traced(list(map(variables.clearest_name, operands, names)))

    def take_compiled_step(self) -> bool:
        """Falls back on a step that the script compiled ahead of time and never called."""
        if step := self._compiled_step:
            self.step, self.traced_step = step, step.traced()
            message = "the arrays beside the step, which the script compiled and never called"
            self._notes.append((message, step.traceback))
        return step is not None

    def stop(self, error: BaseException | None) -> None:
        self._is_stopped, self.error, self.subject = True, error, self.step

    def analysed(self, analysis: Callable[["Recording"], Result]) -> Result:
        with watching.muted():
            return analysis(self)

    def annotate(self, error: BaseException) -> None:
        """Adds to an error what only the recording or the script's variables can tell."""
        with watching.muted():
            if uneven := naming.uneven_array(error):
                error.add_note(f"xlaops: {uneven}")
        patches.annotate(error)
        if self.subject and error is not self.error:
            line = self.line_of(self.subject.traceback)
            error.add_note(f"xlaops: this is about the call of {self.subject.name} at {line}")

    @functools.cached_property
    def _locator(self) -> Locator:
        return self.traced_step.locator if self.traced_step else Locator()

    def line_of(self, traceback: Any) -> Location:
        """Picks the script's own line, or one of the model's package if that is all there is."""
        stack = locations.stack_of_traceback(traceback)
        line = locations.locate(stack)
        # A console script has no suffix.
        is_own = line.path.endswith(".py") and not locations.installed_package(line.path)
        return line if is_own else self._locator.locate(stack)

    @property
    def notes(self) -> list[tuple[str, Location | None]]:
        """Lists what the script got less of than on real devices, each with its line."""
        found = [(message, self.line_of(traceback) or None) for message, traceback in self._notes]
        return list(dict.fromkeys(found))

    def without_step(self, ending: str = "it ended") -> str:
        """Explains that there was no step, with the calls that the script did make."""
        counts = Counter[tuple[str, Location]]()
        for called in self.calls.values():
            if called.is_users:
                counts[self._label(called.call), self.line_of(called.traceback)] += called.count
        wanted = f"named {self._wanted!r}" if self._wanted else "that has a backward pass"
        lines = [f"{ending}, and made no jitted call {wanted}."]
        if not counts:
            return f"{lines[0]} It called no function under jax.jit, so --call has none to choose."
        lines[0] += " Choose one of its calls with --call NAME:"
        for (name, line), count in list(counts.items())[-_MAX_LISTED:]:
            lines.append(f"{name}, at {source_text.label(line)}, {units.counted(count, 'time')}")
        if len(counts) > _MAX_LISTED:
            lines.insert(1, f"({len(counts) - _MAX_LISTED} earlier ones are left out)")
        return "\n  ".join(lines)


def _require_global_arrays(call: Call, operands: Sequence[Any]) -> None:
    for operand, sharding in zip(operands, call.in_shardings, strict=True):
        if isinstance(operand, np.ndarray) and sharding and not sharding.is_fully_replicated:
            raise ValueError(
                f"Passing non-trivial shardings for numpy inputs is not allowed. {call.name} gets "
                f"a NumPy array of shape {operand.shape} for the sharding {sharding.spec}, and "
                f"this slice has {jax.process_count()} hosts. Make a global array of each host's "
                "share with jax.make_array_from_process_local_data"
            )


def _checksum(tree: Any) -> int:
    """Reads only the start of a large array, which is enough to tell two batches apart."""
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        if not isinstance(leaf, Unallocated):
            with on_cpu.evaluating():
                is_key = jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
                array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
            checksum = zlib.crc32(array.flat[: 1 << 16].tobytes(), checksum)
    return checksum


def _is_small(call: Call) -> bool:
    return on_cpu.can_bind(jit_p, {"jaxpr": call.jaxpr})


def _has_backward_pass(call: Call) -> bool:
    """A linear solve transposes too, but only a gradient transposes a JVP."""
    return any(
        jaxprs.is_backward(equation, False) and "jvp(" in str(equation.source_info.name_stack)
        for equation in walk.equations(call.jaxpr)
    )
