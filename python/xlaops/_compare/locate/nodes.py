"""The graph of the sharded program's values. A node keeps facts about a value, not its elements."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from jax.extend.core import JaxprEqn, Primitive
from jax.extend.core import primitives as p

from xlaops._compare.locate.fingerprints import Fingerprint, Moments
from xlaops._compare.locate.lines import Line, Step
from xlaops._compare.locate.relations import Relation
from xlaops._jaxpr.primitives import CASTS, KERNELS, PRODUCTS, PSUM_SCATTERS, PSUMS, Family

#: These add up the values of several devices.
SUMS = PSUMS | PSUM_SCATTERS
#: These may sum over a sharded dimension, and so give partial sums.
CONTRACTIONS = PRODUCTS | KERNELS | Family(p.reduce_sum_p)


@dataclass(eq=False, slots=True, kw_only=True)
class Node:
    #: Its position in the order of execution.
    time: int
    primitive: Primitive
    equation: JaxprEqn | None
    line: Line
    steps: tuple[Step, ...]
    #: Which of the primitive's results it is.
    position: int
    #: The line, the primitive and the position.
    key: Hashable
    #: How many values with that key came before.
    occurrence: int
    operands: tuple["Node", ...]
    #: The shape on one device.
    shape: tuple[int, ...]
    is_float: bool
    moments: Moments
    #: The largest element, if all are whole numbers.
    largest: float | None
    #: The tags of its NaNs.
    nan_tags: frozenset[int]
    #: The axes along which the devices hold different values.
    varying: tuple[Hashable, ...]
    #: For a `shard_map`'s result, the axes along which `out_specs` wrongly call it replicated.
    unequal_copies: tuple[Hashable, ...]
    #: The value with the same key and occurrence in the reference, whether or not the two match.
    counterpart: Fingerprint | None
    #: How it matches a value of the reference. None if it matches none.
    relation: Relation | None
    #: For a float that matches nothing, the share of its counterpart's elements that it holds.
    coverage: float | None = None
    #: Set if it holds all of those among others, as a buffer with junk in its unused rows does.
    padded: Relation | None = None

    @property
    def partial_axes(self) -> tuple[Hashable, ...]:
        """The axes along which the devices hold partial results of a reduction."""
        relation = self.relation or self.padded
        return relation.partial_axes if relation else ()

    @property
    def is_in_order(self) -> bool:
        """Whether it matches a value of the reference element for element."""
        return self.relation is not None and self.relation.sharded_dims is not None

    @property
    def is_reordered(self) -> bool:
        return self.relation is not None and self.relation.sharded_dims is None

    @property
    def is_staged(self) -> bool:
        return self.relation is not None and self.relation.is_staged

    @property
    def is_axis_index(self) -> bool:
        """A device's position matches nothing on one device, and is no fault."""
        if self.primitive in CASTS and self.operands:
            return self.operands[0].is_axis_index
        return self.primitive is p.axis_index_p

    @property
    def collective_axes(self) -> tuple[Hashable, ...]:
        """The mesh axes of the collective that computes it, or none if no collective does."""
        if self.equation is None or self.primitive is p.axis_index_p:
            return ()
        axes = self.equation.params.get("axis_name", self.equation.params.get("axes", ()))
        return tuple(a for a in (axes if isinstance(axes, tuple) else [axes]) if isinstance(a, str))

    @property
    def collective(self) -> "Node | None":
        """The collective that computes it. A `pmean` is a `psum` and a division on one line."""
        summed = (x for x in self.operands if x.line is self.line and self.primitive is p.div_p)
        return next((node for node in (self, *summed) if node.collective_axes), None)


def ancestors(start: Iterable[Node], follow: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Returns these nodes and all that `follow` leads to from them, in order of execution."""
    queue = list(dict.fromkeys(start))
    found = set(queue)
    for node in queue:
        new = [operand for operand in follow(node) if operand not in found]
        found.update(new)
        queue += new
    return sorted(queue, key=lambda node: node.time)


def data_among(nodes: Iterable[Node]) -> list[Node]:
    """Returns the floats, or all of the nodes if they are only indices and masks."""
    nodes = list(nodes)
    return [node for node in nodes if node.is_float] or nodes
