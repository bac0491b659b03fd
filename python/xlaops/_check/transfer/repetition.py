"""Follows the dimensions along which an array repeats itself through an equation."""

import math

from jax.extend.core import primitives as p

from xlaops._check import sameness
from xlaops._check.dimensions import is_static
from xlaops._check.facts.repeats import NONE, Repeats, period
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import JOINS, Family

#: These can make an array that repeats itself from operands that do not.
MAKERS = JOINS | Family(p.broadcast_in_dim_p, "tile")


def after(step: Step) -> Repeats:
    if step.primitive not in MAKERS and not any(operand.repeats for operand in step.operands):
        return NONE
    if step.primitive is p.broadcast_in_dim_p and not step.shape(0):
        return frozenset((d, 1) for d in range(-len(step.result_shape()), 0))
    if step.links is None:
        return NONE
    if step.primitive is p.reshape_p:
        return _reshaped(step) if step.equation.params["dimensions"] is None else NONE
    periods: dict[int, list[int | None]] = {}
    for position, (operand, links) in enumerate(zip(step.operands, step.links, strict=True)):
        shape = step.shape(position)
        for old, new in links.items():
            periods.setdefault(new, []).append(period(operand.repeats, shape, old))
    made = _made(step) if step.primitive in MAKERS else {}
    kept = {d: math.lcm(*filter(None, lengths)) for d, lengths in periods.items() if all(lengths)}
    return frozenset((made | kept).items())


def _made(step: Step) -> dict[int, int]:
    parameters, shape, own = step.equation.params, step.shape(0), step.operands[0].repeats
    rank = len(step.result_shape())
    if step.primitive is p.broadcast_in_dim_p:
        return {d - rank: 1 for d in range(rank) if d not in parameters["broadcast_dimensions"]}
    if step.name == "tile":
        tiled = (d for d, count in enumerate(parameters["reps"], -rank) if count > 1)
        return {d: period(own, shape, d) or shape[d] for d in tiled}
    if not sameness.are_copies(step):
        return {}
    if step.name == "stack":
        return {parameters["axis"] - rank: 1}
    dimension = parameters["dimension"] - rank
    return {dimension: period(own, shape, dimension) or max(shape[dimension], 1)}


def _reshaped(step: Step) -> Repeats:
    """In the flat array, a dimension is the digits of an index from one stride to the next."""
    old, new = step.shape(0), step.result_shape()
    if not is_static(old, new) or not math.prod(old):
        return NONE
    ignored: list[tuple[int, int]] = []
    for d, length in sorted(step.operands[0].repeats, reverse=True):
        low, high = math.prod(old[d:]) // old[d] * length, math.prod(old[d:])
        if ignored and ignored[-1][1] == low:
            low = ignored.pop()[0]
        ignored.append((low, high))
    found = {}
    for d in range(-len(new), 0):
        stride, end = math.prod(new[d:]) // new[d], math.prod(new[d:])
        for low, high in ignored:
            start = math.lcm(low, stride)
            if high % end == 0 and start < end and end % start == 0:
                found[d] = start // stride
    return frozenset(found.items())
