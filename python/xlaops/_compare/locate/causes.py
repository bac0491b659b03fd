"""From a wrong result back to the value where the two programs part.

Many values that nothing explains are harmless: a device's own offsets, the rows of a padded buffer.
So the walk keeps to those that the wrong result is made from, and prefers data to indices.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from jax.extend.core import Literal

from xlaops._compare.locate import stepping
from xlaops._compare.locate.witnesses import Node
from xlaops._diagnostics.locations import Location

SUMS = frozenset(
    ("psum", "psum_invariant", "unreduced_psum", "reduce_scatter", "unreduced_reduce_scatter")
)
_REDUCTIONS = SUMS | {"pmax", "pmin"}
_CONTRACTIONS = frozenset(
    ("dot_general", "ragged_dot_general", "xlaops_ragged_dot", "pallas_call", "reduce_sum")
)
#: Moves whose order depends on data.
ROUTING = frozenset(
    (
        *("gather", "scatter", "scatter-add", "scatter_add", "sort", "ragged_all_to_all"),
        *("dynamic_slice", "dynamic_update_slice", "xlaops_take_rows", "xlaops_deliver"),
        "xlaops_ragged_all_to_all",
        "xlaops_copy_rows",
        "xlaops_sum_copies",
    )
)
#: Where one of these gives a right value, what it was given has served its purpose.
_RESTORING = (ROUTING - {"dynamic_slice", "sort"}) | SUMS | _CONTRACTIONS | {"select_n", "mul"}
_CASTS = frozenset(("convert_element_type", "broadcast_in_dim", "reshape", "squeeze"))
#: Fewer elements may seem right by chance, but for their order. Experts' loads often do.
_TELLING = 32


def axes_of(node: Node) -> tuple[Hashable, ...]:
    """The mesh axes of a collective. Empty for any other maker."""
    if node.equation is None or node.maker == "axis_index":
        return ()
    parameters = node.equation.params
    axes = parameters.get("axis_name", parameters.get("axes", ()))
    return tuple(a for a in (axes if isinstance(axes, tuple) else (axes,)) if isinstance(a, str))


def ancestors(start: Iterable[Node], follow: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """These and all that `follow` leads to, in order of time."""
    queue = list(dict.fromkeys(start))
    found = set(queue)
    for node in queue:
        new = [each for each in follow(node) if each not in found]
        found.update(new)
        queue += new
    return sorted(queue, key=lambda each: each.time)


def _unexplained(node: Node) -> list[Node]:
    found = [each for each in node.operands if each.relation is None]
    if node.maker in ("add", "add_any"):
        # What is zero but for rounding matches nothing, and spoils nothing.
        return [x for x in found if not 0 < x.moments.squares < 1e-12 * node.moments.squares]
    return found


def _data(nodes: Sequence[Node]) -> list[Node]:
    return [each for each in nodes if each.is_float] or list(nodes)


def harmless(nodes: Sequence[Node]) -> set[Node]:
    """The unexplained values from which the program goes on to make a right one."""

    def restores(node: Node) -> bool:
        if not node.relation or node.relation.is_staged or node.maker not in _RESTORING:
            return False
        if node.relation.cuts is None and node.moments.size < _TELLING:
            return False
        return node.moments.is_distinctive and sum(x.is_float for x in _unexplained(node)) <= 1

    restored = (each for node in filter(restores, nodes) for each in _unexplained(node))
    return set(ancestors(restored, _unexplained))


@dataclass(frozen=True)
class Trail:
    """Unexplained values, each made from the last, from the first such to a wrong result.

    Where the result is explained, as a multiple or in another order, it is the only one.
    """

    nodes: tuple[Node, ...]

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def first_data(self) -> Node:
        """The first that is no index or mask."""
        floats = (each for each in self.nodes if each.is_float and each.maker not in _CASTS)
        return next(floats, self.nodes[-1])

    @property
    def until_data(self) -> tuple[Node, ...]:
        return self.nodes[: self.nodes.index(self.first_data) + 1]


def trail(result: Node, innocent: set[Node]) -> Trail | None:
    """None if stepping gives the right result."""
    if (known := result.relation) and known.factor == 1 and known.cuts is not None:
        # The first device's copy is right.
        everything = ancestors([result], lambda node: node.operands)
        if not (exits := [each for each in everything if each.unequal_copies]):
            return None
        result = exits[-1]
    elif known and not (result.operands and result.operands[0].unequal_copies):
        return Trail((result,))

    def follow(node: Node) -> list[Node]:
        suspects = [each for each in _unexplained(node) if not is_position(each)]
        if node not in innocent and (node.equation or node.maker == stepping.CLOSED_STEP):
            suspects = [each for each in suspects if each not in innocent]
        return _data(suspects)

    first, *later = ancestors([result], follow)
    nodes = [first]
    for node in later:
        if nodes[-1] in follow(node):
            nodes.append(node)
    return Trail(tuple(nodes))


def is_position(node: Node) -> bool:
    """A device's position has no like on one device, and is no fault."""
    if node.maker in _CASTS and node.operands:
        return is_position(node.operands[0])
    return node.maker == "axis_index"


