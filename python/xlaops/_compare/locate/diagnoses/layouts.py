"""Each operand of an op is right by itself, but their shards do not line up."""

from collections.abc import Hashable

from jax.extend.core import primitives as p

from xlaops._compare.locate import interpreter
from xlaops._compare.locate.diagnoses import order
from xlaops._compare.locate.messages import Diagnosis, listed, name_of
from xlaops._compare.locate.nodes import Node, ancestors
from xlaops._jaxpr.primitives import ELEMENTWISE, INDEXED_MOVES

Axes = tuple[Hashable, ...]


def positions_of_other_shards(user: Node) -> Diagnosis | None:
    """An `arange` plus an offset numbers all rows, but not by the axes that shard the data."""
    of_data = {axes for x in user.operands if x.largest is None for axes in _partitions(x)}

    def follow(node: Node) -> list[Node]:
        return [x for x in node.operands if x.largest is not None or x.is_reordered]

    # In a ring, each step rightly has the positions of another shard.
    for node in ancestors([user], follow) if of_data and not user.steps else ():
        if _numbers_rows(node) and of_data.isdisjoint(_partitions(node)):
            problem = (
                f"the positions that each device computes here, along {listed(node.varying)}, are"
                " not those of its own shard of the data, which they meet in "
            )
            fix = "count from lax.axis_index of the axes that shard the data, in their spec's order"
            return Diagnosis(node, [problem, user], fix)
    return None


def _numbers_rows(node: Node) -> bool:
    if node.primitive is not p.add_p or not node.relation or not node.varying:
        return False
    sources = {x.primitive for x in ancestors([node], lambda x: x.operands) if not x.operands}
    return sources == {p.iota_p, p.axis_index_p}


def other_axis_order(user: Node) -> Diagnosis | None:
    """A collective shards a dimension along the right axes, in another order than its user."""
    first = ancestors([user], lambda node: [x for x in node.operands if x.is_reordered])[0]
    if is_by_out_specs := first.primitive is interpreter.EXIT and first.is_reordered:
        user = first
    for operand in user.operands:
        others = [axes for x in user.operands if x is not operand for axes in _partitions(x)]
        for axes in _partitions(operand):
            clashes = any(set(other) == set(axes) and other != axes for other in others)
            if (clashes or is_by_out_specs) and (found := _sharding_collective(operand, axes)):
                problem = (
                    f"the {name_of(found)} leaves a dimension sharded as {axes}, and those axes are"
                    " expected in another order by "
                )
                return Diagnosis(found, [problem, user], "name the axes in the same order in both")
    return None


def _sharding_collective(node: Node, axes: Axes) -> Node | None:
    """Finds the collective since which a dimension has been sharded along these several axes."""
    earlier = ancestors([node], lambda user: [x for x in user.operands if axes in _partitions(x)])
    return next((x for x in reversed(earlier) if _puts_in_order(x, axes)), None)


def _puts_in_order(node: Node, axes: Axes) -> bool:
    is_new = all(axes not in _partitions(operand) for operand in node.operands)
    return is_new and len(set(node.collective_axes) & set(axes)) > 1


def left_reordered(user: Node) -> Diagnosis | None:
    """Rows that an index has reordered are combined, element by element, with rows in order."""
    data = [x for x in user.operands if x.is_float and x.moments.is_distinctive]
    if user.primitive not in ELEMENTWISE or not any(x.is_in_order for x in data):
        return None
    for operand in data:
        moves = order.history(operand)[1] if operand.is_reordered and not operand.is_staged else []
        if moves and moves[0].primitive in INDEXED_MOVES:
            problem = (
                f"the {name_of(moves[0])} leaves the right elements in another order, and they are"
                " combined with elements in the right order in "
            )
            return Diagnosis(moves[0], [problem, user], "put the elements back in their order")
    return None


def _partitions(node: Node) -> list[Axes]:
    """Returns the axes of each sharded dimension, the major one first."""
    dims = (node.relation and node.relation.sharded_dims) or {}
    return [tuple(a for a in dims if dims[a] == d) for d in dict.fromkeys(dims.values())]
