"""Finds the causes of the results that are wrong."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from xlaops._compare.locate import causes
from xlaops._compare.locate.accounts import Account
from xlaops._compare.locate.lines import Lines, Step
from xlaops._compare.locate.pieces import Pieces
from xlaops._compare.locate.relations import Relater
from xlaops._compare.locate.stepping import CLOSED_STEP, Stepper
from xlaops._compare.locate.witnesses import Node, Reference, Relating
from xlaops._compare.locate.wording import Wording
from xlaops._compare.run.programs import Array, Program
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import stacks, views

#: A loop this short costs less to step through than to compile again.
_SHORT = 4
#: Of a loop that the other program lacks, steps cannot be paired, so this many are all opened.
_UNPAIRED = 256
_MAX_PASSES = 4


@dataclass
class Cause:
    source: Location | None
    fact: str
    fix: str | None
    #: The positions of the results that it spoils.
    results: list[int]


def _lengths(program: Program) -> set[int | None]:
    found = map(views.view, program.equations)
    return {each.length for each in found if isinstance(each, views.Scan)}


def _manual_axes(program: Program) -> dict[Hashable, int]:
    found = (
        each for each in map(views.view, program.equations) if isinstance(each, views.ShardMap)
    )
    return {name: size for each in found for name, size in each.sizes.items() if size > 1}


def locate(
    ours: Program,
    theirs: Program,
    arguments: Sequence[Sequence[Array]],
    wrong: Sequence[int],
    error: float,
    other: str,
    tell: Callable[[str], None],
) -> list[Cause]:
    """A result that comes out right when it is stepped through is in none of them."""
    unpaired = (_lengths(ours) ^ _lengths(theirs)) | {None}
    opened: set[tuple[int, int | None]] = set()

    def is_opened(step: Step) -> bool:
        if step.length in unpaired and step.number < _UNPAIRED:
            return True
        is_first = step.number == ((step.length or 1) - 1 if step.loop.phase == "backward" else 0)
        return is_first or (step.length or _UNPAIRED) <= _SHORT or step[1:] in opened

    # Well below the error that is sought, and as far above rounding as that allows.
    sizes = _manual_axes(ours)
    relater = Relater(sizes, min(max(error / 30, 1e-11), 2e-4))
    lines = Lines(stacks.locator_for(ours.closed))
    pieces, wording = (Pieces(theirs), Pieces(ours)), Wording(sizes, other)
    for number in range(_MAX_PASSES):
        tell(f"looking for the line, pass {number + 1}")
        reference = Reference()
        Stepper(theirs, lines, pieces[0], reference, is_opened).run(theirs.inputs(arguments[1]))
        relating = Relating(reference, relater, unpaired - {None})
        results = Stepper(ours, lines, pieces[1], relating, is_opened).run(
            ours.inputs(arguments[0])
        )
        relating.pool_steps()
        grouped = _grouped({k: results[k] for k in wrong}, relating.nodes, wording)
        named = (node for account, _ in grouped for node in (account.place, *account.others[:1]))
        closed = {node.steps[-1][1:] for node in named if node.maker == CLOSED_STEP}
        if not closed:
            break
        opened |= closed
    return [
        Cause(
            each.place.line.source,
            each.sentences(relating.counts),
            each.fix,
            spoiled,
        )
        for each, spoiled in grouped
    ]


def _grouped(
    results: dict[int, Node], nodes: Sequence[Node], wording: Wording
) -> list[tuple[Account, list[int]]]:
    """The earliest cause takes every wrong result that is made from it, or that has its line."""
    innocent, accounts = causes.harmless(nodes), {}
    for position, result in results.items():
        if found := causes.trail(result, innocent):
            accounts[position] = wording.account(found)
    grouped = []
    while accounts:
        earliest = min(accounts.values(), key=lambda each: each.place.time)
        spoiled, line = {earliest.place}, earliest.place.line
        sources = {line.source, *(x.line.source for x in earliest.others if x.unequal_copies)}
        for node in nodes[earliest.place.time :]:
            # A wrong line has a wrong derivative, though that may not use the line's value.
            is_derived = node.line.phase != "forward" and node.line.source in sources
            if is_derived or not spoiled.isdisjoint(node.operands):
                spoiled.add(node)
        taken = [
            position
            for position, each in accounts.items()
            if each.place in spoiled or each.place.line.stack == line.stack
        ]
        grouped.append((earliest, taken))
        accounts = {k: each for k, each in accounts.items() if k not in taken}
    return grouped
