"""No particular kind of fault fits, so this names the first unmatched value, and a few leads."""

from collections.abc import Iterable
from fractions import Fraction

from jax.extend.core import primitives as p

from xlaops._compare.locate import blame, interpreter
from xlaops._compare.locate.blame import Trail
from xlaops._compare.locate.diagnoses import factors, order
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, listed, name_of
from xlaops._compare.locate.nodes import SUMS, Node, ancestors
from xlaops._jaxpr.primitives import ELEMENTWISE, INDEXED_MOVES, PRODUCTS

#: How many values along a trail a lead is still worth a look.
_NEAR = 200
_MAX_LEADS = 3
_COMPUTING = ELEMENTWISE | PRODUCTS


def diagnose(trail: Trail, setting: Setting) -> Diagnosis:
    first, data = trail.first, trail.first_data
    if first.unequal_copies:
        return _unequal_copies(first)
    culprit = data if data.line.source == first.line.source else first
    if culprit.padded and culprit.primitive in _COMPUTING:
        # It only turned padding into junk, and all of its right elements are there.
        culprit = trail.first_loss
    if culprit.primitive is interpreter.RESULT and culprit.operands:
        culprit = culprit.operands[0]
    if culprit.primitive is interpreter.EXIT:
        # Work that is spread over a loop's steps can only be judged once it is put together.
        culprit = next((operand for operand in culprit.operands if operand.is_staged), culprit)
    matched = [operand for operand in culprit.operands if operand.relation]
    sharded = {
        axis: (operand.relation.sharded_dims or {}).get(axis)
        for operand in culprit.operands
        if operand.relation
        for axis in operand.varying
    }
    problem = f"the {name_of(culprit)} gives other values than {setting.other}"
    specs: Phrase = []
    if sharded:
        along = (repr(a) if d is None else f"{a!r} in dimension {d}" for a, d in sharded.items())
        right = "right, and " if all(x.is_in_order for x in culprit.operands) else ""
        problem += f". Its operands are {right}sharded along {' and '.join(along)}"
        if entry := blame.last_entry(culprit):
            specs = [". The specs are those of ", entry]
        fix = "if it needs other shards, gather or reduce them first, or shard it differently"
        if set(culprit.collective_axes) & set(sharded) and culprit.primitive in SUMS:
            problem += ", so it adds up different elements"
            fix = "sum only along axes along which the devices hold partial sums"
    elif first.primitive is p.iota_p or any(x.is_axis_index for x in first.operands):
        later = trail.nodes[: len(trail.until_data) + 8]
        axes = next((node.varying for node in later if node.varying), ())
        if first.primitive is p.iota_p and first.counterpart:
            times = Fraction(first.counterpart.moments.size, first.moments.size)
            axes = factors.axes_of_size(times, setting, axes) or axes
        if axes:
            problem += f", where the devices differ along {listed(axes)}"
        fix = "check the use of lax.axis_index. A position must count through all the shards"
    else:
        if matched:
            problem += ", though its operands are right"
        fix = "check what this line does, and any constant or size in it that depends on the mesh"
    return Diagnosis(culprit, [problem, *_leads(trail, culprit), *specs], fix)


def _unequal_copies(node: Node) -> Diagnosis:
    along = listed(node.unequal_copies)
    problem: Phrase = [f"the copies differ along {along}, which out_specs do not name"]
    if node.operands:
        problem += [". The value comes from ", node.operands[0]]
    fix = f"name {along} in out_specs, or gather or reduce along it first"
    return Diagnosis(node, problem, fix)


def _leads(trail: Trail, culprit: Node) -> Phrase:
    """Names other lines that may be to blame, since the first difference may be harmless."""
    data, leads = trail.first_data, list[tuple[str, Node]]()
    if len(trail.until_data) > 1 and data.is_float:
        leads += [("It reaches the data in", data), ("It gets there through", trail.until_data[-2])]
    for operand in (*culprit.operands, *data.operands):
        if operand.is_staged and (sender := _last_sender(operand)):
            leads.append(("An operand is passed along by", sender))
        elif operand.is_float and operand.is_reordered:
            moves = order.history(operand)[1]
            leads += [("An operand is in another order, last moved by", x) for x in moves[:1]]
    if data.primitive in INDEXED_MOVES:
        sums = [x for x in trail.nodes[:_NEAR] if x.primitive in SUMS and x.is_float]
        sums = [x for x in sums if x.line.phase == data.line.phase]
        leads += [("If that is intended, look next at", x) for x in sums[:1]]
    # A missing op has no line, but it belongs between an operand's line and the culprit's.
    operands = (*trail.first.operands[::-1], *culprit.operands[::-1])
    earlier = (_previous_line(operand, culprit) for operand in operands if operand.relation)
    leads += [("An operand comes from", node) for node in earlier if node][:2]
    phrase: Phrase = []
    named = {None, culprit.line.source}
    for text, node in leads:
        if node.line.source not in named and len(phrase) < 2 * _MAX_LEADS:
            named.add(node.line.source)
            phrase += [f". {text} ", node]
    return phrase


def _last_sender(node: Node) -> Node | None:
    """Finds the collective that last moved a value whose work is spread over a loop's steps."""

    def follow(user: Node) -> Iterable[Node]:
        return user.operands if user.steps or user is node else ()

    earlier = reversed(ancestors([node], follow))
    return next((x for x in earlier if x.collective_axes and x.primitive not in SUMS), None)


def _previous_line(operand: Node, user: Node) -> Node | None:
    """Finds the last op that leads to the operand and is on another line than its user."""

    def is_skipped(node: Node) -> bool:
        return node.line.source == user.line.source or node.equation is None

    found = ancestors([operand], lambda node: node.operands if is_skipped(node) else ())
    return next((x for x in reversed(found) if not is_skipped(x) and not x.is_axis_index), None)
