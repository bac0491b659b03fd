"""Tells tokens that are dropped at a capacity from a fault."""

from collections.abc import Callable

from jax.extend.core import Literal

from xlaops._compare.locate.causes import Trail, ancestors
from xlaops._compare.locate.relations import Sketch
from xlaops._compare.locate.witnesses import Node

#: Gives a value as it is in one of the two programs.
Side = Callable[[Node], Node | Sketch]


def limit(trail: Trail) -> Node | None:
    """Where a count of tokens passes a limit, if that is what the data first differs by."""

    def counts(node: Node) -> list[Node]:
        # Two masks with as many ones pass for one another in another order.
        return [x for x in node.operands if x.largest is not None and not _is_right(x)]

    sides: tuple[Side, ...] = (lambda node: node, lambda node: node.counterpart or node)
    entry = next((each for each in trail.nodes if each.largest is None), trail.nodes[-1])
    counted: set[Node] = set()
    for node in ancestors([entry], counts):
        given = [each for each in node.operands if each in counted]
        # An index may have the expert's number before the count.
        if given and given[-1].maker == "concatenate":
            given = [each for each in given[-1].operands if each in counted]
        if given and any(_drops(node, given[-1], side) for side in sides):
            return node
        if given or _is_counter(node):
            counted.add(node)
    return None


def _is_counter(node: Node) -> bool:
    """A running count, or a place in a sorted list less the start of its group."""
    is_rank = node.maker == "sub" and any(each.maker == "iota" for each in node.operands[:1])
    return is_rank or node.maker == "cumsum"


def _is_right(node: Node) -> bool:
    return bool(node.relation and node.relation.cuts is not None and not node.relation.parts)


def _drops(node: Node, count: Node, side: Side) -> bool:
    """Whether this is a limit, and the count passes it."""
    result, largest = side(node), side(count).largest or 0
    if node.maker in ("lt", "le", "gt", "ge", "min", "clamp"):
        bounds = (each.val for each in node.equation.invars if isinstance(each, Literal))
        if not any(each > 0 for each in bounds):
            return False
        is_clipped = (result.largest or 0) < largest
        return is_clipped if node.maker in ("min", "clamp") else not result.moments.is_constant
    if node.maker == "eq":
        # A one-hot of the count has no place for those beyond its length.
        return any(largest > (side(x).largest or 0) for x in node.operands if x.maker == "iota")
    if node.maker.startswith("scatter") and "DROP" in str(node.equation.params["mode"]):
        shape = result.shape if isinstance(result, Sketch) else node.equation.outvars[0].aval.shape
        indexed = node.equation.params["dimension_numbers"].scatter_dims_to_operand_dims
        rows = [each for each in node.operands if each.largest is None]
        is_of_right_rows = bool(rows) and all(each.relation for each in rows)
        return is_of_right_rows and any(largest >= shape[d] for d in indexed[-1:])
    if node.maker == "xlaops_arrivals":
        # `moe.route` keeps fewer than it is offered. Equal copies count once, so these are means.
        kept, offered = (side(each) for each in node.operands[-2:])
        experts = kept.shape[0] if isinstance(kept, Sketch) else node.equation.invars[-2].aval.size
        a, b = kept.moments, offered.moments
        return bool(experts * a.total * b.size < b.total * a.size)
    return False
