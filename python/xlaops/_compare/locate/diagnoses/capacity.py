"""Guesses that tokens are dropped at a capacity. The guess words the error, and never lifts it."""

from collections.abc import Callable

import numpy as np
from jax.extend.core import Literal
from jax.extend.core import primitives as p
from jax.lax import GatherScatterMode

from xlaops._compare.locate.blame import Trail
from xlaops._compare.locate.fingerprints import Fingerprint
from xlaops._compare.locate.messages import Diagnosis
from xlaops._compare.locate.nodes import Node, ancestors
from xlaops._jaxpr.primitives import SCATTERS, Family

#: Returns a value as it is in one of the two programs.
Side = Callable[[Node], Node | Fingerprint]

_CLIPS = Family(p.min_p, p.clamp_p)
_BOUNDS = _CLIPS | Family(p.lt_p, p.le_p, p.gt_p, p.ge_p)


def diagnose(limit: Node) -> Diagnosis:
    problem = (
        "a running count is held against a limit here, and each device counts only its own rows,"
        " so which rows pass depends on the mesh. Perhaps tokens beyond a capacity are dropped"
    )
    fix = (
        "if the count should run across the shards, add the counts of the earlier ones. If this is"
        " a capacity for each device, compare with one that drops nothing, or accept the difference"
        " with `# xlaops: accept[wrong_value]` on this line"
    )
    return Diagnosis(limit, [problem], fix)


def limit(trail: Trail) -> Node | None:
    """Finds the op at which a count passes a limit, if the data first differs because of that."""

    def wrong_integers(node: Node) -> list[Node]:
        # Two masks with equally many ones match as reordered, so that does not count as right.
        integers = (operand for operand in node.operands if operand.largest is not None)
        return [x for x in integers if not x.is_in_order or x.partial_axes]

    sides: tuple[Side, ...] = (lambda node: node, lambda node: node.counterpart or node)
    data = next((node for node in trail.nodes if node.largest is None), trail.nodes[-1])
    counts: set[Node] = set()
    for node in ancestors([data], wrong_integers):
        given = [operand for operand in node.operands if operand in counts]
        # An index may hold the expert's number before the count.
        if given and given[-1].primitive is p.concatenate_p:
            given = [operand for operand in given[-1].operands if operand in counts]
        if given and any(_drops(node, given[-1], side) for side in sides):
            return node
        if given or _is_counter(node):
            counts.add(node)
    return None


def _is_counter(node: Node) -> bool:
    """Tells a running count, or a position in a sorted list less the start of its group."""
    is_rank = node.primitive is p.sub_p and any(x.primitive is p.iota_p for x in node.operands[:1])
    return is_rank or node.primitive is p.cumsum_p


def _drops(node: Node, count: Node, side: Side) -> bool:
    """Tells whether the op is a limit, and the count passes it."""
    result, largest, equation = side(node), side(count).largest or 0, node.equation
    if equation and node.primitive in _BOUNDS:
        if not any(np.all(x.val > 0) for x in equation.invars if isinstance(x, Literal)):
            return False
        if node.primitive in _CLIPS:
            return (result.largest or 0) < largest
        return not result.moments.is_constant
    if node.primitive is p.eq_p:
        # A one-hot of the count has no place for those beyond its length.
        slots = (side(x).largest or 0 for x in node.operands if x.primitive is p.iota_p)
        return any(largest > last for last in slots)
    if equation and node.primitive in SCATTERS:
        indexed = equation.params["dimension_numbers"].scatter_dims_to_operand_dims
        rows = [operand for operand in node.operands if operand.largest is None]
        return (
            equation.params["mode"] == GatherScatterMode.FILL_OR_DROP
            and bool(rows)
            and all(operand.relation for operand in rows)
            and any(largest >= result.shape[d] for d in indexed[-1:])
        )
    return False
