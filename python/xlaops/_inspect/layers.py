"""A program's costs as a tree, from the model down to its lines.

Each op has a path: the model's calls that led to it, with each `jax.named_scope` at the depth where
it was opened. Flax Linen and Equinox open one for each module. Calls that only pass the work on are
then left out, so a model with scopes shows its scopes, and one without shows its classes.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from xlaops._diagnostics import source_text
from xlaops._diagnostics.locations import Location
from xlaops._inspect.estimate import prefetch
from xlaops._inspect.estimate.schedule import Slot
from xlaops._inspect.lines import Lines
from xlaops._inspect.partitioner.summary import Summary
from xlaops._inspect.report.report import Layer
from xlaops._inspect.report.totals import grouped

#: So many scopes that differ only in a last number, such as `layers_7`, are shown as one.
MIN_NUMBERED = 4
#: A call with this share of the time of its caller, or of its scope, stands for all of it.
NEARLY_ALL = 0.9


@dataclass
class _Ops:
    """The costs of the ops that have one origin."""

    origin: int
    flops: int = 0
    compute_seconds: float = 0.0
    traffic_seconds: float = 0.0
    hidden_seconds: float = 0.0
    bytes_at_peak: int = 0


class _Part(NamedTuple):
    """A part of an op's path."""

    kind: Literal["scope", "call", "line"]
    name: str
    #: The line that makes the call, or the line itself.
    source: Location | None = None


class _Placed(NamedTuple):
    """Some ops, with the part of their path that lies below a node of the tree."""

    ops: _Ops
    calls: tuple[_Part, ...]
    scopes: tuple[str, ...]
    line: _Part


@dataclass
class _Node:
    part: _Part
    placed: Sequence[_Placed]
    children: list["_Node"]

    @cached_property
    def seconds(self) -> float:
        return _seconds(self.placed)


class Tree:
    def __init__(self, summary: Summary, slots: Sequence[Slot], lines: Lines, limit: int) -> None:
        """`limit` is the chip's memory, on which the weights that are fetched ahead depend."""
        placed = _with_whole_stacks([_place(ops, lines) for ops in _costs(summary, slots, limit)])
        nodes = _nodes(placed, _seconds(placed))
        # The step's own function, and any wrapper round it, would be one row for the whole.
        while (main := _main_call(nodes, _seconds(placed))) and not _is_module(main.part):
            if len(nodes) > 1 and not any(child.children for child in main.children):
                break
            nodes = _without(main, nodes)
        #: For each origin the names of the layers round it, from the outermost to its line.
        self.names: dict[int, tuple[str, ...]] = {}
        held = sum(argument.bytes for argument in summary.arguments)
        #: The outermost layers. Their figures add up to the program's.
        self.layers = (*self._layers(nodes, ()), Layer("(arguments)", None, 0, 0.0, 0.0, 0.0, held))

    def _layers(self, nodes: Sequence[_Node], outer: tuple[str, ...]) -> tuple[Layer, ...]:
        layers = []
        for node in nodes:
            name, ops = _short(node.part), [placed.ops for placed in node.placed]
            self.names.update({own.origin: (*outer, name) for own in ops})
            layer = Layer(
                name,
                node.part.source,
                flops=sum(own.flops for own in ops),
                compute_seconds=sum(own.compute_seconds for own in ops),
                traffic_seconds=sum(own.traffic_seconds for own in ops),
                hidden_seconds=sum(own.hidden_seconds for own in ops),
                bytes_at_peak=sum(own.bytes_at_peak for own in ops),
                children=self._layers(node.children, (*outer, name)),
            )
            layers.append(layer)
        return tuple(sorted(layers, key=lambda layer: (-layer.seconds, -layer.bytes_at_peak)))


def _costs(summary: Summary, slots: Sequence[Slot], limit: int) -> list[_Ops]:
    costs: dict[int, _Ops] = {}

    def at(origin: int) -> _Ops:
        return costs.setdefault(origin, _Ops(origin))

    for slot in slots:
        if slot.seconds:
            ops = at(slot.step.place[0])
            ops.flops += slot.runs * slot.task.flops
            ops.compute_seconds += 0.0 if slot.is_transfer else slot.seconds
            ops.traffic_seconds += slot.seconds if slot.is_transfer else 0.0
            ops.hidden_seconds += slot.hidden
    for array in (*summary.fresh_results.values(), *summary.temporaries):
        at(array.place[0]).bytes_at_peak += array.bytes
    for gather in prefetch.of(summary, limit).gathers:
        at(gather.place[0]).bytes_at_peak += gather.bytes
    return list(costs.values())


def _place(ops: _Ops, lines: Lines) -> _Placed:
    """One function that is called from two lines is two layers."""
    calls, source = lines.calls(ops.origin), lines.source(ops.origin)
    callers = zip(calls, [None, *(call.line for call in calls)], strict=False)
    return _Placed(
        ops,
        calls=tuple(_Part("call", call.function, caller) for call, caller in callers),
        scopes=lines.scopes(ops.origin),
        line=_Part("line", source_text.label(source), source),
    )


