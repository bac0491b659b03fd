"""Finds a cause for each group of wrong results."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp

from xlaops._compare.locate import blame, diagnoses
from xlaops._compare.locate.interpreter import CLOSED_STEP, Interpreter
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
    search = _Search(sharded, reference, arguments, _tolerance(sharded, error))
    for number in range(_MAX_PASSES):
        report_progress(f"looking for the line, pass {number + 1}")
        results, matcher = search.match()
        setting = Setting(search.finder.sizes, other, matcher.nodes)
        groups = _grouped({k: results[k] for k in wrong}, setting)
        if len(groups) == 1:
            groups = [(search.narrowed(groups[0][0], setting), groups[0][1])]
        named = (node for found, _ in groups for node in (found.culprit, *found.mentioned[:1]))
        if not (closed := [node for node in named if node.primitive is CLOSED_STEP]):
            break
        search.open(*closed)
    if not groups:
        report_progress("trying the partitioning rules")
        return search.wrong_partitioning(wrong, other)
    return [
        Cause(found.culprit.line.source, found.text(matcher.counts), found.fix, positions)
        for found, positions in groups
    ]


class _Search:
    """Keeps what the passes share: the lines, the compiled pieces, and which steps are opened."""

    def __init__(
        self,
        sharded: Program,
        reference: Program,
        arguments: tuple[Sequence[Array], Sequence[Array]],
        tolerance: float,
    ) -> None:
        self.finder = RelationFinder(_manual_axes(sharded), tolerance)
        self._unpaired = _scan_lengths(sharded) ^ _scan_lengths(reference)
        self._opened: set[tuple[int, int | None]] = set()
        lines = Lines(stacks.locator_for(sharded.closed))
        self._sharded, self._reference = (
            Interpreter(program, given, lines, XlaRunner(program), self._is_opened, tolerance)
            for program, given in zip((sharded, reference), arguments, strict=True)
        )

    def _is_opened(self, step: Step) -> bool:
        if step.length is None or step.length in self._unpaired:
            is_cheap = step.number < _UNPAIRED_STEPS
        else:
            first = step.length - 1 if step.loop.phase == "backward" else 0
            is_cheap = step.number == first or step.length <= _SHORT_LOOP
        return is_cheap or (step.number, step.length) in self._opened

    def open(self, *nodes: Node) -> None:
        """Opens the steps of these values, in all loops of their lengths."""
        self._opened |= {(node.steps[-1].number, node.steps[-1].length) for node in nodes}

    def match(self, last_step: tuple[Step, ...] = ()) -> tuple[list[Node], Matcher]:
        """Runs both programs, to their ends or through a step. Returns the nodes of its results."""
        self._reference.run(fingerprints := Reference(), last_step)
        matcher = Matcher(fingerprints, self.finder, self._unpaired)
        results = self._sharded.run(matcher, last_step)
        matcher.pool_steps()
        return results, matcher

    def narrowed(self, found: Diagnosis, setting: Setting) -> Diagnosis:
        """Looks inside a step whose result is wrong, without running what comes after it."""
        step = found.culprit
        if step.primitive is not CLOSED_STEP or step.relation or step.nan_tags:
            return found
        # A loop that is called several times would be stopped in its first call.
        if any((x.key, x.steps) == (step.key, step.steps) for x in setting.nodes[: step.time]):
            return found
        self.open(step)
        results, matcher = self.match(step.steps)
        result = results[step.position]
        if not (trail := result and blame.trail(result, blame.harmless(matcher.nodes))):
            return found
        setting = setting._replace(nodes=matcher.nodes)
        return self.narrowed(diagnoses.diagnose(result, trail, setting), setting)

    def wrong_partitioning(self, wrong: Sequence[int], other: str) -> list[Cause]:
        probe = PartitionProbe(self._sharded.program, self._sharded.xla, self.finder.tolerance)
        self._sharded.run(probe)
        if not probe.found:
            return []
        event, spec = probe.found
        fact = (
            f"{event.primitive} gives other values than {other} when its operand is"
            f" sharded as {spec}"
        )
        fix = "check its partitioning rule, or constrain the operand to a sharding that it handles"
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


def _grouped(results: Mapping[int, Node], setting: Setting) -> list[tuple[Diagnosis, list[int]]]:
    """The earliest diagnosis takes every result that depends on its culprit or shares its line."""
    harmless, remaining = blame.harmless(setting.nodes), {}
    for position, result in results.items():
        if trail := blame.trail(result, harmless):
            remaining[position] = diagnoses.diagnose(result, trail, setting)
    groups = []
    while remaining:
        earliest = min(remaining.values(), key=lambda found: found.culprit.time)
        affected, line = {earliest.culprit}, earliest.culprit.line
        sources = {line.source, *(x.line.source for x in earliest.mentioned if x.unequal_copies)}
        for node in setting.nodes[earliest.culprit.time :]:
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
