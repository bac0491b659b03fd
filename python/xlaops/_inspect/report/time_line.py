"""Lays out a report's schedule for the page: a flame chart of layers above the ops' own lanes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args, get_type_hints

from xlaops._diagnostics import source_text, units
from xlaops._inspect.report.report import Span

#: How many levels of layers the flame chart has.
MAX_DEPTH = 4
#: As shares of the step. A shorter op does not end a layer's box, and a narrower box has no label.
MIN_OP, MIN_LABEL = 0.002, 0.035
_OP_LANES = get_args(get_type_hints(Span)["lane"])


class Box(NamedTuple):
    start: float
    seconds: float
    label: str
    tooltip: str
    #: The class that gives it its colour.
    style: str


class Lane(NamedTuple):
    name: str
    boxes: list[Box]


def end(spans: Sequence[Span]) -> float:
    return max((span.start + span.seconds for span in spans), default=0.0)


def ticks(seconds: float) -> list[float]:
    """Returns up to eight round times from 0, none so late that its label would leave the page."""
    if not seconds:
        return []
    power = 10.0 ** math.floor(math.log10(seconds / 8))
    step = next(n * power for n in (1, 2, 5, 10) if seconds <= 8 * n * power)
    return [k * step for k in range(math.ceil(0.9 * seconds / step))]


def lanes(spans: Sequence[Span]) -> list[Lane]:
    total = end(spans)
    work = [span for span in spans if span.lane == "compute" and span.seconds >= MIN_OP * total]
    rows = [
        Lane("" if depth else "layers", list(_layers(work, depth))) for depth in range(MAX_DEPTH)
    ]
    rows += [Lane(name, [_op(span) for span in spans if span.lane == name]) for name in _OP_LANES]

    def labelled(box: Box) -> Box:
        return box if box.seconds >= MIN_LABEL * total else box._replace(label="")

    return [Lane(name, list(map(labelled, boxes))) for name, boxes in rows if boxes]


def _layers(work: Sequence[Span], depth: int) -> Iterator[Box]:
    """Yields a box for each stretch in which the cores stay in one layer and one pass."""

    def layer_and_pass(span: Span) -> tuple[tuple[str, ...], str]:
        # The last name is the op's line. Recomputed ops alternate with those of the backward pass.
        return span.layer[:-1][: depth + 1], "forward" if span.phase == "forward" else "backward"

    for (names, phase), stretch in itertools.groupby(work, layer_and_pass):
        if len(names) > depth:
            spans = list(stretch)
            seconds = end(spans) - spans[0].start
            tooltip = f"{' > '.join(names)}\n{phase}, {units.duration(seconds)}"
            yield Box(spans[0].start, seconds, names[depth], tooltip, f"layer {phase}")


def _op(span: Span) -> Box:
    time = f"{span.phase}, {units.counted(span.count, 'run')}, {units.duration(span.seconds)}"
    style: str = span.phase
    if span.lane != "compute":
        time += f", of which compute hides {units.duration(span.hidden_seconds)}"
        style = "hidden" if 2 * span.hidden_seconds > span.seconds else "traffic"
    where = " > ".join(span.layer) or source_text.label(span.source)
    return Box(span.start, span.seconds, span.name, f"{span.name}\n{where}\n{time}", style)
