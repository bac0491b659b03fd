"""One witness sketches the reference's values. The other relates the devices' values to those."""

import bisect
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlaops._compare.locate import stepping
from xlaops._compare.locate.lines import Line, Step
from xlaops._compare.locate.relations import Relater, Relation, Sketch
from xlaops._compare.locate.sketches import Moments, largest, moments, projection, tame
from xlaops._compare.locate.stepping import Event, Value
from xlaops._jaxpr.device_arrays import Array, Devices

_EXTREMES = {"reduce_max": "maximum", "reduce_min": "minimum"}
_MAX_CANDIDATES = 64
#: They pair badly by position, since each program keeps other values for its backward pass.
_HANDOVERS = frozenset((stepping.ENTRY, stepping.EXIT, stepping.ROW))
#: Of a buffer that is yet to be filled.
_UNWRITTEN = Relation(None)


def _key(event: Event) -> Hashable:
    return event.scope.line, event.maker, event.position


class Reference:
    def __init__(self) -> None:
        self.by_key: dict[Hashable, list[Sketch]] = defaultdict(list)

    def see(self, event: Event, array: Array, operands: Sequence[Value]) -> None:
        array, key = tame(array), _key(event)
        shape = array.shape[event.scope.devices.rank :]
        seen = moments(array)
        self.by_key[key].append(Sketch(key, shape, seen, projection(array), largest(array, seen)))

    @functools.cached_property
    def _by_breadth(self) -> list[Sketch]:
        return sorted((each for some in self.by_key.values() for each in some), key=_breadth)

    def like(self, seen: Moments, key: Hashable, tolerance: float) -> Iterable[Sketch]:
        """Those of the same line, or of any if the reference has no such line."""
        if key in self.by_key and len(self.by_key[key]) <= 16:
            return self.by_key[key]
        low, high = (
            bisect.bisect(self._by_breadth, seen.breadth * (1 + k * tolerance), key=_breadth)
            for k in (-2, 2)
        )
        found = self._by_breadth[low:high]
        if key in self.by_key:
            found = [each for each in found if each.key == key]
        if len(found) > _MAX_CANDIDATES:
            found.sort(key=lambda each: abs(each.moments.absolute - seen.absolute))
        return found[:_MAX_CANDIDATES]


def _breadth(sketch: Sketch) -> float:
    return sketch.moments.breadth


@dataclass(eq=False, slots=True)
class Node:
    """A value of the program on the mesh, without its elements."""

    #: Its place in the order of making.
    time: int
    maker: str
    equation: Any
    line: Line
    steps: tuple[Step, ...]
    #: The line, the maker and the position, and how many values with those came before.
    key: Hashable
    occurrence: int
    operands: tuple["Node", ...]
    #: None if nothing explains it.
    relation: Relation | None
    moments: Moments
    is_float: bool
    #: The axes along which the devices' values differ.
    varying: tuple[Hashable, ...]
    unequal_copies: tuple[Hashable, ...]
    #: What the same line makes in the reference, right or not.
    counterpart: Sketch | None
    #: None unless the elements are whole numbers.
    largest: float | None


