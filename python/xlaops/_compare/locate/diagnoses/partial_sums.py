"""A partial sum, maximum or minimum is used as if it were complete."""

import itertools
import math
from collections.abc import Hashable

from jax.extend.core import Literal
from jax.extend.core import primitives as p

from xlaops._compare.locate import blame, interpreter
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, listed, name_of
from xlaops._compare.locate.nodes import CONTRACTIONS, SUMS, Node, ancestors
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr.primitives import CASTS, INDEXED_MOVES, Family

_COLLECTIVE_FOR = {"sum": "psum", "mean": "pmean", "maximum": "pmax", "minimum": "pmin"}
_REDUCTIONS = SUMS | Family(p.pmax_p, p.pmin_p)
#: These rightly take a device's own masks and counts, which may look like partial sums.
_TAKE_LOCAL_INTEGERS = INDEXED_MOVES | CONTRACTIONS | Family(p.select_n_p, p.and_p, p.or_p)


def diagnose(user: Node, operand: Node, setting: Setting) -> Diagnosis | None:
    if not (axes := operand.partial_axes) or not _needs_complete(user, operand):
        return None
    history = _history(operand)
    if found := _wrong_axis(history, user, axes, setting):
        return found
    kind, origin = _kind(operand, setting), _origin(operand)
    is_partial = f"is only a part of a {kind} along {listed(axes)}"
    fix = f"complete it with lax.{_COLLECTIVE_FOR[kind]}(..., {axes if axes[1:] else axes[0]!r})"
    problem: Phrase
    if returned := _returned_by_backward_rule(history, user, setting):
        problem = [f"the backward rule returns a gradient that {is_partial}, from ", history[0]]
        problem += [". Nothing completes it before it is used in ", user]
        return Diagnosis(returned, problem, f"{fix} before the rule returns it")
    if user.collective_axes:
        mixed = [a for a in user.collective_axes if a in operand.varying and a not in axes]
        fault = "does not complete its operand"
        if mixed:
            fault = f"mixes different elements, which are sharded along {listed(mixed)}"
        problem = [f"the {name_of(user)} {fault}. Its operand {is_partial}, from ", origin]
        return Diagnosis(
            user, problem, f"use lax.{_COLLECTIVE_FOR[kind]} along {listed(axes)} alone"
        )
    if user.unequal_copies:
        problem = [f"the result of the {name_of(origin)} {is_partial}, so the copies differ when "]
        problem += [user, " returns it as replicated"]
        if gap := _gap(origin, operand):
            return Diagnosis(origin, problem, f"{fix} between {gap[0]} and {gap[1]}", gap)
        return Diagnosis(origin, problem, fix)
    problem = [f"an operand of the {name_of(user)} {is_partial}, from ", origin]
    return Diagnosis(user, [*problem, ", and is used as if it were complete"], f"{fix} before this")


def _kind(node: Node, setting: Setting) -> str:
    relation = node.relation or node.padded
    assert relation
    count = math.prod(setting.sizes[axis] for axis in relation.partial_axes)
    is_mean = relation.reduction == "sum" and relation.factor == count
    return "mean" if is_mean else relation.reduction


def _needs_complete(user: Node, operand: Node) -> bool:
    """Tells whether it may be a fault that the operand is partial."""
    if user.primitive is interpreter.STACK or user.partial_axes or _only_scales(user, operand):
        return False
    if operand.is_float:
        return True
    is_only_sent = bool(user.collective_axes) and user.primitive not in SUMS
    if user.primitive in _TAKE_LOCAL_INTEGERS or is_only_sent:
        return False
    # The devices' positions may add up to some number of the reference's by chance.
    return blame.last_entry(operand) is not None


