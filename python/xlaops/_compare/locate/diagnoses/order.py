"""A value has the right elements in the wrong order."""

from jax.extend.core import primitives as p

from xlaops._compare.locate import blame, interpreter
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, name_of
from xlaops._compare.locate.nodes import Node, ancestors, data_among
from xlaops._jaxpr.primitives import CASTS, INDEXED_MOVES, Family

_VIEWS = CASTS | Family(p.dynamic_slice_p)


def diagnose(user: Node, operand: Node, setting: Setting) -> Diagnosis | None:
    if not operand.is_reordered or operand.is_staged:
        return None
    origin, moves = history(operand)
    is_result = user.primitive is interpreter.RESULT
    # Sorted tokens are rightly out of order, so a use proves nothing unless a layout caused it.
    if origin is None and not is_result:
        return None
    culprit = origin or next(iter(moves), operand)
    problem: Phrase = [
        f"the result of the {name_of(culprit)} has the right elements in another order than"
        f" {setting.other}"
    ]
    if not is_result:
        problem += [", and is used in ", user]
    if moves and moves[0].line.source != culprit.line.source:
        problem += [". It is last moved by ", moves[0]]
    fix = "name the axes in the order in which the array is sharded, and check the dimension"
    return Diagnosis(culprit, problem, fix if origin else "put the elements back in their order")


def history(node: Node) -> tuple[Node | None, list[Node]]:
    """Returns the collective or spec that lost the order, if one did, and all moves, last first."""

    def follow(user: Node) -> list[Node]:
        return data_among(filter(_is_reordered, user.operands))

    chain = ancestors([node], follow)
    firsts = [x for x in chain if not follow(x) and not blame.unmatched_operands(x)]
    origins = (x for x in firsts if _changes_layout(x) and x.primitive not in INDEXED_MOVES)
    moves = [x for x in chain if _changes_layout(x) or x.primitive in INDEXED_MOVES or x in firsts]
    return next(origins, None), moves[::-1]


def _changes_layout(node: Node) -> bool:
    return bool(node.collective_axes) or node.primitive in (
        interpreter.EXIT,
        interpreter.CLOSED_STEP,
    )


def _is_reordered(node: Node) -> bool:
    """A device's slice of a reordered array may be a right shard, but that of another device."""
    while node.relation and node.relation.sharded_dims and node.primitive in _VIEWS:
        if not node.operands:
            break
        node = node.operands[0]
    return node.is_reordered
