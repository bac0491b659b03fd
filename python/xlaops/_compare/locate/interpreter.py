"""Runs a program one equation at a time, and shows each value to an observer.

No value outlives its last use. Only the opened steps of a long loop are taken apart. Each of its
other steps is one call of XLA, of which the observer sees only the results.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var, primitives
from jax.sharding import PartitionSpec

from xlaops._compare import keys
from xlaops._compare.locate import nan_tags
from xlaops._compare.locate.lines import Line, Lines, Step
from xlaops._compare.locate.xla_runner import XlaRunner
from xlaops._compare.run.programs import Program
from xlaops._jaxpr import jaxprs, numpy_evaluator, views
from xlaops._jaxpr.device_arrays import Array, Devices
from xlaops._jaxpr.primitives import IDENTITIES, UNINITIALIZED

# These stand for a primitive where a value comes from no equation.
ARGUMENT, RESULT = Primitive("argument"), Primitive("result")
#: An operand as it enters a `shard_map`, and a result as it leaves.
ENTRY, EXIT = Primitive("shard_map"), Primitive("shard_map")
#: A row of a scanned array, a scan's stacked result, and a result of a step that is not opened.
ROW, STACK, CLOSED_STEP = Primitive("loop"), Primitive("loop"), Primitive("loop's step")
#: The result of a `cond` or a while loop, in which each device may have gone its own way.
CHOICE = Primitive("cond")

Body = Jaxpr | ClosedJaxpr


class Value(NamedTuple):
    array: Array
    #: What the observer returned for it.
    note: Any = None
    #: For a scan's stacked result, the note of each row.
    row_notes: Sequence[Any] = ()
    #: For a mutable reference, a list that holds its current contents.
    cell: list[Any] | None = None

    def row(self, number: int, devices: Devices) -> "Value":
        """A row has its own step's note, so that it does not seem to depend on later steps."""
        array = self.array[(slice(None),) * devices.rank + (number, ...)]
        return Value(array, self.row_notes[number] if self.row_notes else self.note)

    @property
    def contents(self) -> "Value":
        return self.cell[0] if self.cell else self


@dataclass(frozen=True)
class Scope:
    line: Line
    devices: Devices = Devices()  # noqa: RUF009
    steps: tuple[Step, ...] = ()
    #: The predicates that decide whether this code runs.
    guards: tuple[Value, ...] = ()
    #: Which devices run it. The values of the others are thrown away.
    active: Any = True


class Event(NamedTuple):
    """Says how a value is computed."""

    primitive: Primitive
    scope: Scope
    #: Which of the primitive's results it is.
    position: int = 0
    equation: JaxprEqn | None = None
    #: For a `shard_map`'s result, the axes along which `out_specs` wrongly call it replicated.
    unequal_copies: tuple[Hashable, ...] = ()


class Observer(Protocol):
    def observe(self, event: Event, array: Array, operands: Sequence[Value]) -> Any:
        """Returns a note to keep with the value. The scope's guards follow the operands."""


class _Stopped(Exception):
    """Carries the notes of the last step's results out of the loops around it."""