def _with_whole_stacks(placed: Sequence[_Placed]) -> list[_Placed]:
    """Completes the stacks that begin inside the model, where other ops show only one way there.

    JAX drops the outer frames of the ops that it inlines from a checkpoint or moves out of a loop.
    """
    ways: defaultdict[tuple[str, tuple[str, ...] | None], set[tuple[_Part, ...]]] = defaultdict(set)
    for calls, scopes in {(one.calls, one.scopes) for one in placed}:
        for depth, call in enumerate(calls[1:], 2):
            ways[call.name, scopes].add(calls[:depth])
            ways[call.name, None].add(calls[:depth])

    def completed(one: _Placed) -> _Placed:
        first = one.calls[0].name if one.calls else ""
        found = ways.get((first, one.scopes)) or ways.get((first, None), set())
        # The others may have lost frames too, so a way that is the end of a longer one is none.
        longest = max(found, key=len, default=())
        if found and all(way[1:] == longest[len(longest) - len(way) + 1 :] for way in found):
            return one._replace(calls=longest + one.calls[1:])
        return one

    return list(map(completed, placed))


def _seconds(placed: Sequence[_Placed]) -> float:
    return sum(o.compute_seconds + o.traffic_seconds - o.hidden_seconds for o, *_ in placed)


def _nodes(placed: Sequence[_Placed], total: float) -> list[_Node]:
    """Builds the children of the node that holds these ops. `total` is the program's time."""
    by_part: defaultdict[_Part, list[_Placed]] = defaultdict(list)
    for scope, own in _by_outermost_scope(placed).items():
        if scope is None:
            for one in own:
                by_part[(*one.calls, one.line)[0]].append(one._replace(calls=one.calls[1:]))
        elif call := _call_that_opens(own):
            by_part[call] += [_inside(call, one) for one in own]
        else:
            by_part[_Part("scope", scope)] += [one._replace(scopes=one.scopes[1:]) for one in own]
    return [node for part, own in by_part.items() for node in _simplified(part, own, total)]


def _by_outermost_scope(placed: Sequence[_Placed]) -> dict[str | None, list[_Placed]]:
    by_name = grouped(placed, lambda one: one.scopes[0] if one.scopes else None)
    merged: dict[str | None, list[_Placed]] = {}
    for pattern, names in grouped(
        by_name, lambda name: name and re.sub(r"\d+$", "*", name)
    ).items():
        for name in names:
            merged.setdefault(pattern if len(names) >= MIN_NUMBERED else name, []).extend(
                by_name[name]
            )
    return merged


def _call_that_opens(scope: Sequence[_Placed]) -> _Part | None:
    """Returns the next call, if the scope's ops share it, and so it was opened inside that call."""
    by_call = grouped(scope, lambda one: one.calls[0] if one.calls else None)
    call = max(by_call, key=lambda call: _seconds(by_call[call]))
    return call if _seconds(by_call[call]) >= NEARLY_ALL * _seconds(scope) else None


def _inside(call: _Part, one: _Placed) -> _Placed:
    """The few ops of a scope that have another stack stay with the rest."""
    return one._replace(calls=one.calls[1:] if one.calls[:1] == (call,) else ())


def _simplified(part: _Part, placed: Sequence[_Placed], total: float) -> Iterator[_Node]:
    """Yields the node for this part of the path, or its children if it would say nothing more."""
    node = _Node(part, placed, [] if part.kind == "line" else _nodes(placed, total))
    kinds = [child.part.kind for child in node.children]
    if part.kind == "scope" and kinds == ["scope"]:
        (inner,) = node.children
        names = dict.fromkeys([part.name, *inner.part.name.split("/")])
        yield _Node(_Part("scope", "/".join(names)), placed, inner.children)
    elif part.kind == "call" and (set(kinds) == {"scope"} or part.name.endswith(">")):
        # A lambda or a comprehension has no name to show.
        yield from node.children
    elif not (main := _main_call(node.children, node.seconds)):
        yield node
    elif _obscurity(part) > _obscurity(main.part) or (
        node.seconds >= NEARLY_ALL * total and not _is_module(part)
    ):
        yield from node.children
    elif _is_module(part) and _is_module(main.part) and len(kinds) - kinds.count("line") > 1:
        yield node
    else:
        yield _Node(part, placed, _without(main, node.children))


def _main_call(nodes: Sequence[_Node], seconds: float) -> _Node | None:
    calls = (node for node in nodes if node.part.kind == "call")
    return next((node for node in calls if node.seconds >= NEARLY_ALL * seconds), None)


def _without(dropped: _Node, nodes: Sequence[_Node]) -> list[_Node]:
    return [*(node for node in nodes if node is not dropped), *dropped.children]


def _is_module(part: _Part) -> bool:
    return part.kind == "call" and part.name.endswith(".__call__")


def _obscurity(part: _Part) -> tuple[bool, bool]:
    """Ranks a private function, and then any that is no method, as the worse name for a layer."""
    if part.kind != "call" or _is_module(part):
        return False, False
    owner, _, function = _short(part).rpartition(".")
    return function.startswith(("_", "<")), not owner


def _short(part: _Part) -> str:
    if part.kind != "call":
        return part.name
    return part.name.rpartition("<locals>.")[2].removesuffix(".__call__")
