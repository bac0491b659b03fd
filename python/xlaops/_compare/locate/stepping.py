"""Runs a program one equation at a time, and shows each value to a witness as it is made.

No value outlives its last use. Of a long loop only the opened steps are taken apart; each of the
others is one call of XLA, and the witness sees just its results.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.extend.core import Literal

from xlaops._compare import keys
from xlaops._compare.locate.lines import Line, Lines, Step
from xlaops._compare.locate.pieces import Pieces
from xlaops._compare.run.programs import Program
from xlaops._jaxpr import jaxprs, numpy_evaluator, views
from xlaops._jaxpr.device_arrays import Array, Devices

# What makes a value where no primitive does.
ARGUMENT, RESULT = "argument", "result"
ENTRY, EXIT = "shard_map entry", "shard_map exit"
ROW, STACK, CLOSED_STEP = "loop's row", "loop's results", "loop's step"
CHOICE = "cond"

#: They give back their operands. Floats are wide by now, so `reduce_precision` does too.
_IDENTITIES = frozenset(
    (
        *("pvary", "preduced", "vary_unreduced_cast_p", "reduced_vary_cast_p", "name", "copy"),
        *("stop_gradient", "sharding_constraint", "layout_constraint", "reshard", "device_put"),
        *("optimization_barrier", "reduce_precision"),
    )
)


class Value(NamedTuple):
    array: Array
    #: What the witness made of it.
    note: Any = None
    #: Of a loop's results, what it made of each row.
    notes_of_rows: Sequence[Any] = ()

    def row(self, number: int, devices: Devices) -> "Value":
        """It comes from its own step alone, so a fault in a later step is not among its causes."""
        array = self.array[(slice(None),) * devices.rank + (number, ...)]
        return Value(array, self.notes_of_rows[number] if self.notes_of_rows else self.note)


@dataclass(frozen=True)
class Scope:
    line: Line
    devices: Devices = Devices()  # noqa: RUF009
    steps: tuple[Step, ...] = ()
    #: The predicates that decide whether this code runs.
    guards: tuple[Value, ...] = ()
    #: Which devices run it. The others' values are thrown away.
    active: Any = True


class Event(NamedTuple):
    """The making of a value."""

    maker: str
    scope: Scope
    #: Which of the maker's results it is.
    position: int = 0
    equation: Any = None
    #: For a `shard_map`'s result, the axes along which it is said to be the same, and is not.
    unequal_copies: tuple[Hashable, ...] = ()


class Witness(Protocol):
    def see(self, event: Event, array: Array, operands: Sequence[Value]) -> Any: ...


@dataclass
class Stepper:
    program: Program
    lines: Lines
    pieces: Pieces
    witness: Witness
    is_opened: Callable[[Step], bool]

    def run(self, inputs: Sequence[Array]) -> list[Any]:
        """What the witness made of each result."""
        scope, jaxpr = Scope(self.lines.top), self.program.closed.jaxpr
        arguments = inputs[len(jaxpr.constvars) :]
        values = [self._made(Event(ARGUMENT, scope, k), x, ()) for k, x in enumerate(arguments)]
        with self.program.entered():
            results = self._body(self.program.closed, values, scope)
        return [
            self._made(Event(RESULT, scope, k), x.array, [x]).note for k, x in enumerate(results)
        ]

    def _made(self, event: Event, array: Array, operands: Sequence[Value]) -> Value:
        return Value(array, self.witness.see(event, array, [*operands, *event.scope.guards]))

    def _body(self, body: Any, operands: Sequence[Value], scope: Scope) -> list[Value]:
        jaxpr, constants = jaxprs.opened(body)

        def constant(value: Any, aval: Any) -> Value:
            return Value(scope.devices.replicate(np.asarray(keys.plain(value), keys.form(aval)[1])))

        def read(atom: Any) -> Value:
            return constant(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

        known = dict(zip(jaxpr.invars, operands, strict=True))
        known.update(
            (v, constant(x, v.aval)) for v, x in zip(jaxpr.constvars, constants, strict=True)
        )
        for equation, last_used in _live(jaxpr):
            here = replace(scope, line=self.lines.of(equation, scope.line))
            results = self._equation(equation, list(map(read, equation.invars)), here)
            known.update(zip(equation.outvars, results, strict=True))
            for variable in last_used:
                del known[variable]
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Value], scope: Scope) -> list[Value]:
        name = equation.primitive.name
        is_idle_cast = name == "convert_element_type" and (
            equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype
        )
        if not all(isinstance(each.aval, jax.core.ShapedArray) for each in equation.outvars):
            raise NotImplementedError(f"{name} gives a reference or a token, which has no value")
        if name in _IDENTITIES or is_idle_cast:
            return operands
        match views.view(equation):
            case views.Call(body, inputs):
                return self._body(body, [operands[k] for k in inputs], scope)
            case views.Scan() as scan:
                return self._scan(scan, equation, operands, scope)
            case views.While() as loop:
                return self._while(loop, operands, scope)
            case views.Cond(branches):
                return self._cond(branches, operands, scope)
            case views.ShardMap() as mapped:
                return self._shard_map(mapped, operands, scope)
        arrays = [each.array for each in operands]
        results = numpy_evaluator.evaluate(equation, scope.devices, arrays)
        if results is None:
            results = self.pieces.equation(equation, scope.devices, arrays)
        return [
            self._made(Event(name, scope, k, equation), x, operands) for k, x in enumerate(results)
        ]

    def _step(self, body: Any, operands: list[Value], scope: Scope) -> list[Value]:
        if self.is_opened(scope.steps[-1]):
            return self._body(body, operands, scope)
        results = self.pieces.body(body, scope.devices, [each.array for each in operands])
        return [
            self._made(Event(CLOSED_STEP, scope, k), x, operands) for k, x in enumerate(results)
        ]

    def _scan(
        self, scan: views.Scan, equation: Any, operands: list[Value], scope: Scope
    ) -> list[Value]:
        current, count, on = list(operands), len(scan.carried), scope.devices
        stacks = [_Stack(each.aval, on) for each in equation.outvars[count:]]
        for number in range(scan.length)[:: -1 if scan.reverse else 1]:
            here = replace(scope, steps=(*scope.steps, Step(scope.line, number, scan.length)))
            for k in scan.scanned:
                current[k] = row = operands[k].row(number, on)
                if self.is_opened(here.steps[-1]):
                    current[k] = self._made(Event(ROW, here, k), row.array, [row])
            results = self._step(scan.body, current, here)
            current[scan.carried.start : scan.carried.stop] = results[:count]
            for stack, result in zip(stacks, results[count:], strict=True):
                stack.put(number, result)
        stacked = []
        for k, stack in enumerate(stacks):
            made = self._made(Event(STACK, scope, k), stack.array, stack.rows)
            notes = [each.note for each in stack.rows][:: -1 if scan.reverse else 1]
            stacked.append(made._replace(notes_of_rows=notes))
        return [*current[scan.carried.start : scan.carried.stop], *stacked]

    def _while(self, loop: views.While, operands: list[Value], scope: Scope) -> list[Value]:
        carried, number = operands[loop.carried], 0
        while True:
            here = replace(scope, steps=(*scope.steps, Step(scope.line, number, None)))
            (test,) = self._body(loop.test, operands[loop.test_fixed] + carried, here)
            # Under `vmap` the test has an answer for each row of the carried values.
            active = test.array & _with_rank(scope.active, test.array.ndim)
            if not active.any():
                return self._chosen(True, carried, carried, test, scope)
            devices = active.any(tuple(range(scope.devices.rank, active.ndim)))
            here = replace(here, active=devices, guards=(*scope.guards, test))
            results = self._step(loop.body, operands[loop.body_fixed] + carried, here)
            carried = (
                results if active.all() else self._chosen(active, results, carried, test, here)
            )
            number += 1

    def _cond(self, branches: Sequence[Any], operands: list[Value], scope: Scope) -> list[Value]:
        index, *rest = operands
        results: list[Value] | None = None
        for k, branch in enumerate(branches):
            active = (index.array.clip(0, len(branches) - 1) == k) & scope.active
            if active.any():
                here = replace(scope, active=active, guards=(*scope.guards, index))
                taken = self._body(branch, rest, here)
                results = self._chosen(active, taken, results or taken, index, scope)
        assert results is not None
        return results

    def _chosen(
        self, which: Any, these: list[Value], those: list[Value], by: Value, scope: Scope
    ) -> list[Value]:
        def chosen(a: Array, b: Array) -> Array:
            return a if a is b else np.where(_with_rank(which, a.ndim), a, b)

        return [
            self._made(Event(CHOICE, scope, k), chosen(a.array, b.array), [a, b, by])
            for k, (a, b) in enumerate(zip(these, those, strict=True))
        ]

    def _shard_map(
        self, mapped: views.ShardMap, operands: list[Value], scope: Scope
    ) -> list[Value]:
        outer, on = scope.devices, scope.devices.inside(mapped)
        new = tuple(range(outer.rank, on.rank))
        inside = replace(scope, devices=on, active=_with_rank(scope.active, on.rank))
        line = self.lines.within(self.program.shard_maps.of(mapped.body), scope.line)

        def cuts(spec: Any) -> list[list[int]]:
            return [
                [k for k in on.positions(names) if k in new] for names in jaxprs.partitions(spec)
            ]

        def entered(position: int, value: Value, spec: Any) -> Value:
            array = np.expand_dims(value.array, new)
            for dimension, axes in enumerate(cuts(spec)):
                array = on.shard(array, axes, dimension)
            return self._made(Event(ENTRY, replace(inside, line=line), position), array, [value])

        def left(position: int, value: Value, spec: Any) -> Value:
            array, summed = value.array, [k for k in on.positions(spec.unreduced) if k in new]
            if summed:
                array = on.expand(array, summed).sum(tuple(summed), array.dtype, keepdims=True)
            for dimension, axes in enumerate(cuts(spec)):
                array = on.gather(array, axes, dimension)
            array = on.without_copies(array, 1e-3)
            unequal = tuple(on.names[k] for k in new if array.shape[k] > 1)
            event = Event(EXIT, replace(scope, line=line), position, unequal_copies=unequal)
            first = (slice(None),) * outer.rank + (0,) * len(new)
            return self._made(event, array[(*first, ...)], [value])

        parts = list(map(entered, range(len(operands)), operands, mapped.in_specs))
        results = self._body(mapped.body, parts, inside)
        return list(map(left, range(len(results)), results, mapped.out_specs))


class _Stack:
    """A scan's result, which grows a copy for each device only once the devices differ."""

    def __init__(self, aval: Any, devices: Devices) -> None:
        shape, dtype = keys.form(aval)
        self.array, self._rank = devices.replicate(np.zeros(shape, dtype)), devices.rank
        self.rows: list[Value] = []

    def put(self, number: int, row: Value) -> None:
        leading = np.broadcast_shapes(self.array.shape[: self._rank], row.array.shape[: self._rank])
        if leading != self.array.shape[: self._rank]:
            self.array = np.broadcast_to(
                self.array, leading + self.array.shape[self._rank :]
            ).copy()
        self.array[(slice(None),) * self._rank + (number,)] = row.array
        self.rows.append(Value(np.empty(0), row.note))


def _with_rank(mask: Any, rank: int) -> Array:
    return np.reshape(mask, np.shape(mask) + (1,) * (rank - np.ndim(mask)))


def _live(jaxpr: Any) -> list[tuple[Any, list[Any]]]:
    """The equations that a result depends on, each with the variables that it uses last."""
    needed = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    found = []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            used = {atom for atom in equation.invars if not isinstance(atom, Literal)}
            found.append((equation, list((used | set(equation.outvars)) - needed)))
            needed |= used
    return found[::-1]
