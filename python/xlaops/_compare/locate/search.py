"""Finds a cause for each group of wrong results."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp

from xlaops._compare.locate import blame, diagnoses
from xlaops._compare.locate.interpreter import CLOSED_STEP, Interpreter, Observer
from xlaops._compare.locate.lines import Lines, Step
from xlaops._compare.locate.matching import Matcher, Reference
from xlaops._compare.locate.messages import Diagnosis, Setting
from xlaops._compare.locate.nodes import Node
from xlaops._compare.locate.partitioning import PartitionProbe
from xlaops._compare.locate.relations import RelationFinder
from xlaops._compare.locate.xla_runner import XlaRunner
from xlaops._compare.run.programs import Program
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import stacks, views
from xlaops._jaxpr.device_arrays import Array
from xlaops._jaxpr.primitives import FOREIGN, KERNELS, PRODUCTS

#: A loop this short costs less to interpret than to compile again.
_SHORT_LOOP = 4
#: The steps of a loop that the other program lacks cannot be paired, so this many are all opened.
_UNPAIRED_STEPS = 256
_MAX_PASSES = 4


@dataclass
class Cause:
    source: Location | None
    fact: str
    fix: str | None
    #: The positions of the results that it affects.
    results: list[int]


def locate(
    sharded: Program,
    reference: Program,
    arguments: tuple[Sequence[Array], Sequence[Array]],
    wrong: Sequence[int],
    error: float,
    other: str,
    report_progress: Callable[[str], None],
) -> list[Cause]:
    """Returns the causes, the earliest first. A result that is right when interpreted has none.

    Args:
        sharded: The program on the mesh.
        reference: The program on one device.
        arguments: Those of `sharded`, and those of `reference`.
        wrong: The positions of the results that differ.
        error: The largest relative error among those.
        other: Names the reference run, as in "on one device".
        report_progress: Is called with the name of each stage.

    Raises:
        NotImplementedError: A program cannot be run one equation at a time.
    """
    unpaired = _scan_lengths(sharded) ^ _scan_lengths(reference)
    opened: set[tuple[int, int | None]] = set()

    def is_opened(step: Step) -> bool:
        if (step.length is None or step.length in unpaired) and step.number < _UNPAIRED_STEPS:
            return True
        is_first = step.number == ((step.length or 1) - 1 if step.loop.phase == "backward" else 0)
        return is_first or (step.length or _UNPAIRED_STEPS) <= _SHORT_LOOP or step[1:] in opened

    setting = Setting(_manual_axes(sharded), other)
    finder = RelationFinder(setting.sizes, _tolerance(sharded, error))
    lines = Lines(stacks.locator_for(sharded.closed))
    runners = XlaRunner(sharded), XlaRunner(reference)

    def interpret(side: int, observer: Observer) -> list[Node]:
        program = (sharded, reference)[side]
        interpreter = Interpreter(
            program, lines, runners[side], observer, is_opened, finder.tolerance
        )
        return interpreter.run(arguments[side])

    for number in range(_MAX_PASSES):
        report_progress(f"looking for the line, pass {number + 1}")
        interpret(1, fingerprints := Reference())
        results = interpret(0, matcher := Matcher(fingerprints, finder, unpaired))
        matcher.pool_steps()
        groups = _grouped({k: results[k] for k in wrong}, matcher.nodes, setting)
        named = (node for found, _ in groups for node in (found.culprit, *found.mentioned[:1]))
        closed = {node.steps[-1][1:] for node in named if node.primitive is CLOSED_STEP}
        if not closed:
            break
        opened |= closed
    if groups:
        return [
            Cause(found.culprit.line.source, found.text(matcher.counts), found.fix, positions)
            for found, positions in groups
        ]
    report_progress("trying the partitioning rules")
    interpret(0, probe := PartitionProbe(sharded, runners[0], finder.tolerance))
    if not probe.found:
        return []
    event, spec = probe.found
    fact = (
        f"{event.primitive} gives other values than {other} when its operand is sharded as {spec}"
    )
    fix = (
        "check its partitioning rule, or constrain the operand to a sharding that the rule handles"
    )
    return [Cause(event.scope.line.source, fact, fix, list(wrong))]


def _scan_lengths(program: Program) -> set[int]:
    found = map(views.view, program.equations)
    return {view.length for view in found if isinstance(view, views.Scan)}


def _manual_axes(program: Program) -> dict[Hashable, int]:
    maps = (view for view in map(views.view, program.equations) if isinstance(view, views.ShardMap))
    return {name: size for view in maps for name, size in view.sizes.items() if size > 1}


def _tolerance(program: Program, error: float) -> float:
    """Picks a relative tolerance well below the error that is sought, and far above rounding."""
    sums_in_float32 = any(
        jnp.issubdtype(dtype := variable.aval.dtype, jnp.floating) and dtype.itemsize < 8
        for equation in program.equations
        if equation.primitive in PRODUCTS | KERNELS | FOREIGN
        for variable in equation.outvars
        if hasattr(variable.aval, "dtype")
    )
    low, high = (1e-5, 2e-4) if sums_in_float32 else (1e-12, 1e-9)
    return min(max(error / 300, low), high)


def _grouped(
    results: Mapping[int, Node], nodes: Sequence[Node], setting: Setting
) -> list[tuple[Diagnosis, list[int]]]:
    """The earliest diagnosis takes every result that depends on its culprit or shares its line."""
    harmless, remaining = blame.harmless(nodes), {}
    for position, result in results.items():
        if trail := blame.trail(result, harmless):
            remaining[position] = diagnoses.diagnose(result, trail, setting)
    groups = []
    while remaining:
        earliest = min(remaining.values(), key=lambda found: found.culprit.time)
        affected, line = {earliest.culprit}, earliest.culprit.line
        sources = {line.source, *(x.line.source for x in earliest.mentioned if x.unequal_copies)}
        for node in nodes[earliest.culprit.time :]:
            # A wrong line has a wrong derivative, even if that does not use the line's value.
            is_derivative = node.line.phase != "forward" and node.line.source in sources
            if is_derivative or not affected.isdisjoint(node.operands):
                affected.add(node)
        positions = [
            position
            for position, found in remaining.items()
            if found.culprit in affected or found.culprit.line.stack == line.stack
        ]
        groups.append((earliest, positions))
        remaining = {k: found for k, found in remaining.items() if k not in positions}
    return groups