def entry_of(node: Node) -> Node | None:
    """The last `shard_map` to cut what the value is made from. Without one it is no data."""
    earlier = ancestors([node], lambda each: () if each.maker == stepping.ENTRY else each.operands)
    return next((x for x in reversed(earlier) if x.maker == stepping.ENTRY and x.varying), None)


def _stretch_before(node: Node) -> list[Node]:
    """The unexplained data that a value is made from, the latest first."""
    return ancestors([node], lambda each: _data(_unexplained(each)))[-2::-1]


def origin_of_parts(node: Node) -> Node:
    """Where the value came to be just these parts of a sum."""
    assert node.relation
    parts = node.relation.parts

    def follow(each: Node) -> list[Node]:
        alike = (x for x in each.operands if x.is_float == node.is_float)
        return [x for x in alike if x.relation and x.relation.parts == parts]

    first = ancestors([node], follow)[0]
    makers = _CONTRACTIONS | SUMS
    if first.maker in makers:
        return first
    return next((each for each in _stretch_before(first) if each.maker in makers), first)


def needs_whole(user: Node, operand: Node) -> bool:
    """Whether it may be a fault that the operand is only a part."""
    if user.maker == stepping.STACK or _only_scales(user, operand):
        return False
    if operand.is_float:
        return True
    # A device's own masks, and its own counts of rows, are meant to be parts.
    is_own = user.maker in ROUTING | _CONTRACTIONS | {"select_n", "and", "or"}
    is_told = bool(axes_of(user)) and user.maker not in SUMS
    # The devices' positions may add up to some number of the reference's by chance.
    return not (is_own or is_told) and entry_of(operand) is not None


def _only_scales(user: Node, operand: Node) -> bool:
    """Whether every part of a sum is multiplied by the same, which is right for the whole too."""
    if user.maker not in ("mul", "div") or not operand.relation or operand.relation.of != "sum":
        return False
    left, right = user.equation.invars
    others = [each for each in user.operands if each is not operand]
    if any(axis in each.varying for each in others for axis in operand.relation.parts):
        return False
    if user.maker == "mul":
        return left is not right
    is_by_constant = isinstance(right, Literal) or right.aval.ndim < left.aval.ndim
    return user.operands[0] is operand if others else is_by_constant


def gap_after(origin: Node, node: Node) -> tuple[Location, Location] | None:
    """Two lines of one function: that which makes the parts of a sum, and the next to take them.

    Of the functions through which the parts pass on their way to `node`, it is the outermost.
    """

    def follow(each: Node) -> list[Node]:
        return [x for x in each.operands if x.time > origin.time and x.varying and x.is_float]

    gaps = []
    for taker in ancestors([node], follow):
        pairs = zip(origin.line.stack[::-1], taker.line.stack[::-1], strict=False)
        if taker.relation and taker.relation.parts and taker.line.phase == origin.line.phase:
            gaps += [(depth, pair) for depth, pair in enumerate(pairs) if pair[0] != pair[1]][:1]
    return min(gaps, key=lambda each: each[0])[1] if gaps else None


