"""A diagnosis, and the text that names its operations and lines."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jax.extend.core import Primitive
from jax.extend.core import primitives as p

from xlaops._compare.locate import interpreter
from xlaops._compare.locate.nodes import Node
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import primitives as families

#: A message that names more lines of one file than this points nowhere.
_MAX_LINES = 6
_NAMES: dict[Primitive | str, str] = {
    p.dot_general_p: "product",
    p.iota_p: "arange",
    p.add_p: "addition",
    p.add_jaxvals_p: "addition",
    p.sub_p: "subtraction",
    p.mul_p: "multiplication",
    p.div_p: "division",
    p.reduce_sum_p: "sum",
    p.reduce_max_p: "maximum",
    p.select_n_p: "where",
    p.integer_pow_p: "power",
    p.convert_element_type_p: "cast",
    p.broadcast_in_dim_p: "broadcast",
    p.concatenate_p: "concatenation",
    p.gather_p: "indexing",
    p.conv_general_dilated_p: "convolution",
    "ragged_dot_general": "ragged_dot",
    **dict.fromkeys(families.PSUMS.members, "psum"),
    **dict.fromkeys(families.PSUM_SCATTERS.members, "psum_scatter"),
    **dict.fromkeys(families.ALL_GATHERS.members, "all_gather"),
    **dict.fromkeys(families.KERNELS.members, "kernel"),
    **dict.fromkeys(families.COMPARISONS.members, "comparison"),
    **dict.fromkeys(families.DRAWS.members, "random draw"),
    **dict.fromkeys(families.UNINITIALIZED.members, "empty buffer"),
}
_PASSES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "recomputed": "the forward pass as it is recomputed",
}

#: Text, and values that are named with their lines.
Phrase = list[str | Node]


class Setting(NamedTuple):
    """What a diagnosis needs to know about the comparison."""

    #: The size of each manual axis.
    sizes: Mapping[Hashable, int]
    #: Names the reference run, as in "on one device".
    other: str
    #: All values of the sharded program, in order of execution.
    nodes: Sequence[Node]


def listed(axes: Iterable[Hashable]) -> str:
    *most, last = map(repr, axes)
    return f"{', '.join(most)} and {last}" if most else last


def name_of(node: Node) -> str:
    """Names the operation that computes a value, as a user of JAX would."""
    collective = node.collective
    primitive = (collective or node).primitive
    name = _NAMES.get(primitive) or _NAMES.get(primitive.name, primitive.name)
    name = name.removeprefix("xlaops_")
    if collective is None:
        return name
    return f"{name if collective is node else 'pmean'} along {listed(collective.collective_axes)}"


@dataclass
class Diagnosis:
    #: The value whose line is the finding's own.
    culprit: Node
    problem: Phrase
    fix: str
    #: The lines that `fix` names.
    lines_of_fix: tuple[Location, ...] = ()

    @property
    def mentioned(self) -> list[Node]:
        return [part for part in self.problem if isinstance(part, Node)]

    def text(self, counts: Mapping[Hashable, int]) -> str:
        """Says the problem and where it occurs. `counts` has the number of values of each key."""
        budget, stack = _LineBudget(), self.culprit.line.stack
        budget.spend([*stack[:1], *(x for node in self.mentioned for x in node.line.stack[:1])])
        budget.spend([*self.lines_of_fix, *stack[1:2]])

        def called_from(lines: Iterable[Location]) -> str:
            return f"called from {', '.join(kept)}" if (kept := budget.spend(lines)) else ""

        def mention(node: Node) -> str:
            is_here = node.line.source == self.culprit.line.source
            at = "on this line" if is_here else f"at {node.line.source or 'an unknown line'}"
            # Of the callers that the culprit does not share, name the nearest and the outermost.
            own = [line for line in node.line.stack[1:] if line not in stack]
            if callers := called_from(dict.fromkeys([*own[:2], *own[-1:]])):
                at += f" ({callers})"
            return f"the {name_of(node)} {at}"

        problem = "".join(x if isinstance(x, str) else mention(x) for x in self.problem)
        where = [_PASSES[self.culprit.line.phase], *self._steps(counts), called_from(stack[1:4])]
        return f"{problem}. This is in {', '.join(filter(None, where))}"

    def _steps(self, counts: Mapping[Hashable, int]) -> list[str]:
        node, phrases = self.culprit, list[str]()
        for step in reversed(node.steps):
            steps = f"steps 0 to {step.length - 1}" if step.length else "counting from 0"
            loop = "the enclosing loop" if phrases else "its loop"
            phrases.append(f"at step {step.number} of {loop} ({steps})")
        is_spec = node.primitive in (interpreter.ENTRY, interpreter.EXIT)
        if not phrases and not is_spec and (count := counts[node.key]) > 1:
            phrases.append(f"in run {node.occurrence} of this line (runs 0 to {count - 1})")
        return phrases


class _LineBudget:
    def __init__(self) -> None:
        self._named: set[Location] = set()
        self._by_file = Counter[str]()

    def spend(self, lines: Iterable[Location]) -> list[Location]:
        """Returns the lines for which there is still room. They count as named from now on."""
        kept = []
        for line in lines:
            if line not in self._named and self._by_file[line.path] < _MAX_LINES:
                self._named.add(line)
                self._by_file[line.path] += 1
            if line in self._named:
                kept.append(line)
        return kept
