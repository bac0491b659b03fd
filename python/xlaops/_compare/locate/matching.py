"""Records the reference's values, and matches the devices' values to them."""

import bisect
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction

import numpy as np
from jax.extend.core import Primitive, primitives

from xlaops._compare.locate import fingerprints, interpreter
from xlaops._compare.locate.fingerprints import Fingerprint, Moments
from xlaops._compare.locate.interpreter import Event, Value
from xlaops._compare.locate.nodes import CONTRACTIONS, Node
from xlaops._compare.locate.relations import (
    Reduction,
    Relation,
    RelationFinder,
    subsets_of_varying_axes,
)
from xlaops._jaxpr.device_arrays import Array, Devices
from xlaops._jaxpr.primitives import UNINITIALIZED, Family

_EXTREMES: dict[Primitive, Reduction] = {
    primitives.reduce_max_p: "maximum",
    primitives.reduce_min_p: "minimum",
}
#: A line that runs this often or less has all of its values tried, with no index.
_FEW_RUNS = 16
_MAX_CANDIDATES = 64
#: These pair badly by position, since each program saves other residuals for its backward pass.
_HANDOVERS = Family(interpreter.ENTRY, interpreter.EXIT, interpreter.ROW)
#: The relation of a buffer that is yet to be filled.
_UNWRITTEN = Relation(None)
_STAGED = Relation(None, None, is_staged=True)


def _key(event: Event) -> Hashable:
    return event.scope.line, event.primitive, event.position


def _breadth(fingerprint: Fingerprint) -> float:
    return fingerprint.moments.breadth