class Relating:
    def __init__(self, reference: Reference, relater: Relater, unpaired: set[int | None]) -> None:
        """`unpaired` has the lengths of the loops that only one program has."""
        self._reference, self._relater, self._unpaired = reference, relater, unpaired
        self.nodes: list[Node] = []
        self.counts = Counter[Hashable]()

    def see(self, event: Event, array: Array, operands: Sequence[Value]) -> Node:
        key, on = _key(event), event.scope.devices
        inputs = tuple(dict.fromkeys(each.note for each in operands if each.note))
        values = tame(on.without_copies(array, self._relater.tolerance))
        relation, seen = self._relation(event, values, inputs)
        node = Node(
            len(self.nodes),
            event.maker,
            event.equation,
            event.scope.line,
            event.scope.steps,
            key,
            self.counts[key],
            inputs,
            None if event.unequal_copies else relation,
            seen,
            array.dtype.kind in "fc",
            tuple(name for name, size in zip(on.names, values.shape, strict=False) if size > 1),
            event.unequal_copies,
            next(iter(self._reference.by_key.get(key, [])[self.counts[key] :]), None),
            largest(values, seen),
        )
        self.counts[key] += 1
        self.nodes.append(node)
        return node

    def _relation(
        self, event: Event, values: Array, inputs: Sequence[Node]
    ) -> tuple[Relation | None, Moments]:
        if event.maker == "empty" or (inputs and all(x.relation is _UNWRITTEN for x in inputs)):
            return _UNWRITTEN, moments(values)
        key, on = _key(event), event.scope.devices
        known = [each.relation for each in inputs if each.relation]
        paired = self._reference.by_key.get(key, [])[self.counts[key] :][:1]
        if not paired or event.maker in _HANDOVERS:
            # What one device does without, such as a collective, changes no value there.
            paired += [each.match for each in known[:2] if each.match]
        extreme = next((each.of for each in known if each.of != "sum"), _EXTREMES.get(event.maker))

        def look_up(seen: Moments) -> Iterable[Sketch]:
            if event.maker == stepping.RESULT:
                return ()
            return self._reference.like(seen, key, self._relater.tolerance)

        is_staged = any(each.is_staged for each in known)
        is_staged |= any(step.length in self._unpaired for step in event.scope.steps)
        likely = [] if is_staged and values.size > on.count(range(on.rank)) else paired
        relation, seen = self._relater.relate(values, on, likely, look_up, extreme)
        if relation is None and likely and key not in self._reference.by_key:
            # The operands were a bad guess, and ruled out parts of a sum.
            relation, seen = self._relater.relate(values, on, [], look_up, extreme)
        if relation is None and is_staged and event.maker != stepping.RESULT:
            relation = self._stage(values, on, key)
        if relation is None and event.maker == stepping.STACK and len(known) == len(inputs):
            # Only the order or the number of its rows can differ from the reference's.
            relation = Relation(None, None, is_staged=True) if is_staged else None
        if relation is None and event.maker == stepping.ARGUMENT:
            relation = Relation(None)
        return relation, seen

    def _stage(self, values: Array, on: Devices, key: Hashable) -> Relation | None:
        """In a pipeline each position along an axis has its own step's value, or a bubble."""
        for axis in range(on.rank):
            for piece in np.moveaxis(values, axis, 0) if values.shape[axis] > 1 else ():
                seen = moments(piece)
                if not seen.is_distinctive:
                    continue
                for match in self._reference.like(seen, key, self._relater.tolerance):
                    if self._relater.factor(seen, match.moments):
                        return Relation(match, None, is_staged=True)
        return None

    def pool_steps(self) -> None:
        """Explains the values of a line whose runs, taken together, give the reference's.

        That is how a ring or a loop over chunks makes what one device makes at once.
        """
        by_key = defaultdict(list)
        for node in self.nodes:
            by_key[node.key].append(node)
        for key, nodes in by_key.items():
            theirs = [each.moments for each in self._reference.by_key.get(key, ())]
            # The line may run for each layer too, and only the first few layers be right.
            if theirs and len(nodes) > len(theirs) and len(nodes) % len(theirs) == 0:
                count = len(nodes) // len(theirs)
                for k, whole in enumerate(theirs):
                    self._pool(nodes[k * count : (k + 1) * count], whole)

    def _pool(self, nodes: Sequence[Node], whole: Moments) -> None:
        axes = {axis for each in nodes for axis in each.varying}
        # Where the devices happen to agree in a step, their value was counted only once.
        copies = [math.prod(self._relater.sizes[a] for a in axes - set(x.varying)) for x in nodes]
        pooled = Moments(*np.dot(copies, [each.moments for each in nodes]))
        if self._relater.factor(pooled, whole):
            for node in nodes:
                node.relation = node.relation or Relation(None, None, is_staged=True)
