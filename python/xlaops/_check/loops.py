"""Walks a scan or a while loop.

The facts about the loop's state are joined until they reach a fixed point. That forgets the value
of a counter, so a loop in which a collective seems to depend on one is then unrolled.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from xlaops._check.collectives import Axes
from xlaops._check.facts import differences, lattice, tables
from xlaops._check.facts.differences import Certainty, Differences
from xlaops._check.facts.lattice import Facts
from xlaops._check.facts.tables import Table
from xlaops._check.guards import needs_unrolling, runs
from xlaops._check.steps import Inner, Region, Step
from xlaops._jaxpr import views
from xlaops._jaxpr.jaxprs import Body

#: A state that still changes after this many rounds is not known.
MAX_ROUNDS = 64
#: How many steps are unrolled, in a loop and in a program.
MAX_STEPS, MAX_STEPS_IN_ALL = 256, 4096

#: The facts about each operand of the loop, before some step.
State = list[Facts]


class Walker(Protocol):
    """What a loop needs of the walker."""

    #: How many more steps of loops may be unrolled.
    steps_left: int

    def enter(self, step: Step, body: Body, inputs: Sequence[Facts], axes: Axes = ()) -> Region: ...


class _Loop:
    def __init__(self, walker: Walker, step: Step, carried: range) -> None:
        self.walker, self.step, self.carried = walker, step, carried

    def run(
        self, body: Body, positions: Sequence[int], state: State, carries: bool = True
    ) -> tuple[Region, State]:
        """Walks `body` on the operands at `positions`, and returns the state that it leaves."""
        region = self.walker.enter(self.step, body, [state[k] for k in positions])
        atoms, state = self.step.equation.invars, list(state)
        for k, value in region.written.items():
            # The test and the body of a while loop each get their own copy of a reference.
            for position, atom in enumerate(atoms):
                if atom is atoms[positions[k]]:
                    state[position] = value
        if carries:
            state[self.carried.start : self.carried.stop] = region.results[: len(self.carried)]
        return region, state

    def settled(self, state: State, advance: Callable[[State], State], length: Any = None) -> State:
        """Returns the facts that hold before each of `length` steps, or of any number."""
        is_short = isinstance(length, int) and length <= MAX_ROUNDS
        for _ in range(length - 1 if is_short else MAX_ROUNDS):
            before, state = state, list(map(lattice.join, zip(state, advance(state), strict=True)))
            if state == before:
                return state
        if is_short:
            return state
        origin = self.step.origin("the state of the loop")
        unknown = lattice.not_known(self.step.region.axes, origin).differences
        changing = {*self.carried, *(k for k, old in enumerate(before) if old != state[k])}
        return [
            lattice.depending_on(x, unknown) if k in changing else x for k, x in enumerate(state)
        ]

    def may_step(self, number: int) -> bool:
        self.walker.steps_left -= 1
        return number < MAX_STEPS and self.walker.steps_left >= 0


def _doubted(step: Step, guard: Differences) -> Differences:
    origin = step.origin("the steps of the loop that were not counted")
    positional = {difference for difference in guard if difference.is_positional}
    return guard - positional | differences.weakened(positional, Certainty.DOUBTFUL, origin)


def scan(walker: Walker, step: Step, view: views.Scan) -> Sequence[Facts]:
    loop, positions = _Loop(walker, step, view.carried), range(len(step.operands))
    start = list(step.operands)
    for k in view.scanned:
        start[k] = lattice.restacked(start[k], len(step.shape(k)) - 1)
    rounds: list[Inner] = []

    def advance(state: State) -> State:
        region, state = loop.run(view.body, positions, state)
        rounds.append(Inner(region))
        return state

    end = advance(loop.settled(start, advance, view.length))
    region = rounds[-1].region
    if view.length == 0:
        step.inner, end = rounds, start
    else:
        counted, last = _scan_steps(loop, view, start) if region.needs_unrolling else ([], start)
        if len(counted) == view.length:
            rounds, end = [], [end[k] if k in view.scanned else last[k] for k in positions]
        # What is sure in an early round may be in doubt in the last.
        runs(step, *counted, *rounds)
    for k in positions:
        if k not in view.carried and end[k] is not start[k] and end[k] != start[k]:
            step.written[k] = (
                lattice.restacked(end[k], len(step.shape(k))) if k in view.scanned else end[k]
            )
    rows = list(enumerate(region.results))[len(view.carried) :]
    stacked = (lattice.restacked(row, len(step.result_shape(k))) for k, row in rows)
    return [*(end[k] for k in view.carried), *stacked]


def _scan_steps(loop: _Loop, view: views.Scan, state: State) -> tuple[list[Inner], State]:
    """Unrolls steps while that shows who reaches each collective. Returns the state too."""
    counted, state = list[Inner](), list(state)
    for number in range(view.length if isinstance(view.length, int) else 0):
        if not loop.may_step(number):
            break
        for k in view.scanned:
            if table := loop.step.operands[k].table:
                row = Table(table.rows[:, ~number if view.reverse else number], table.axes)
                state[k] = lattice.derived(row, [loop.step.operands[k]])
        region, state = loop.run(view.body, range(len(state)), state)
        if region.needs_unrolling:
            break
        counted.append(Inner(region))
    return counted, state


class _While(_Loop):
    def __init__(self, walker: Walker, step: Step, view: views.While) -> None:
        every = range(len(step.operands))
        super().__init__(walker, step, every[view.carried])
        self._view = view
        #: The test and the body in each round of `advance`, and the last predicate.
        self.rounds, self.predicate = list[Inner](), lattice.PLAIN
        self._tested = [*every[view.test_fixed], *self.carried]
        self._advanced = [*every[view.body_fixed], *self.carried]

    def test(self, state: State) -> tuple[Region, State]:
        return self.run(self._view.test, self._tested, state, carries=False)

    def body(self, state: State) -> tuple[Region, State]:
        return self.run(self._view.body, self._advanced, state)

    def advance(self, state: State) -> State:
        test, state = self.test(state)
        body, after = self.body(state)
        self.predicate = test.results[0]
        guard = differences.everywhere(self.predicate.differences)
        self.rounds += Inner(test, guard), Inner(body, guard)
        answer = self.predicate.table
        return state if answer and not answer.rows.any() else after

    def steps(self) -> tuple[list[Inner], bool]:
        """Unrolls steps while each device's predicate is known. Tells whether the loop ended."""
        counted, state = list[Inner](), list(self.step.operands)
        goes_on = Facts(table=Table(np.ones(1, bool)))
        while self.may_step(len(counted) // 2):
            test, state = self.test(state)
            answer, reached = test.results[0], goes_on.differences
            if not (answer.table and goes_on.table) or test.needs_unrolling:
                break
            axes, (before, now) = tables.aligned([goes_on.table, answer.table])
            still = before & now.reshape(len(now), -1).any(1)
            if not still.any():
                return [*counted, Inner(test, reached)], True
            goes_on = lattice.derived(Table(still, axes), [answer, goes_on])
            body, state = self.body(state)
            if body.needs_unrolling:
                break
            counted += Inner(test, reached), Inner(body, goes_on.differences)
        return counted, False


def while_(walker: Walker, step: Step, view: views.While) -> Sequence[Facts]:
    loop, state = _While(walker, step, view), list(step.operands)
    if (answer := loop.test(state)[0].results[0].table) and answer.rows.all():
        # Every device runs at least one step, so the initial state is never the result.
        state = loop.advance(state)
    loop.advance(state := loop.settled(state, loop.advance))
    rounds, is_exact = loop.rounds, bool(loop.predicate.table)
    body, counted = rounds[-1].region, list[Inner]()
    if any(needs_unrolling(inner, is_exact) for inner in rounds[-2:]):
        counted, is_all = loop.steps()
        if is_all:
            rounds = []
        elif len(counted) >= 2 * MAX_STEPS:
            rounds = [Inner(region, _doubted(step, guard)) for region, guard in rounds]
    runs(step, *counted)
    runs(step, *rounds, is_exact=is_exact)
    guard = differences.join(*(run.guard for run in step.inner))
    for k, old in enumerate(step.operands):
        if k not in loop.carried and state[k] != old:
            step.written[k] = lattice.depending_on(state[k], guard)
    inputs = body.jaxpr.invars[len(body.jaxpr.invars) - len(loop.carried) :]
    ends = zip(loop.carried, inputs, body.jaxpr.outvars, strict=True)
    return [
        state[k] if old is new else lattice.depending_on(state[k], guard) for k, old, new in ends
    ]
