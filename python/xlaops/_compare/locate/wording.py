"""Says what is wrong at the start of a trail, and the likely fix, in the user's terms."""

import math
from collections.abc import Hashable, Mapping
from fractions import Fraction
from itertools import combinations

from xlaops._compare.locate import capacity, causes, stepping
from xlaops._compare.locate.accounts import Account, listed, name_of
from xlaops._compare.locate.causes import Trail, axes_of
from xlaops._compare.locate.relations import Relation
from xlaops._compare.locate.witnesses import Node

_REDUCERS = {"sum": "psum", "mean": "pmean", "maximum": "pmax", "minimum": "pmin"}
#: How far along a trail a lead is still worth a look.
_NEAR = 200
_MAX_LEADS = 3


class Wording:
    def __init__(self, sizes: Mapping[Hashable, int], other: str) -> None:
        """`sizes` has the manual axes. `other` is as in "on one device"."""
        self._sizes, self._other = sizes, other

    def account(self, trail: Trail) -> Account:
        if draw := next((x for x in trail.until_data if x.maker == "random_bits"), None):
            fact = f"the devices draw other random numbers than are drawn {self._other}"
            return Account(draw, [fact], "", is_intended=True)
        limit = capacity.limit(trail)
        # A device's own indices are often odd and harmless, so what is odd in data comes first.
        data = [x for x in trail.first_data.operands if x.is_float]
        suspects = [(x, x.operands) for x in (trail.first, trail.first_data)]
        for user, operands in (trail.first_data, data), *suspects:
            # Where tokens are dropped, the counts are bound to be odd.
            known = [x for x in operands if x.moments.squares and (not limit or x.largest is None)]
            for describe in self._parts, self._factor, self._order:
                for operand in sorted(known, key=lambda each: not each.is_float):
                    if operand.relation and (found := describe(user, operand, operand.relation)):
                        return found
        if limit:
            fact = (
                "tokens beyond a capacity are dropped here, and each device counts its own, so"
                " which are dropped depends on the mesh"
            )
            fix = "to check the rest, compare with a capacity that drops nothing"
            return Account(limit, [fact], fix, is_intended=True)
        return (
            self._copies(trail.first) if trail.first.unequal_copies else self._other_values(trail)
        )

    def _parts(self, user: Node, operand: Node, relation: Relation) -> Account | None:
        if not (parts := relation.parts) or not causes.needs_whole(user, operand):
            return None
        if (idle := causes.reduction_of_copies(operand)) and (
            wrong := [axis for axis in idle[1] if axis in self._sizes]
        ):
            return self._wrong_axis(idle[0], wrong, parts, user)
        of, origin = self._whole(relation), causes.origin_of_parts(operand)
        part = f"is only a part of a {of} along {listed(parts)}"
        fix = (
            f"complete it with lax.{_REDUCERS[of]}(..., {parts[0] if len(parts) == 1 else parts!r})"
        )
        if axes := axes_of(user):
            cut = [axis for axis in axes if axis in operand.varying and axis not in parts]
            mixes = (
                f"mixes different elements, cut along {listed(cut)}"
                if cut
                else "does not give the whole"
            )
            fact = f"the {name_of(user)} {mixes}. What it is given {part}, from "
            return Account(user, [fact, origin], f"reduce along {listed(parts)} alone")
        if user.unequal_copies:
            fact = f"the result of the {name_of(origin)} {part}, so the copies differ where "
            gap = causes.gap_after(origin, operand) or ()
            fix += f" between {gap[0]} and {gap[1]}" if gap else ""
            return Account(origin, [fact, user, " gives it as whole"], fix, lines_of_fix=gap)
        fact = f"an operand of the {name_of(user)} {part}, from "
        return Account(
            user, [fact, origin, ", and is used as if it were whole"], f"{fix} before this"
        )

    def _whole(self, relation: Relation) -> str:
        is_mean = relation.factor == math.prod(self._sizes[axis] for axis in relation.parts)
        return "mean" if is_mean and relation.of == "sum" else relation.of

    def _wrong_axis(
        self, place: Node, wrong: list[Hashable], parts: tuple[Hashable, ...], user: Node
    ) -> Account:
        given = next(x.relation for x in place.operands if x.relation and x.relation.parts)
        fact = (
            f"this reduces along {listed(wrong)}, where all devices hold the same. Its result is"
            f" only a part of a {self._whole(given)} along {listed(parts)}, and is used as if it"
            " were whole in "
        )
        fix = f"reduce along {listed(parts)} in place of {listed(wrong)}"
        return Account(place, [fact, user], fix)

    def _factor(self, user: Node, operand: Node, relation: Relation) -> Account | None:
        if relation.factor == 1:
            return None

        def fits(node: Node) -> bool:
            axes = axes_of(causes.collective_behind(node) or node)
            return math.prod(self._sizes.get(axis, 1) for axis in axes) * relation.factor == 1

        place, origin = causes.origins_of_factor(operand, fits)
        factor = (relation if fits(place) else place.relation or relation).factor
        times, behind = max(factor, 1 / factor), causes.collective_behind(place)
        axes = self._axes_of_size(times, axes_of(behind) if behind else (), operand.varying)
        wrong = f"{times} times too {'large' if factor > 1 else 'small'}"
        fact: list[str | Node] = [f"the result of the {name_of(place)} is {wrong}"]
        fact += [f", the size of {listed(axes)}"] if axes else []
        if origin.line.source != place.line.source:
            fact += [". A factor first appears in ", origin]
        if user.maker != stepping.RESULT and user.line.source != place.line.source:
            fact += [". It is used so in ", user]
        return Account(place, fact, _fix_of_factor(place, factor, axes))

    def _axes_of_size(self, size: Fraction, *likely: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        """The axes whose sizes give the factor. Of several such, those that the value involves."""
        subsets = (s for n in range(len(self._sizes)) for s in combinations(self._sizes, n + 1))
        fitting = [s for s in subsets if math.prod(self._sizes[axis] for axis in s) == size]
        return min(fitting, key=lambda s: [not set(s) <= set(x) for x in likely], default=())

    def _order(self, user: Node, operand: Node, relation: Relation) -> Account | None:
        if relation.cuts is not None or relation.is_staged:
            return None
        lost, moves = causes.origins_of_order(operand)
        is_result = user.maker == stepping.RESULT
        if lost is None and not is_result:
            return None
        place = lost or next(iter(moves), operand)
        order = f"has the right elements in another order than {self._other}"
        fact: list[str | Node] = [f"the result of the {name_of(place)} {order}"]
        fact += [] if is_result else [", and is used so in ", user]
        if moves and moves[0].line.source != place.line.source:
            fact += [". It is last moved by ", moves[0]]
        fix = "name the axes in the order in which the array is cut, and check the dimension"
        return Account(place, fact, fix if lost else "put the elements back in their order")

    def _copies(self, node: Node) -> Account:
        along = listed(node.unequal_copies)
        fact: list[str | Node] = [f"the copies differ along {along}, which out_specs do not name"]
        fact += [". The value comes from ", node.operands[0]] if node.operands else []
        return Account(node, fact, f"name {along} in out_specs, or gather or reduce along it first")

    def _other_values(self, trail: Trail) -> Account:
        data = trail.first_data
        place = data if data.line.source == trail.first.line.source else trail.first
        if place.maker == stepping.EXIT:
            # Of work that a loop shares out, only the whole can be told right from wrong.
            place = next((x for x in place.operands if x.relation and x.relation.is_staged), place)
        right = [each for each in place.operands if each.relation]
        cuts = {a: (x.relation.cuts or {}).get(a) for x in right if x.relation for a in x.varying}
        fact = f"the {name_of(place)} gives other values than {self._other}"
        by: list[str | Node] = []
        if cuts:
            each = (f"{a!r}{f' in dimension {d}' * (d is not None)}" for a, d in cuts.items())
            is_right = all(x.relation and x.relation.cuts is not None for x in place.operands)
            fact += (
                f". What it is given is {'right, and ' * is_right}cut along {' and '.join(each)}"
            )
            entry = causes.entry_of(place)
            by = [". The specs are those of ", entry] if entry else []
            fix = (
                "if it needs what other devices hold, fetch or reduce that first, or cut otherwise"
            )
            if set(axes_of(place)) & set(cuts) and place.maker in causes.SUMS:
                fact += ", so it adds up different elements"
                fix = "sum only along axes along which the devices hold parts of a sum"
        elif trail.first.maker == "iota" or any(map(causes.is_position, trail.first.operands)):
            later = trail.nodes[: len(trail.until_data) + 8]
            axes = next((each.varying for each in later if each.varying), ())
            if trail.first.maker == "iota" and (whole := trail.first.counterpart):
                times = Fraction(whole.moments.size, trail.first.moments.size)
                axes = self._axes_of_size(times, axes) or axes
            fact += f", where the devices differ along {listed(axes)}" if axes else ""
            fix = "check what is made of lax.axis_index. A position must count through all parts"
        else:
            fact += ", though what it is given is right" * bool(right)
            fix = "check what this line does, and any constant or size in it that follows the mesh"
        return Account(place, [fact, *_leads(trail, place), *by], fix)


def _fix_of_factor(place: Node, factor: Fraction, axes: tuple[Hashable, ...]) -> str:
    behind = causes.collective_behind(place)
    if behind and axes and set(axes) <= set(axes_of(behind)):
        if factor < 1 and behind is not place:
            return "sum with lax.psum, where this takes a mean"
        if factor > 1 and behind is place:
            if any(axis in each.varying for each in behind.operands for axis in axes):
                return f"take a mean along {listed(axes)}, where this sums"
            return f"do not sum along {listed(axes)}, where each device has the whole already"
    verb = "divide" if factor > 1 else "multiply"
    return f"{verb} by {max(factor, 1 / factor)}, or use a global size in place of a device's own"


def _leads(trail: Trail, place: Node) -> list[str | Node]:
    """Other lines that may be to blame, since the first may be harmless."""
    data, leads = trail.first_data, list[tuple[str, Node]]()
    if len(trail.until_data) > 1 and data.is_float:
        leads += [("It reaches the data in", data), ("It gets there through", trail.until_data[-2])]
    for operand in (*place.operands, *data.operands):
        if operand.relation and operand.relation.is_staged:
            passes = causes.last_collective(operand)
            leads += [("An operand is passed along by", passes)] if passes else []
        elif operand.is_float and operand.relation and operand.relation.cuts is None:
            moves = causes.origins_of_order(operand)[1]
            leads += [("An operand is in another order, last moved by", x) for x in moves[:1]]
    if data.maker in causes.ROUTING:
        sums = (x for x in trail.nodes[:_NEAR] if x.maker in causes.SUMS and x.is_float)
        leads += [
            ("If that is meant, look next at", x) for x in sums if x.line.phase == data.line.phase
        ][:1]
    # What is left out has no line, but belongs between an operand's making and its use.
    operands = (*trail.first.operands[::-1], *place.operands[::-1])
    earlier = (causes.made_before(each, place) for each in operands if each.relation)
    leads += [("An operand comes from", each) for each in earlier if each][:2]
    said: list[str | Node] = []
    named = {None, place.line.source}
    for text, node in leads:
        if node.line.source not in named and len(said) < 2 * _MAX_LEADS:
            named.add(node.line.source)
            said += [f". {text} ", node]
    return said
