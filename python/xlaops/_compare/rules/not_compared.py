"""A warning that something could hide a fault, so that no findings means that `compare` looked.
It is an error if nothing at all was compared. The warning names one of these:

- a branch, mask or clip that [the arguments never reached](comparing.md#what-the-arguments-reach);
- a result with a wide tolerance, with NaN even on one device, or with one entry for each device;
- a kernel whose bounds and races were not checked;
- results that are mostly 0, or a mesh on which nothing is sharded.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from xlaops._compare.affected import named
from xlaops._compare.run import kernels
from xlaops._compare.run.coverage import Coverage
from xlaops._compare.run.differences import Difference
from xlaops._compare.run.programs import Array, Program
from xlaops._diagnostics.findings import Finding, one_for_each_line
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import stacks

RULE = "not_compared"
#: A tolerance is wide if it lets an element be off by more than this much of its size.
_WIDE = 1e-4
#: A smaller gap is what rounding leaves of a sum that cancels, such as a gradient of zero.
_NOTHING = 1e-10
_SANE_ARGUMENTS = "give concrete arguments that put the program in a sane state"


def has_nan(array: Array) -> bool:
    """A few negative infinities are a mask's. Any others are an overflow."""
    if array.dtype.kind not in "fc" or np.isfinite(array).all():
        return False
    return bool(np.isnan(array).any() or np.isposinf(array.real).any() or np.isinf(array).all())


def has_an_entry_for_each_device(
    shape: Sequence[int], wanted: Sequence[int], mesh: Sequence[int]
) -> bool:
    """Tells whether the shape grows only where it is 1 on one device, and by the axes' sizes."""
    if len(shape) != len(wanted):
        return False
    grown = [(size, one) for size, one in zip(shape, wanted, strict=True) if size != one]
    subsets = (itertools.combinations(mesh, count + 1) for count in range(len(mesh)))
    counts = set(map(math.prod, itertools.chain(*subsets)))
    return all(one == 1 for _, one in grown) and math.prod(size for size, _ in grown) in counts


def nothing_compared(why: str, source: Location | None, fix: str | None = None) -> Finding:
    return Finding(RULE, "error", f"nothing was compared: {why}", source, fix)


def nothing_sharded(source: Location) -> Finding:
    problem = "nothing is sharded on this mesh, so the program was only compared with itself"
    return Finding(RULE, "warning", problem, source)


@dataclass
class BlindSpots:
    program: Program
    #: Says what the program is compared with, as in "on one device".
    other: str
    #: The line for a finding that has none of its own.
    source: Location | None

    def warning(
        self, problem: str, fix: str | None = None, source: Location | None = None
    ) -> Finding:
        return Finding(RULE, "warning", problem, source or self.source, fix)

    def _names(self, positions: Sequence[int]) -> str:
        return named([self.program.names[position] for position in positions])

    def of_results(
        self, expected: Sequence[Array], for_each_device: Sequence[int]
    ) -> list[Finding]:
        """Looks at the reference's results. Those at `for_each_device` were not compared."""
        kept = {k: x for k, x in enumerate(expected) if x.size and k not in for_each_device}
        spoiled = [k for k, array in kept.items() if has_nan(array)]
        problems: list[tuple[str, str | None]] = []
        if for_each_device:
            problem = (
                f"{self._names(for_each_device)} has an entry for each device, and no reference"
            )
            problems.append((problem, "return their sum or their mean too"))
        if spoiled:
            problem = f"even {self.other} there is NaN or infinity in {self._names(spoiled)}"
            problems.append(
                (f"{problem}, which hides any fault in those elements", _SANE_ARGUMENTS)
            )
        if all(k in spoiled and not np.isfinite(array).any() for k, array in kept.items()):
            why, fix = problems[0] if problems else ("the program returns no array", None)
            return [nothing_compared(why, self.source, fix)]
        blank = [k for k, array in kept.items() if not array.any()]
        if 2 * sum(kept[k].size for k in blank) > sum(array.size for array in kept.values()):
            problem = f"{self.other}, every element of {self._names(blank)} is 0"
            problems.append((f"{problem}, which hides most faults", _SANE_ARGUMENTS))
        return list(itertools.starmap(self.warning, problems))

    def of_tolerance(self, explained: Sequence[Difference], reference: Program) -> list[Finding]:
        """Names the results that differ by much, though by no more than rounding moves them."""
        rounding = [*self.program.widened.still_rounding, *reference.widened.still_rounding]
        coarse = [(equation, dtype) for equation, dtype in rounding if jnp.finfo(dtype).eps > _WIDE]
        wide = [
            difference.position
            for difference in explained
            if coarse or (difference.gaps > np.maximum(_WIDE * difference.scales, _NOTHING)).any()
        ]
        if not wide:
            return []
        problem = f"the tolerance for {self._names(wide)} is wide, and may hide a fault"
        if not coarse:
            cause = "it differs, but no more than a change as small as rounding moves it"
            return [
                self.warning(
                    f"{problem}: {cause}", "give arguments without ties, or run fewer steps"
                )
            ]
        equation, dtype = coarse[0]
        cause = f"this {equation.primitive.name} is written for {dtype}, and could not be widened"
        source = stacks.locator_for(self.program.traced).locate(stacks.stack_of(equation))
        return [self.warning(f"{problem}: {cause}", "build the step in float32", source)]

    def of_kernels(self) -> list[Finding]:
        """Names the kernels that ran in the generic interpreter, which looks for no faults."""
        locator = stacks.locator_for(self.program.traced)
        problem = "only some devices may run this kernel, so its bounds and races were not checked"
        fix = "compare it once outside its cond or loop"
        lines = {locator.locate(stacks.stack_of(x)) for x in kernels.skippable(self.program.traced)}
        return [self.warning(problem, fix, line) for line in sorted(lines)]

    def of_inputs(self, coverage: Coverage, masks_of_ones: Sequence[str]) -> Iterator[Finding]:
        """Names what the inputs never reached, once for each line."""
        if masks_of_ones:
            problem = f"every element of {named(masks_of_ones)} is set, so no padding was compared"
            yield self.warning(
                problem, "give a mask that leaves out more on some shards than on others"
            )
        locator, gaps = stacks.locator_for(self.program.traced), list(coverage.gaps())
        # A mask that is stuck because its comparison is has nothing to add.
        stuck = {gap.site.key for gap in gaps}
        yield from one_for_each_line(
            self.warning(str(gap), "give arguments that reach it", locator.locate(gap.site.stack))
            for gap in gaps
            if stuck.isdisjoint(test.key for test in gap.site.tests)
        )
