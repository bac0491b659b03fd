"""The rows that devices send to their neighbours leave the edges of the shards wrong."""

from jax.extend.core import primitives as p

from xlaops._compare.locate.blame import Trail
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, listed
from xlaops._compare.locate.nodes import Node, ancestors
from xlaops._jaxpr.primitives import JOINS, OVERWRITES, SCATTERS, SLICES

_ATTACHING = JOINS | OVERWRITES | SCATTERS


def diagnose(trail: Trail, setting: Setting) -> Diagnosis | None:
    """Blames the halo if the first wrong value reads it, and is right away from the edges.

    A shard with a halo matches nothing in the reference, so it cannot be judged itself.
    """
    user = trail.first_loss
    if user.coverage == 0:
        return None
    attached = [x for x in ancestors([user], _unverified) if x.primitive in _ATTACHING]
    earlier = ancestors(attached, _unverified)
    exchanges = [
        node
        for node in earlier
        if node.primitive is p.ppermute_p
        and any(x.primitive in SLICES for x in ancestors([node], _unverified))
    ]
    if not exchanges:
        return None
    along = listed(exchanges[-1].collective_axes)
    effect: Phrase = [
        f"so the values near the edges of the shards along {along} are wrong in ",
        user,
    ]
    for node in earlier:
        has_data = any(x.is_float and not x.moments.is_constant for x in node.operands)
        if node.is_float and node.moments.is_constant and has_data:
            problem: Phrase = ["the halo that ", exchanges[-1], " exchanges holds only padding, "]
            return Diagnosis(node, problem + effect, "fill it with the outermost rows of the data")
    problem = ["the halo that this ppermute fills does not hold what the neighbouring rows hold"]
    problem += [f" {setting.other}, ", *effect, ". It sends ", exchanges[-1].operands[0]]
    fix = "check which rows are sent, to which neighbour, and what the two ends of the axis get"
    return Diagnosis(exchanges[-1], problem, fix)


def _unverified(node: Node) -> list[Node]:
    """Returns the operands that are not known to be right. A constant matches by chance."""
    return [x for x in node.operands if not (x.is_in_order or x.is_staged) or x.moments.is_constant]
