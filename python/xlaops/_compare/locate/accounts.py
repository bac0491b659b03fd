"""The account of one cause, and how it names lines."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from xlaops._compare.locate import causes, stepping
from xlaops._compare.locate.witnesses import Node
from xlaops._diagnostics.locations import Location

#: A message that names more lines of a file points nowhere.
_MAX_LINES = 6
_NAMES = {
    "psum_invariant": "psum",
    "reduce_scatter": "psum_scatter",
    "dot_general": "product",
    "all_gather_invariant": "all_gather",
    "xlaops_collective": "collective",
    "iota": "arange",
    "add": "addition",
    "add_any": "addition",
    "sub": "subtraction",
    "mul": "multiplication",
    "div": "division",
    "reduce_sum": "sum",
    "reduce_max": "maximum",
    "select_n": "where",
    "pallas_call": "kernel",
    "ragged_dot_general": "ragged_dot",
    "integer_pow": "power",
    "convert_element_type": "cast",
    "broadcast_in_dim": "broadcast",
    "gather": "indexing",
    stepping.STACK: "loop",
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "comparison"),
    **dict.fromkeys((stepping.ENTRY, stepping.EXIT), "shard_map"),
}
_PASSES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "recomputed": "the forward pass as it is recomputed",
}


def listed(axes: Iterable[Hashable]) -> str:
    *most, last = map(repr, axes)
    return f"{', '.join(most)} and {last}" if most else last


def name_of(node: Node) -> str:
    behind = causes.collective_behind(node)
    if behind is None:
        return _NAMES.get(node.maker, node.maker.removeprefix("xlaops_"))
    name = _NAMES.get(behind.maker, behind.maker) if behind is node else "pmean"
    return f"{name.removeprefix('xlaops_')} along {listed(causes.axes_of(behind))}"


@dataclass
class Account:
    place: Node
    #: Text, and other values, which are named with their lines.
    fact: list[str | Node]
    fix: str
    #: Whether the program means the result to depend on the mesh.
    is_intended: bool = False
    lines_of_fix: tuple[Location, ...] = ()

    @property
    def others(self) -> list[Node]:
        return [each for each in self.fact if isinstance(each, Node)]

    def sentences(self, counts: Mapping[Hashable, int]) -> str:
        """The fact and where it holds. `counts` says how often each line makes a value."""
        budget, stack = _Budget(), self.place.line.stack
        budget.fitting([*stack[:1], *(x for each in self.others for x in each.line.stack[:1])])
        budget.fitting([*self.lines_of_fix, *stack[1:2]])

        def called_from(lines: Iterable[Location]) -> str:
            return f"called from {', '.join(kept)}" if (kept := budget.fitting(lines)) else ""

        def mention(other: Node) -> str:
            # Of the callers that it does not share with the place, the nearest and the outermost.
            own = [each for each in other.line.stack[1:] if each not in stack]
            callers = called_from(dict.fromkeys([*own[:2], *own[-1:]]))
            is_here = other.line.source == self.place.line.source
            at = "on this line" if is_here else f"at {other.line.source or 'an unknown line'}"
            return f"the {name_of(other)} {at}" + f" ({callers})" * bool(callers)

        fact = "".join(each if isinstance(each, str) else mention(each) for each in self.fact)
        where = [_PASSES[self.place.line.phase], *self._repeats(counts), called_from(stack[1:4])]
        return f"{fact}. This is in {', '.join(filter(None, where))}"

    def _repeats(self, counts: Mapping[Hashable, int]) -> list[str]:
        node, said = self.place, list[str]()
        for step in reversed(node.steps):
            steps = f"steps 0 to {step.length - 1}" if step.length else "counting from 0"
            loop = "the loop round that" if said else "its loop"
            said.append(f"at step {step.number} of {loop} ({steps})")
        is_own = node.maker not in (stepping.ENTRY, stepping.EXIT)
        if not said and is_own and (count := counts[node.key]) > 1:
            said.append(f"in run {node.occurrence} of this line (runs 0 to {count - 1})")
        return said


class _Budget:
    def __init__(self) -> None:
        self._named: set[str] = set()
        self._by_file = Counter[str]()

    def fitting(self, lines: Iterable[Location]) -> list[Location]:
        """Those for which there is still room. They count as named from now on."""
        kept = []
        for line in lines:
            file = line.path
            if line not in self._named and self._by_file[file] < _MAX_LINES:
                self._named.add(line)
                self._by_file[file] += 1
            if line in self._named:
                kept.append(line)
        return kept
