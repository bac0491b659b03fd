"""Walks back from a wrong result to the value at which the two programs start to differ.

Many values that match nothing are harmless, such as a device's own offsets and padded buffers. So
the walk keeps to those from which the wrong result is computed, and prefers data to indices.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from jax.extend.core import primitives as p

from xlaops._compare.locate import interpreter
from xlaops._compare.locate.nodes import CONTRACTIONS, SUMS, Node, ancestors, data_among
from xlaops._jaxpr.primitives import (
    CASTS,
    INDEXED_MOVES,
    Family,
)

#: If one of these returns a right value, its unmatched operands have served their purpose.
_RESTORING = Family(
    *(INDEXED_MOVES | SUMS | CONTRACTIONS).members - {p.dynamic_slice_p, p.sort_p},
    *(p.select_n_p, p.mul_p),
)
#: Fewer elements than this may match in another order by chance, as the loads of experts do.
_MIN_REORDERED_SIZE = 32
#: An addend whose squares are this small a share of the sum's is rounding noise.
_NOISE = 1e-24


@dataclass(frozen=True)
class Trail:
    """The values that may have made a result wrong.

    If the result does match the reference, scaled or reordered, it is the only one.
    """

    #: Unmatched values, each computed from the one before, from the earliest to the result.
    nodes: tuple[Node, ...]
    #: All unmatched values on any such path, in order of execution.
    suspects: tuple[Node, ...]

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def first_data(self) -> Node:
        """The first value that is no index or mask."""
        floats = (node for node in self.nodes if node.is_float and node.primitive not in CASTS)
        return next(floats, self.nodes[-1])

    @property
    def until_data(self) -> tuple[Node, ...]:
        return self.nodes[: self.nodes.index(self.first_data) + 1]

    @property
    def first_loss(self) -> Node:
        """The first value that lacks some of the reference's elements, so is not merely padded."""
        lacking = (x for x in self.suspects if x.coverage is not None and x.coverage < 1)
        return next(lacking, self.first_data)


def unmatched_operands(node: Node) -> list[Node]:
    found = [operand for operand in node.operands if operand.relation is None]
    if node.primitive in (p.add_p, p.add_jaxvals_p):
        return [x for x in found if not 0 < x.moments.squares < _NOISE * node.moments.squares]
    return found


def unmatched_data_before(node: Node) -> list[Node]:
    """Returns the unmatched data from which a value is computed, the latest first."""
    return ancestors([node], lambda x: data_among(unmatched_operands(x)))[-2::-1]


def last_entry(node: Node) -> Node | None:
    """Finds the last sharded operand of a `shard_map` from which the value is computed."""
    earlier = ancestors([node], lambda x: () if x.primitive is interpreter.ENTRY else x.operands)
    entries = (x for x in reversed(earlier) if x.primitive is interpreter.ENTRY and x.varying)
    return next(entries, None)


def harmless(nodes: Sequence[Node]) -> set[Node]:
    """Returns the unmatched values from which the program goes on to compute a right one."""

    def restores(node: Node) -> bool:
        if not node.relation or node.is_staged or node.primitive not in _RESTORING:
            return False
        if node.is_reordered and node.moments.size < _MIN_REORDERED_SIZE:
            return False
        floats = sum(operand.is_float for operand in unmatched_operands(node))
        return node.moments.is_distinctive and floats <= 1

    restored = (x for node in filter(restores, nodes) for x in unmatched_operands(node))
    return set(ancestors(restored, unmatched_operands))


def trail(result: Node, harmless: set[Node]) -> Trail | None:
    """Returns None if the result is right when the program is interpreted."""
    if result.relation and result.relation.factor == 1 and result.is_in_order:
        # The first device's copy is right, but the others may not be.
        everything = ancestors([result], lambda node: node.operands)
        if not (exits := [node for node in everything if node.unequal_copies]):
            return None
        result = exits[-1]
    elif result.relation and not (result.operands and result.operands[0].unequal_copies):
        return Trail((result,), (result,))

    def follow(node: Node) -> list[Node]:
        found = [operand for operand in unmatched_operands(node) if not operand.is_axis_index]
        if node not in harmless and (node.equation or node.primitive is interpreter.CLOSED_STEP):
            found = [operand for operand in found if operand not in harmless]
        return data_among(found)

    suspects = ancestors([result], follow)
    nodes = suspects[:1]
    for node in suspects[1:]:
        if nodes[-1] in follow(node):
            nodes.append(node)
    return Trail(tuple(nodes), tuple(suspects))
