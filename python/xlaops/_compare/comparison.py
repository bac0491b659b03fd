"""One comparison: the verdict on two traced programs, and a finding for each cause."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from xlaops._compare import blind_spots, spoiled
from xlaops._compare.blind_spots import named
from xlaops._compare.locate.accounts import listed
from xlaops._compare.locate.locating import Cause, locate
from xlaops._compare.run import draws, verdict
from xlaops._compare.run.programs import Array, Program
from xlaops._compare.run.verdict import Difference
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location

WRONG, INTENDED = "wrong_value", "depends_on_mesh"
#: A relative error that the search may not tell from rounding.
_TOO_FAINT = 1e-3


@dataclass
class Comparison:
    ours: Program
    theirs: Program
    #: Whether `theirs` is another program, and not the same one on one device.
    is_rewrite: bool
    rtol: float | None
    #: The line for a finding that has none of its own.
    source: Location | None
    tell: Callable[[str], None]

    @property
    def other(self) -> str:
        return "in the reference" if self.is_rewrite else "on one device"

    def findings(self, attempts: Iterable[list[Array]]) -> list[Finding]:
        self.tell("running")
        for arguments in attempts:
            expected = self._expected(arguments)
            if not any(map(blind_spots.has_nan, expected)):
                break
        unseen = [
            *blind_spots.of_programs(self.ours, self.theirs, self.other, self.source),
            *blind_spots.of_reference(self.ours.names, expected, self.other, self.source),
        ]
        differences = self._differences(arguments, expected)
        del expected
        if differences and draws.first_on_a_device(self.ours) and draws.can_be_held(self.ours):
            return [*self._with_draws_held(arguments, differences), *unseen]
        return [*self._judged(arguments, differences), *unseen]

    def _expected(self, arguments: Sequence[Array]) -> list[Array]:
        return list(map(np.asarray, self.theirs.run(self.theirs.inputs(arguments))))

    def _differences(self, arguments: Sequence[Array], expected: list[Array]) -> list[Difference]:
        results = self.ours.run(self.ours.inputs(arguments))
        return verdict.beyond_floor(results, expected, self.ours.mesh, self.rtol)

    def _beyond_rounding(
        self, arguments: Sequence[Array], found: list[Difference]
    ) -> list[Difference]:
        if self.rtol is not None:
            return list(found)
        return verdict.beyond_rounding(found, (self.theirs, self.ours), arguments, self.tell)

    def _with_draws_held(
        self, arguments: Sequence[Array], differences: list[Difference]
    ) -> list[Finding]:
        """Devices may draw their own numbers, but copies of a result must still be equal."""
        if not (differences := self._beyond_rounding(arguments, differences)):
            return []
        copies = {each.position: each.unequal_copies for each in differences if each.unequal_copies}
        names = named([self.ours.names[each.position] for each in differences])
        differences.clear()
        self.tell("running with the random draws held constant")
        ours, theirs = (draws.held(x, everywhere=self.is_rewrite) for x in (self.ours, self.theirs))
        held = Comparison(ours, theirs, self.is_rewrite, self.rtol, self.source, self.tell)
        if found := held._judged(
            arguments, held._differences(arguments, held._expected(arguments))
        ):
            return found
        source = blind_spots.line_of(*draws.first_on_a_device(self.ours) or ()) or self.source
        if copies:
            unequal = named([self.ours.names[position] for position in copies])
            along = listed(dict.fromkeys(axis for axes in copies.values() for axis in axes))
            message = (
                f"the copies differ along {along}, because the devices draw different random"
                f" numbers for the same elements. It spoils {unequal}"
            )
            fix = f"give all devices along {along} the same key"
            return [Finding(WRONG, "error", message, source, fix)]
        message = (
            f"the devices draw other random numbers than are drawn {self.other}, which changes"
            f" {names}. With the draws held constant all results agree; the draws were not compared"
        )
        return [Finding(INTENDED, "warning", message, source)]

    def _judged(self, arguments: Sequence[Array], differences: list[Difference]) -> list[Finding]:
        """Empties `differences`, whose arrays the search needs room for."""
        wrong = {
            each.position: (each.error, each.unequal_copies)
            for each in self._beyond_rounding(arguments, differences)
        }
        unsteady = [
            self.ours.names[each.position]
            for each in differences
            if each.position not in wrong and each.is_unsteady
        ]
        differences.clear()
        found = self._located(arguments, wrong) if wrong else []
        if unsteady:
            message = (
                f"a change of the inputs as small as rounding changes most of {named(unsteady)},"
                " which hides any fault there"
            )
            fix = "give arguments without ties, or fewer steps"
            found.append(blind_spots.warning(message, self.source, fix))
        return found

    def _located(
        self, arguments: Sequence[Array], wrong: dict[int, spoiled.Damage]
    ) -> list[Finding]:
        largest = max(error for error, _ in wrong.values())
        fact = f"the program gives other values than {self.other}"
        try:
            causes = locate(
                self.ours, self.theirs, arguments, list(wrong), largest, self.other, self.tell
            )
        # The verdict stands, whatever keeps a program from being stepped through.
        except Exception as error:
            why = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
            causes = [Cause(None, f"{fact}. The search for the line failed: {why}", "", False, [])]
        if not causes and largest < _TOO_FAINT:
            causes = [Cause(None, f"{fact}, by too little to find the line", "", False, [])]
        elif not causes:
            fact = f"compiled whole, {fact}, though no single line does"
            fix = (
                "suspect a custom partitioning rule or XLA's partitioner, and try other constraints"
            )
            causes = [Cause(None, fact, fix, False, [])]
        # A result that is off by too little for the search to see goes with the first cause.
        placed = {position for cause in causes[1:] for position in cause.results}
        causes[0].results = [position for position in wrong if position not in placed]
        return [self._finding(cause, wrong) for cause in causes]

    def _finding(self, cause: Cause, wrong: dict[int, spoiled.Damage]) -> Finding:
        results = spoiled.described(self.ours.names, {k: wrong[k] for k in cause.results})
        is_intended = cause.is_intended and not any(wrong[k][1] for k in cause.results)
        effect = f"So {results} could not be compared" if is_intended else f"It spoils {results}"
        message = f"{cause.fact}. {effect}"
        if is_intended:
            return Finding(
                INTENDED, "warning", message, cause.source or self.source, cause.fix or None
            )
        return Finding(WRONG, "error", message, cause.source or self.source, cause.fix or None)
