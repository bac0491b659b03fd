"""Many devices of a slice hold the same copy of state that the program updates.

Cutting what a product reads costs a gather. So weights that are kept whole beside an optimizer's
state that is cut are taken for a choice, as are those that are only read, until they fill much of
a chip. A copy for each slice is never counted.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate import memory
from xlaops._inspect.partitioner.summary import Argument
from xlaops._inspect.rules.evidence import Evidence, along, some

RULE = "replicated_state"

MUCH_OF_A_CHIP = 0.25


class _Copies(NamedTuple):
    name: str
    argument: Argument
    elements: int
    copies: int
    axes: list[str]

    @property
    def spare_bytes(self) -> int:
        return self.argument.bytes - self.argument.bytes // self.copies


def _arguments(evidence: Evidence) -> Iterator[_Copies]:
    report = evidence.report
    within_slice = dict(report.mesh)
    within_slice[next(iter(report.mesh))] //= report.slices
    pairs = zip(evidence.summary.arguments, evidence.parameters, strict=True)
    for k, (argument, (elements, cut_along)) in enumerate(pairs):
        # Where the compiler chose, only a whole copy on each device tells which axes are unused.
        if argument.bytes and (cut_along is not None or argument.elements >= elements):
            axes = [
                name for name, n in within_slice.items() if n > 1 and name not in (cut_along or ())
            ]
            copies = math.prod(within_slice[name] for name in axes)
            yield _Copies(memory.name_of(k, argument), argument, elements, copies, axes)


def find(evidence: Evidence) -> Iterator[Finding]:
    everything = list(_arguments(evidence))
    state = [each for each in everything if each.argument.updated_by is not None]
    fewest = {each.elements: each.copies for each in sorted(state, key=lambda each: -each.copies)}
    found = [e for e in state if not e.argument.is_multiplied or e.copies == fewest[e.elements]]
    limit = evidence.report.memory.limit or 0
    if sum(each.spare_bytes for each in everything) >= MUCH_OF_A_CHIP * limit:
        found = everything
    found = sorted((each for each in found if each.copies > 1), key=lambda each: -each.spare_bytes)
    if evidence.is_much_memory(spare := sum(each.spare_bytes for each in found)):
        problem = (
            f"{found[0].copies} devices along {along(found[0].axes)} hold the same copy of "
            f"{some([each.name for each in found])}"
        )
        fix = f"shard it along {along(found[0].axes)} to free {units.size(spare)} on each"
        yield Finding(RULE, "warning", problem, _line(evidence, found[0].argument), fix)


def _line(evidence: Evidence, argument: Argument) -> Location | None:
    """That of its update, or else the dearest of the program."""
    if argument.updated_by is None:
        return next((each.source for each in evidence.report.costs), None)
    return evidence.lines.source(evidence.summary.results[argument.updated_by].place[0])
