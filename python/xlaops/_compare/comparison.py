"""The verdict on two traced programs: runs them, and turns what differs into findings."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlaops._compare import affected
from xlaops._compare.affected import Damage
from xlaops._compare.locate.search import Cause, locate
from xlaops._compare.rules import depends_on_mesh, not_compared, wrong_value
from xlaops._compare.rules.not_compared import BlindSpots
from xlaops._compare.run import differences, draws, memory, widening
from xlaops._compare.run.arguments import Arguments, Inputs
from xlaops._compare.run.coverage import Coverage
from xlaops._compare.run.execution import Executable, Outcome
from xlaops._compare.run.faults import RunFault
from xlaops._compare.run.programs import Array, Program
from xlaops._compare.run.sites import Site
from xlaops._compare.run.steering import Steering
from xlaops._compare.run.tolerance import Tolerance, Verdict
from xlaops._diagnostics import findings
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location, Stack
from xlaops._jaxpr import stacks
from xlaops._program import failures

#: How many more sets of arguments are drawn, to reach what the first did not.
MAX_FURTHER_DRAWS = 8
#: A `while_loop` gets more runs while the program takes less than this, in seconds.
PATIENCE_IF_DRAWN, PATIENCE = 0.5, 10.0
#: How many elements of a difference are kept until rounding has explained them all.
_SAMPLE = 1 << 16


class Trial(NamedTuple):
    """What both programs did on one set of arguments."""

    arguments: Arguments
    #: By the results' positions.
    wrong: dict[int, Damage]
    blind_spots: list[Finding]
    records: dict[Site, Array]


class Uncapped(NamedTuple):
    """Both programs, traced again with no capacity in `moe.route`."""

    sharded: Program
    reference: Program
    #: The first call of `moe.route` that had one.
    source: Location


@dataclass
class Comparison:
    sharded: Program
    reference: Program
    inputs: Inputs
    #: Whether `reference` is another program, and not the same one on one device.
    is_rewrite: bool
    rtol: float | None
    #: The line for a finding that has none of its own.
    source: Location | None
    report_progress: Callable[[str], None]
    uncapped: Callable[[], Uncapped | None]

    def __post_init__(self) -> None:
        self._other = "in the reference" if self.is_rewrite else "on one device"
        self._blind_spots = BlindSpots(self.sharded, self._other, self.source)
        self._runs = Executable(self.sharded, records_coverage=True), Executable(self.reference)

    def findings(self) -> list[Finding]:
        self.report_progress("compiling")
        memory.require_room_for_runs(*self._runs)
        self.report_progress("running")
        first, coverage = self._first_trial(), Coverage()
        last = self._further_trials(first, coverage)
        if last.wrong and (known := self._with_known_cause(last)):
            return known
        found = self._located(last) if last.wrong else self._with_float8(first.arguments)
        if last.wrong and last is not first:
            note = f"It shows with {self.inputs.describe_change(first.arguments, last.arguments)}"
            found = [dataclasses.replace(x, problem=f"{x.problem}. {note}") for x in found]
        found += first.blind_spots
        if not any(x.severity == "error" and not findings.is_accepted(x) for x in found):
            masks = self.inputs.masks_of_ones(first.arguments)
            found += self._blind_spots.of_inputs(coverage, masks)
            found += self._blind_spots.of_kernels()
        return found

    def _first_trial(self) -> Trial:
        """Takes the first arguments on which the reference runs and gives no NaN, or the last."""
        usable, faults = None, []
        for arguments in self.inputs.attempts():
            try:
                usable = arguments, self._run_reference(arguments)
            except RunFault as fault:
                faults.append(fault)
                continue
            if not any(not_compared.has_nan(np.asarray(x)) for x in usable[1].results):
                break
        if not usable:
            raise faults[0]
        return self._trial(*usable)

    def _further_trials(self, first: Trial, coverage: Coverage) -> Trial:
        """Draws other arguments while something is not reached. Returns a wrong trial, if any."""
        coverage.add(first.records)
        steering, last = Steering(self.inputs, coverage, first.arguments), first
        for _ in range(0 if first.wrong else MAX_FURTHER_DRAWS):
            if not (arguments := steering.after(last.arguments, last.records)):
                break
            self.report_progress("running on other arguments, to reach what those did not")
            try:
                outcome = self._run_reference(arguments)
            except RunFault:
                # The program is not meant for these arguments, so the gap stays and is named.
                continue
            if (trial := self._trial(arguments, outcome)).wrong:
                return trial
            # A run that hides more than the first did covers nothing.
            if set(trial.blind_spots) <= set(first.blind_spots):
                coverage.add((last := trial).records)
        return first

    def _run_reference(self, arguments: Arguments) -> Outcome:
        run, patience = self._runs[1], PATIENCE_IF_DRAWN if self.inputs.drawn else PATIENCE
        try:
            outcome = run.run(self.reference.inputs(arguments.reference), patience=patience)
        except RunFault as fault:
            problem = f"even {self._other}, {fault.finding.problem}"
            raise RunFault(dataclasses.replace(fault.finding, problem=problem)) from None
        if loop := outcome.endless_loop:
            why = f"even {self._other}, {self._describe_endless(run)}"
            fix = "give concrete arguments on which it ends, or a largest number of iterations"
            raise RunFault(not_compared.nothing_compared(why, self._line(loop.stack), fix))
        return outcome

    def _describe_endless(self, run: Executable) -> str:
        return f"this loop has not ended after {run.loop_limit:,} iterations"

    def _line(self, stack: Stack) -> Location | None:
        return stacks.locator_for(self.sharded.traced).locate(stack) or self.source

    def _trial(self, arguments: Arguments, of_reference: Outcome) -> Trial:
        expected, run = list(map(np.asarray, of_reference.results)), self._runs[0]
        run.loop_limit = max(run.loop_limit, 2 * of_reference.longest_loop)
        outcome = run.run(self.sharded.inputs(arguments.sharded), patience=PATIENCE_IF_DRAWN)
        if loop := outcome.endless_loop:
            endless, line = self._describe_endless(run), self._line(loop.stack)
            raise RunFault(wrong_value.of_endless_loop(endless, self._other, line))
        wrong, for_each_device = {}, []
        for position, (result, wanted) in enumerate(zip(outcome.results, expected, strict=True)):
            if differences.is_comparable((result.shape, wanted.shape), arguments.layouts):
                continue
            has_nan = bool(np.isnan(result).any() and not np.isnan(wanted).any())
            sizes = self.sharded.mesh.axis_sizes
            if (
                not_compared.has_an_entry_for_each_device(result.shape, wanted.shape, sizes)
                and not has_nan
            ):
                for_each_device.append(position)
            else:
                shapes = (
                    f"its shape is {list(result.shape)}, and {list(wanted.shape)} {self._other}"
                )
                wrong[position] = Damage(math.inf, has_nan=has_nan, shapes=shapes)
        verdict = self._verdict(arguments, outcome, expected)
        wrong |= {x.position: Damage(x.error, x.unequal_copies, x.has_nan) for x in verdict.wrong}
        unseen = self._blind_spots.of_results(expected, for_each_device)
        unseen += self._blind_spots.of_tolerance(verdict.explained, self.reference)
        return Trial(arguments, dict(sorted(wrong.items())), unseen, outcome.records)

    def _verdict(self, arguments: Arguments, outcome: Outcome, expected: list[Array]) -> Verdict:
        """Empties `outcome.results`, whose memory further runs need."""
        compare = functools.partial(
            differences.differences,
            expected=expected,
            mesh=self.sharded.mesh,
            layouts=arguments.layouts,
            rtol=self.rtol,
        )
        found = compare(outcome.results, limit=_SAMPLE)
        outcome.results.clear()
        if not found or self.rtol is not None:
            return Verdict(found, [])
        verdict = self._tolerance.judge(found, arguments, self.report_progress)
        if verdict.wrong or all(difference.count == len(difference.gaps) for difference in found):
            return verdict
        results = self._runs[0].run(self.sharded.inputs(arguments.sharded)).results
        return self._tolerance.judge(compare(results, limit=None), arguments, self.report_progress)

    @functools.cached_property
    def _tolerance(self) -> Tolerance:
        return Tolerance(self._runs)

    def _with_known_cause(self, trial: Trial) -> list[Finding] | None:
        """Compares again without the two things that are meant to depend on the mesh.

        Those are the tokens that `moe.route` drops, and each device's own random draws. Neither
        excuses NaN or another shape.
        """
        if any(damage.has_nan or damage.shapes for damage in trial.wrong.values()):
            return None
        names = self._names(trial.wrong)
        copies = {k: damage for k, damage in trial.wrong.items() if damage.unequal_copies}
        if not copies and (uncapped := self.uncapped()):
            self.report_progress("running with no capacity in moe.route")
            other = self._of(uncapped.sharded, uncapped.reference)
            # If nothing was dropped, the same results are off by as much as before.
            if self._describe(other._trial_on(trial.arguments).wrong) != self._describe(
                trial.wrong
            ):
                return _after(other.findings(), depends_on_mesh.of_capacity(names, uncapped.source))
        if (source := draws.first_to_hold(self.sharded)) is None:
            return None
        self.report_progress("running with the random draws held constant")
        held = (draws.held(x, everywhere=self.is_rewrite) for x in (self.sharded, self.reference))
        found, source = self._of(*held).findings(), source or self.source
        if copies:
            axes = (axis for damage in copies.values() for axis in damage.unequal_copies)
            return _after(found, wrong_value.of_unequal_draws(axes, self._names(copies), source))
        return _after(found, depends_on_mesh.of_draws(names, self._other, source))

    def _trial_on(self, arguments: Arguments) -> Trial:
        return self._trial(arguments, self._run_reference(arguments))

    def _describe(self, wrong: dict[int, Damage]) -> str:
        return affected.described(self.sharded.names, wrong)

    def _names(self, positions: Iterable[int]) -> str:
        return affected.named([self.sharded.names[position] for position in positions])

    def _of(self, sharded: Program, reference: Program) -> "Comparison":
        return dataclasses.replace(
            self, sharded=sharded, reference=reference, uncapped=lambda: None
        )

    def _with_float8(self, arguments: Arguments) -> list[Finding]:
        """Runs again with the rounding to float8, which a scale that follows the mesh changes."""
        if not self.sharded.widened.quantizing:
            return []
        self.report_progress("running with the rounding to float8")
        rounding = widening.Rounding(keeps_float8=True)
        other = self._of(
            *(dataclasses.replace(x, rounding=rounding) for x in (self.sharded, self.reference))
        )
        trial = other._trial_on(arguments)
        if not trial.wrong:
            return []
        if any(damage.has_nan for damage in trial.wrong.values()):
            return other._located(trial)
        cast = stacks.stack_of(self.sharded.widened.quantizing[0])
        source = next((cause.source for cause in other._causes(trial)), None) or self._line(cast)
        return [depends_on_mesh.of_float8(self._describe(trial.wrong), source)]

    def _causes(self, trial: Trial) -> list[Cause]:
        largest = max(damage.error for damage in trial.wrong.values())
        programs = self.sharded, self.reference
        return locate(
            *programs,
            trial.arguments,
            list(trial.wrong),
            largest,
            self._other,
            self.report_progress,
        )

    def _located(self, trial: Trial) -> list[Finding]:
        """Makes one error for each cause."""
        fact = f"the program gives other values than {self._other}"
        try:
            causes = self._causes(trial)
        # The error stands, whatever keeps the search from its line.
        except Exception as error:
            why = failures.summary(error)
            causes = [Cause(None, f"{fact}. The search for the line failed: {why}", None, [])]
        if not causes:
            fix = (
                "suspect a custom partitioning rule or XLA's partitioner, and try other constraints"
            )
            causes = [Cause(None, f"compiled whole, {fact}, though no single line does", fix, [])]
        # A result that is off by too little for the search to see goes with the first cause.
        placed = {position for cause in causes[1:] for position in cause.results}
        causes[0].results = [position for position in trial.wrong if position not in placed]
        found = []
        for cause in causes:
            wrong = {position: trial.wrong[position] for position in cause.results}
            affects, source = self._describe(wrong), cause.source or self.source
            found.append(wrong_value.of_cause(cause.fact, affects, source, cause.fix or None))
        return found


def _after(found: list[Finding], known: Finding) -> list[Finding]:
    """A fault that remains without the known cause is the whole verdict."""
    is_wrong = any(x.rule == wrong_value.RULE and not findings.is_accepted(x) for x in found)
    return found if is_wrong else [known, *found]