@dataclass
class Interpreter:
    program: Program
    arguments: Sequence[Array]
    lines: Lines
    xla: XlaRunner
    is_opened: Callable[[Step], bool]
    #: How far the copies of a `shard_map`'s result may differ, relative to each element.
    tolerance: float

    def run(self, observer: Observer, last_step: tuple[Step, ...] = ()) -> list[Any]:
        """Returns the observer's note for each result.

        Given `last_step`, with a step for each enclosing loop, it ends with that step's results.
        """
        self._observer, self._last_step, self._tags = observer, last_step, itertools.count(1)
        scope, closed = Scope(self.lines.top), self.program.closed
        inputs = self.program.inputs(self.arguments)[len(closed.jaxpr.constvars) :]
        values = [self._emit(Event(ARGUMENT, scope, k), x, ()) for k, x in enumerate(inputs)]
        with self.program.entered():
            try:
                results = self._body(closed, values, scope)
            except _Stopped as stopped:
                return list(stopped.args)
        return [
            self._emit(Event(RESULT, scope, k), x.array, [x]).note for k, x in enumerate(results)
        ]

    def _emit(self, event: Event, array: Array, operands: Sequence[Value]) -> Value:
        return Value(array, self._observer.observe(event, array, [*operands, *event.scope.guards]))

    def _body(self, body: Body, operands: Sequence[Value], scope: Scope) -> list[Value]:
        jaxpr, constants = jaxprs.opened(body)

        def constant(value: Any, aval: Any) -> Value:
            return Value(scope.devices.replicate(np.asarray(keys.plain(value), keys.form(aval)[1])))

        def read(atom: Any) -> Value:
            return constant(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

        known = dict(zip(jaxpr.invars, operands, strict=True))
        known.update(
            (v, constant(x, v.aval)) for v, x in zip(jaxpr.constvars, constants, strict=True)
        )
        for equation, last_used in _live_equations(jaxpr):
            here = replace(scope, line=self.lines.of(equation, scope.line))
            results = self._equation(equation, list(map(read, equation.invars)), here)
            known.update(zip(equation.outvars, results, strict=True))
            for variable in last_used:
                del known[variable]
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, operands: list[Value], scope: Scope) -> list[Value]:
        primitive, devices = equation.primitive, scope.devices
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        is_idle_cast = primitive is primitives.convert_element_type_p and (
            operands[0].array.dtype == avals[0].dtype
        )
        # Widening has turned each `reduce_precision` into an identity.
        if primitive in IDENTITIES or primitive is primitives.reduce_precision_p or is_idle_cast:
            return list(map(_passed_on, operands, avals))
        if not all(isinstance(aval, jax.core.ShapedArray) for aval in avals):
            raise NotImplementedError(f"{primitive} returns something other than an array")
        match views.view(equation):
            case views.Call(body, inputs):
                return self._body(body, [operands[k] for k in inputs], scope)
            case views.Scan() as scan:
                return self._scan(scan, avals, operands, scope)
            case views.While() as loop:
                return self._while(loop, operands, scope)
            case views.Cond(branches):
                return self._cond(branches, operands, scope)
            case views.ShardMap() as mapped:
                return self._shard_map(mapped, operands, scope)
        arrays = [operand.contents.array for operand in operands]
        if primitive in UNINITIALIZED and avals[0].dtype == np.float64:
            nans = np.broadcast_to(nan_tags.tagged(next(self._tags)), avals[0].shape)
            results = [devices.replicate(nans)]
        else:
            evaluated = numpy_evaluator.evaluate(equation, devices, arrays)
            results = evaluated or self.xla.equation(equation, devices, arrays)
        if primitive is primitives.get_p:
            # A read leaves the reference as it is.
            results, operands = results[:1], [operand.contents for operand in operands]
        return self._emit_all(Event(primitive, scope, 0, equation), results, operands)

    def _emit_all(self, event: Event, arrays: list[Array], operands: list[Value]) -> list[Value]:
        """Emits the results, and stores the last arrays in the references among the operands."""
        inputs, cells = [x.contents for x in operands], [x.cell for x in operands if x.cell]
        count = len(arrays) - len(cells)
        for k, cell in enumerate(cells, count):
            arrays[k] = _select(event.scope.active, arrays[k], cell[0].array)
        values = [self._emit(event._replace(position=k), x, inputs) for k, x in enumerate(arrays)]
        for cell, value in zip(cells, values[count:], strict=True):
            cell[0] = value
        return values[:count]

    def _step(self, body: Body, operands: list[Value], scope: Scope) -> list[Value]:
        if self.is_opened(scope.steps[-1]):
            results = self._body(body, operands, scope)
            if scope.steps == self._last_step:
                raise _Stopped(
                    *(x.note for x in (*results, *(x.cell[0] for x in operands if x.cell)))
                )
            return results
        arrays = self.xla.body(body, scope.devices, [x.contents.array for x in operands])
        return self._emit_all(Event(CLOSED_STEP, scope), arrays, operands)

    def _scan(
        self, scan: views.Scan, avals: Sequence[Any], operands: list[Value], scope: Scope
    ) -> list[Value]:
        if any(operands[k].cell for k in scan.scanned):
            raise NotImplementedError("a scan runs over the rows of a mutable reference")
        current, count = list(operands), len(scan.carried)
        stacks = [_Stack(aval, scope.devices) for aval in avals[count:]]
        for number in range(scan.length)[:: -1 if scan.reverse else 1]:
            here = replace(scope, steps=(*scope.steps, Step(scope.line, number, scan.length)))
            for k in scan.scanned:
                current[k] = row = operands[k].row(number, scope.devices)
                if self.is_opened(here.steps[-1]):
                    current[k] = self._emit(Event(ROW, here, k), row.array, [row])
            results = self._step(scan.body, current, here)
            current[scan.carried.start : scan.carried.stop] = results[:count]
            for stack, result in zip(stacks, results[count:], strict=True):
                stack.put(number, result)
        stacked = []
        for k, stack in enumerate(stacks):
            value = self._emit(Event(STACK, scope, k), stack.array, stack.rows)
            notes = [row.note for row in stack.rows][:: -1 if scan.reverse else 1]
            stacked.append(value._replace(row_notes=notes))
        return [*current[scan.carried.start : scan.carried.stop], *stacked]

    def _while(self, loop: views.While, operands: list[Value], scope: Scope) -> list[Value]:
        carried, number = operands[loop.carried], 0
        while True:
            here = replace(scope, steps=(*scope.steps, Step(scope.line, number, None)))
            (test,) = self._body(loop.test, operands[loop.test_fixed] + carried, here)
            # Under `vmap` the test has an answer for each row of the carried values.
            active = test.array & _with_rank(scope.active, test.array.ndim)
            if not active.any():
                return self._choose(True, carried, carried, test, scope)
            devices = active.any(tuple(range(scope.devices.rank, active.ndim)))
            here = replace(here, active=devices, guards=(*scope.guards, test))
            results = self._step(loop.body, operands[loop.body_fixed] + carried, here)
            carried = (
                results if active.all() else self._choose(active, results, carried, test, here)
            )
            number += 1

    def _cond(self, branches: Sequence[Body], operands: list[Value], scope: Scope) -> list[Value]:
        index, *rest = operands
        results: list[Value] | None = None
        for k, branch in enumerate(branches):
            active = (index.array.clip(0, len(branches) - 1) == k) & scope.active
            if active.any():
                here = replace(scope, active=active, guards=(*scope.guards, index))
                taken = self._body(branch, rest, here)
                results = self._choose(active, taken, results or taken, index, scope)
        assert results is not None
        return results

    def _choose(
        self, mask: Any, if_true: list[Value], if_false: list[Value], test: Value, scope: Scope
    ) -> list[Value]:
        return [
            self._emit(Event(CHOICE, scope, k), _select(mask, a.array, b.array), [a, b, test])
            for k, (a, b) in enumerate(zip(if_true, if_false, strict=True))
        ]

    def _shard_map(
        self, mapped: views.ShardMap, operands: list[Value], scope: Scope
    ) -> list[Value]:
        outer, devices = scope.devices, scope.devices.inside(mapped)
        new_axes = tuple(range(outer.rank, devices.rank))
        inside = replace(scope, devices=devices, active=_with_rank(scope.active, devices.rank))
        line = self.lines.called_by(scope.line, self.program.shard_maps.of(mapped.body))

        def new_among(names: Any) -> list[int]:
            return [k for k in devices.positions(names) if k in new_axes]

        def enter(position: int, operand: Value, spec: PartitionSpec) -> Value:
            array = np.expand_dims(operand.contents.array, new_axes)
            for dimension, names in enumerate(jaxprs.partitions(spec)):
                array = devices.shard(array, new_among(names), dimension)
            event = Event(ENTRY, replace(inside, line=line), position)
            value = self._emit(event, array, [operand.contents])
            return value._replace(cell=[value]) if operand.cell else value

        def leave(position: int, value: Value, spec: PartitionSpec) -> Value:
            array = value.array
            if summed := new_among(spec.unreduced):
                array = devices.expand(array, summed).sum(tuple(summed), array.dtype, keepdims=True)
            for dimension, names in enumerate(jaxprs.partitions(spec)):
                array = devices.gather(array, new_among(names), dimension)
            array = devices.without_copies(array, self.tolerance)
            unequal = tuple(devices.names[k] for k in new_axes if array.shape[k] > 1)
            event = Event(EXIT, replace(scope, line=line), position, unequal_copies=unequal)
            first = (slice(None),) * outer.rank + (0,) * len(new_axes)
            return self._emit(event, array[(*first, ...)], [value])

        shards = list(map(enter, itertools.count(), operands, mapped.in_specs))
        results = self._body(mapped.body, shards, inside)
        for k, (operand, shard) in enumerate(zip(operands, shards, strict=True)):
            if operand.cell:
                operand.cell[0] = leave(len(results) + k, shard.contents, mapped.in_specs[k])
        return list(map(leave, itertools.count(), results, mapped.out_specs))