def reduction_of_copies(node: Node) -> tuple[Node, tuple[Hashable, ...]] | None:
    """One that left these parts as they were, and its axes along which nothing differed."""
    assert node.relation
    parts = set(node.relation.parts)

    def follow(each: Node) -> list[Node]:
        return [x for x in each.operands if x.relation and parts <= set(x.relation.parts)]

    for each in ancestors([node], follow):
        # JAX's own derivative of a sum adds up copies.
        if each.maker in _REDUCTIONS and each.line.phase != "backward" and follow(each):
            differing = {axis for operand in each.operands for axis in operand.varying}
            if idle := tuple(a for a in axes_of(each) if a not in differing):
                return each, idle
    return None


def collective_behind(node: Node) -> Node | None:
    """The collective that made the value. A `pmean` is a sum and a division on one line."""
    same_line = (x for x in node.operands if x.line is node.line and node.maker == "div")
    return next((each for each in (node, *same_line) if axes_of(each)), None)


def origins_of_factor(node: Node, fits: Callable[[Node], bool]) -> tuple[Node, Node]:
    """Where the factor should have been put right, and where it first appears.

    `fits` says whether the size of a collective's axes is the factor.
    """

    def factor(each: Node) -> Fraction:
        return each.relation.factor if each.relation else Fraction(1)

    def scaled(each: Node) -> list[Node]:
        return [x for x in each.operands if factor(x) != 1]

    def changes(each: Node) -> bool:
        return all(factor(x) != factor(each) for x in scaled(each))

    chain = [node]
    while earlier := scaled(chain[-1]):
        same = [x for x in earlier if factor(x) == factor(chain[-1])]
        chain.append(min(same or earlier, key=lambda each: each.time))
    sums = [x for x in chain if (behind := collective_behind(x)) and behind.maker in SUMS]
    hidden = [each for each in _stretch_before(chain[-1]) if each.maker in SUMS]
    means = [x for x in sums if x.maker not in SUMS and fits(x)]
    blamed = [
        *means * (factor(node) < 1),
        *filter(changes, sums),
        *sums,
        *hidden,
        *filter(changes, chain),
    ]
    return blamed[0], chain[-1]


def _is_out_of_order(node: Node) -> bool:
    """A device's slice of what is out of order may be a right part, but another device's."""
    while node.relation and node.relation.cuts and node.maker in _CASTS | {"dynamic_slice"}:
        if not node.operands:
            break
        node = node.operands[0]
    return node.relation is not None and node.relation.cuts is None


def origins_of_order(node: Node) -> tuple[Node | None, list[Node]]:
    """The collective or the spec that lost the order, if one did, and the last moves since."""

    def follow(each: Node) -> list[Node]:
        return _data(list(filter(_is_out_of_order, each.operands)))

    def is_layout(each: Node) -> bool:
        return bool(axes_of(each)) or each.maker in (stepping.EXIT, stepping.CLOSED_STEP)

    chain = ancestors([node], follow)
    firsts = [each for each in chain if not follow(each) and not _unexplained(each)]
    lost = next((x for x in firsts if is_layout(x) and x.maker not in ROUTING), None)
    moves = [x for x in reversed(chain) if is_layout(x) or x.maker in ROUTING or x in firsts]
    return lost, moves


def last_collective(node: Node) -> Node | None:
    """The one that last moved a value whose work is shared out over the steps of a loop."""

    def follow(each: Node) -> Iterable[Node]:
        return each.operands if each.steps or each is node else ()

    moves = (x for x in reversed(ancestors([node], follow)) if axes_of(x) and x.maker not in SUMS)
    return next(moves, None)


def made_before(operand: Node, user: Node) -> Node | None:
    """The last step in the making of an operand that is on another line than its use."""

    def is_on_the_way(each: Node) -> bool:
        return each.line.source == user.line.source or each.equation is None

    found = ancestors([operand], lambda each: each.operands if is_on_the_way(each) else ())
    earlier = (each for each in reversed(found) if not is_on_the_way(each))
    return next((each for each in earlier if not is_position(each)), None)