class Reference:
    """Records a fingerprint of each value."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, list[Fingerprint]] = defaultdict(list)

    def observe(self, event: Event, array: Array, operands: Sequence[Value]) -> None:
        key = _key(event)
        self.by_key[key].append(fingerprints.fingerprint(key, array, event.scope.devices.rank))

    @functools.cached_property
    def _by_breadth(self) -> list[Fingerprint]:
        return sorted((x for values in self.by_key.values() for x in values), key=_breadth)

    def candidates(self, sums: Moments, key: Hashable, tolerance: float) -> Iterable[Fingerprint]:
        """Returns possible matches with this key, or with any key if the reference lacks it."""
        if key in self.by_key and len(self.by_key[key]) <= _FEW_RUNS:
            return self.by_key[key]
        low, high = (
            bisect.bisect(self._by_breadth, sums.breadth * (1 + k * tolerance), key=_breadth)
            for k in (-2, 2)
        )
        found = self._by_breadth[low:high]
        if key in self.by_key:
            found = [candidate for candidate in found if candidate.key == key]
        if len(found) > _MAX_CANDIDATES:
            found.sort(key=lambda candidate: abs(candidate.moments.absolute - sums.absolute))
        return found[:_MAX_CANDIDATES]


class Matcher:
    """Makes a node for each value of the sharded program, and relates it to the reference."""

    def __init__(self, reference: Reference, finder: RelationFinder, unpaired: set[int]) -> None:
        """`unpaired` has the lengths of the scans that only one of the programs has."""
        self._reference, self._finder, self._unpaired = reference, finder, unpaired
        self.nodes: list[Node] = []
        #: How many values each key has had.
        self.counts = Counter[Hashable]()

    def observe(self, event: Event, array: Array, operands: Sequence[Value]) -> Node:
        key, devices = _key(event), event.scope.devices
        values, sums, tags = fingerprints.cleaned(
            devices.without_copies(array, self._finder.tolerance)
        )
        runs, occurrence = self._reference.by_key.get(key, ()), self.counts[key]
        node = Node(
            time=len(self.nodes),
            primitive=event.primitive,
            equation=event.equation,
            line=event.scope.line,
            steps=event.scope.steps,
            position=event.position,
            key=key,
            occurrence=occurrence,
            operands=tuple(dict.fromkeys(operand.note for operand in operands if operand.note)),
            shape=array.shape[devices.rank :],
            is_float=array.dtype.kind not in "biu",
            moments=sums,
            largest=fingerprints.largest(values, sums),
            nan_tags=tags,
            varying=tuple(a for a, n in zip(devices.names, values.shape, strict=False) if n > 1),
            unequal_copies=event.unequal_copies,
            counterpart=runs[occurrence] if occurrence < len(runs) else None,
            relation=None,
        )
        if not event.unequal_copies:
            node.relation = self._relation(node, values, devices)
        if node.relation is None and node.is_float:
            self._measure_coverage(node, values, devices)
        self.counts[key] += 1
        self.nodes.append(node)
        return node

    def _relation(self, node: Node, values: Array, devices: Devices) -> Relation | None:
        primitive, operands = node.primitive, node.operands
        if primitive in UNINITIALIZED or (
            operands and all(operand.relation is _UNWRITTEN for operand in operands)
        ):
            return _UNWRITTEN
        known = [operand.relation for operand in operands if operand.relation]
        likely = [node.counterpart] if node.counterpart else []
        if primitive is interpreter.RESULT:
            if (
                not likely
                or likely[0].shape != node.shape
                or (node.nan_tags and not likely[0].has_nan)
            ):
                return None
            return self._finder.find(values, node.moments, devices, likely, lambda _: (), None)
        if not likely or primitive in _HANDOVERS:
            # An op that one device does without, such as a collective, changes no value there.
            likely += [relation.match for relation in known[:2] if relation.match]
        is_staged = any(relation.is_staged for relation in known)
        is_staged |= any(step.length in self._unpaired for step in node.steps)
        if is_staged and values.size > math.prod(devices.sizes):
            likely = []
        extremes = (relation.reduction for relation in known if relation.reduction != "sum")
        find = functools.partial(
            self._finder.find,
            values,
            node.moments,
            devices,
            look_up=lambda sums: self._candidates(sums, node.key),
            extreme=next(extremes, _EXTREMES.get(primitive)),
        )
        relation = find(likely)
        if relation is None and likely and node.key not in self._reference.by_key:
            # The operands' matches were a bad guess, and their totals ruled out partial sums.
            relation = find([])
        if relation is None and is_staged:
            relation = self._pipeline_stage(values, devices, node.key)
            if relation is None and primitive is interpreter.STACK and len(known) == len(operands):
                # Only the order or the number of its rows can differ from the reference's.
                return _STAGED
        if relation is None and primitive is interpreter.ARGUMENT:
            return Relation(None)
        return relation

    def _candidates(self, sums: Moments, key: Hashable) -> Iterable[Fingerprint]:
        return self._reference.candidates(sums, key, self._finder.tolerance)

    def _pipeline_stage(self, values: Array, devices: Devices, key: Hashable) -> Relation | None:
        """In a pipeline, each position along an axis holds its own step's value, or a bubble."""
        for axis in range(devices.rank):
            for stage in np.moveaxis(values, axis, 0) if values.shape[axis] > 1 else ():
                sums = fingerprints.moments(stage)
                for match in self._candidates(sums, key) if sums.is_distinctive else ():
                    if self._finder.factor(sums, match.moments):
                        return Relation(match, None, is_staged=True)
        return None

    def _measure_coverage(self, node: Node, values: Array, devices: Devices) -> None:
        """Looks for the counterpart's elements in a value that does not match it as a whole."""
        if any(operand.coverage == 0 for operand in node.operands):
            # All that follows a fault is wrong, and sorting it would cost much.
            node.coverage = 0
            return
        if not node.counterpart or not (sample := node.counterpart.sample).size:
            return
        ways: list[tuple[tuple[int, ...], int]] = [((), 1)]
        if node.primitive in CONTRACTIONS or any(operand.partial_axes for operand in node.operands):
            # It may be a partial sum, or a partial mean.
            subsets = subsets_of_varying_axes(values, devices)
            ways += [(axes, factor) for axes in subsets for factor in (1, devices.count(axes))]
        for axes, factor in ways:
            share = fingerprints.coverage(values.sum(axes), factor * sample, self._finder.tolerance)
            node.coverage = max(node.coverage or 0, share)
            if share == 1:
                names = tuple(devices.names[k] for k in axes)
                node.padded = Relation(None, None, names, factor=Fraction(factor))
                return

    def pool_steps(self) -> None:
        """Matches the values of a line whose runs, taken together, give one of the reference's.

        That is how a ring or a loop over chunks computes what one device computes at once.
        """
        by_key = defaultdict(list)
        for node in self.nodes:
            by_key[node.key].append(node)
        for key, nodes in by_key.items():
            wholes = self._reference.by_key.get(key, ())
            # The line may also run once for each layer, and only the first layers be right.
            if wholes and len(nodes) > len(wholes) and len(nodes) % len(wholes) == 0:
                count = len(nodes) // len(wholes)
                for k, whole in enumerate(wholes):
                    self._pool(nodes[k * count : (k + 1) * count], whole.moments)

    def _pool(self, nodes: Sequence[Node], whole: Moments) -> None:
        axes = {axis for node in nodes for axis in node.varying}
        # Where the devices happen to agree in a step, their value was counted only once.
        copies = [math.prod(self._finder.sizes[a] for a in axes - set(x.varying)) for x in nodes]
        pooled = Moments(*np.dot(copies, [node.moments for node in nodes]))
        if self._finder.factor(pooled, whole):
            for node in nodes:
                node.relation = node.relation or _STAGED