class _Stack:
    """A scan's stacked result. It gets a copy for each device only once the devices differ."""

    def __init__(self, aval: Any, devices: Devices) -> None:
        shape, dtype = keys.form(aval)
        self.array, self._rank = devices.replicate(np.zeros(shape, dtype)), devices.rank
        #: The notes of the rows, in the order in which they were computed.
        self.rows: list[Value] = []

    def put(self, number: int, row: Value) -> None:
        leading = np.broadcast_shapes(self.array.shape[: self._rank], row.array.shape[: self._rank])
        if leading != self.array.shape[: self._rank]:
            before, self.array = (
                self.array,
                np.zeros(leading + self.array.shape[self._rank :], self.array.dtype),
            )
            if self.rows:
                self.array[...] = before
        self.array[(slice(None),) * self._rank + (number,)] = row.array
        self.rows.append(Value(np.empty(0), row.note))


def _passed_on(operand: Value, aval: Any) -> Value:
    """Gives the result of an identity, which may make a reference or freeze one."""
    if not jaxprs.is_reference(aval):
        return operand.contents
    return operand if operand.cell else operand._replace(cell=[operand])


def _with_rank(mask: Any, rank: int) -> Array:
    return np.reshape(mask, np.shape(mask) + (1,) * (rank - np.ndim(mask)))


def _select(mask: Any, if_true: Array, if_false: Array) -> Array:
    if if_true is if_false or np.all(mask):
        return if_true
    return np.where(_with_rank(mask, if_true.ndim), if_true, if_false)


def _live_equations(jaxpr: Jaxpr) -> list[tuple[JaxprEqn, list[Var]]]:
    """Returns the equations that are not dead code, each with the variables that it uses last."""
    needed = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
    live = []
    for equation in reversed(jaxpr.eqns):
        used = {atom for atom in equation.invars if isinstance(atom, Var)}
        if not needed.isdisjoint(equation.outvars) or any(
            jaxprs.is_reference(variable.aval) for variable in used
        ):
            live.append((equation, list((used | set(equation.outvars)) - needed)))
            needed |= used
    return live[::-1]