def _only_scales(user: Node, operand: Node) -> bool:
    """Tells whether every term of a sum is multiplied by the same, which scales the sum too."""
    if user.primitive not in (p.mul_p, p.div_p) or not user.equation:
        return False
    if operand.relation and operand.relation.reduction != "sum":
        return False
    left, right = user.equation.invars
    others = [other for other in user.operands if other is not operand]
    if any(axis in other.varying for other in others for axis in operand.partial_axes):
        return False
    if user.primitive is p.mul_p:
        return left is not right
    if others:
        return user.operands[0] is operand
    return isinstance(right, Literal) or (not getattr(right.aval, "shape", ()) and bool(user.shape))


def _carried_from(user: Node) -> list[Node]:
    """Returns the operands from which a partial value may come, which leaves out its indices."""
    return [x for x in user.operands if x.is_float == user.is_float or user.primitive in CASTS]


def _history(node: Node) -> list[Node]:
    """Returns the values that lead to this one and are partial along its axes too, in order."""
    axes = set(node.partial_axes)
    return ancestors([node], lambda x: [y for y in _carried_from(x) if axes <= set(y.partial_axes)])


def _origin(node: Node) -> Node:
    """Finds the op after which the value is partial along exactly these axes."""

    def follow(user: Node) -> list[Node]:
        return [x for x in _carried_from(user) if x.partial_axes == node.partial_axes]

    first = ancestors([node], follow)[0]
    candidates = first, *blame.unmatched_data_before(first)
    return next((x for x in candidates if x.primitive in CONTRACTIONS | SUMS), first)


def _wrong_axis(
    history: list[Node], user: Node, axes: tuple[Hashable, ...], setting: Setting
) -> Diagnosis | None:
    """Finds an earlier reduction along an axis along which its operand was replicated."""
    for node in history[1:]:
        # The transpose that JAX derives for a `psum` rightly adds up copies.
        is_derived = node.line.phase == "backward" and not node.line.is_in_backward_rule
        if node.primitive not in _REDUCTIONS or is_derived:
            continue
        varying = {axis for operand in node.operands for axis in operand.varying}
        wrong = [a for a in node.collective_axes if a not in varying and a in setting.sizes]
        if wrong and (given := next((x for x in node.operands if x.partial_axes), None)):
            problem = (
                f"this reduces along {listed(wrong)}, along which its operand is replicated. Its"
                f" result is only a part of a {_kind(given, setting)} along {listed(axes)}, and is"
                " used as if it were complete in "
            )
            fix = f"reduce along {listed(axes)} in place of {listed(wrong)}"
            return Diagnosis(node, [problem, user], fix)
    return None


def _returned_by_backward_rule(history: list[Node], user: Node, setting: Setting) -> Node | None:
    """Returns the last value in a custom backward rule, if the rule should have completed the sum.

    A weight's gradient may rightly leave a rule as a partial sum, for the train step to complete.
    The step is at fault if other gradients, from no rule, reach the same line as partial sums.
    """
    inside = list(itertools.takewhile(lambda node: node.line.is_in_backward_rule, history))
    if not inside or (inside == history and user.line.is_in_backward_rule):
        return None
    peers = (x for node in setting.nodes if node.line is user.line for x in node.operands)
    for peer in peers:
        is_alike = peer.partial_axes == history[-1].partial_axes
        if is_alike and not _history(peer)[0].line.is_in_backward_rule:
            return None
    return inside[-1]


def _gap(origin: Node, node: Node) -> tuple[Location, Location] | None:
    """Finds the line that makes the partial sum, and the next one of that function to use it.

    Of the functions through which the sum passes on its way to `node`, this picks the outermost.
    """

    def follow(user: Node) -> list[Node]:
        return [x for x in user.operands if x.time > origin.time and x.varying and x.is_float]

    gaps = []
    for user in ancestors([node], follow):
        pairs = zip(origin.line.stack[::-1], user.line.stack[::-1], strict=False)
        if user.partial_axes and user.line.phase == origin.line.phase:
            gaps += [(depth, pair) for depth, pair in enumerate(pairs) if pair[0] != pair[1]][:1]
    return min(gaps, key=lambda gap: gap[0])[1] if gaps else None
