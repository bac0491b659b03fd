"""Follows random draws through an equation, until they are applied to data."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jax.extend.core import primitives as p

from xlaops._check import dimensions
from xlaops._check.collectives import SizedAxis
from xlaops._check.facts import differences, marks, repeats
from xlaops._check.facts.marks import LOST, Draw, Draws
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import CUMULATIVE, DRAWS, ELEMENTWISE, JOINS, SCATTERS, SLICES, Family
from xlaops._jaxpr.views import Kernel

#: These only move or mix random numbers, so their result is still a draw.
MOVING = (
    JOINS
    | SLICES
    | CUMULATIVE
    | Family(p.dot_general_p, p.pad_p, p.reshape_p, p.rev_p)
    | Family(p.bitcast_convert_type_p, p.broadcast_in_dim_p, p.squeeze_p, p.transpose_p, "tile")
)
#: These combine elements of their operands along the dimensions that both have in the result.
COMBINING = SCATTERS | Family(p.dot_general_p)


class Meeting(NamedTuple):
    draw: Draw
    axis: SizedAxis
    #: False if we have lost track of the dimension that the axis shards.
    is_sure: bool


def after(step: Step, result: int) -> Draws:
    if step.primitive in DRAWS:
        rank = len(step.result_shape(result))
        if not rank or result != len(step.equation.outvars) - 1:
            return frozenset()
        key = differences.everywhere(step.operands[0].differences)
        return frozenset([Draw(step.origin("the draw"), frozenset(range(-rank, 0)), key)])
    if not any(operand.draws for operand in step.operands):
        return frozenset()
    if step.primitive in ELEMENTWISE:
        used = {meeting.draw for meeting in meetings(step) if meeting.is_sure}
        return frozenset(d for d in _arriving(step) if d not in used and not _is_applied(step, d))
    if step.links is None or step.primitive not in MOVING:
        return frozenset()
    if step.primitive is p.dot_general_p and any(
        x.differences and not x.draws for x in step.operands
    ):
        return frozenset()
    if step.primitive not in SLICES:
        return frozenset(_arriving(step))
    start = differences.join(*(index.differences for index in step.operands[1:]))
    return marks.sliced_draws(_arriving(step), start)


def meetings(step: Step) -> Iterator[Meeting]:
    """Yields each draw that this step applies, element by element, along a sharded dimension."""
    if not any(operand.draws for operand in step.operands):
        return
    data = [(k, operand) for k, operand in enumerate(step.operands) if not operand.draws]
    if isinstance(step.view, Kernel):
        # Only the shapes say what it does. A mask has that of its data.
        for position, operand in enumerate(step.operands):
            sharded = {
                cut
                for k, x in data
                if step.shape(k) == step.shape(position)
                for cut in x.sharded_dims
            }
            yield from _along(sharded, operand.draws)
    elif (step.primitive in ELEMENTWISE or step.primitive in COMBINING) and (links := step.links):
        moves = [{LOST: LOST, **link} for link in links]
        sharded = {
            (axis, moves[k][d]) for k, x in data for axis, d in x.sharded_dims if d in moves[k]
        }
        yield from _along(sharded, _arriving(step))


def _along(sharded: set[tuple[SizedAxis, int]], draws: Iterable[Draw]) -> Iterator[Meeting]:
    for draw in draws:
        met = ((axis, d) for axis, d in sharded if d in draw.dimensions or d == LOST)
        yield from (Meeting(draw, axis, d != LOST) for axis, d in met)


def _arriving(step: Step) -> Iterator[Draw]:
    """Yields the operands' draws, with the dimensions that they have in the result."""
    for position, operand in enumerate(step.operands):
        # Random indices into a table that all devices hold make a draw, as in `random.choice`.
        is_choice = step.primitive is p.gather_p and not step.operands[0].differences
        if step.primitive in SLICES and position and not is_choice:
            break
        for draw in operand.draws:
            moved = frozenset(new for d in draw.dimensions for new in _followed(step, position, d))
            if moved:
                yield draw._replace(dimensions=moved)


def _followed(step: Step, position: int, dimension: int) -> list[int]:
    old, new = step.shape(position), step.result_shape()
    if step.links and (linked := step.links[position].get(dimension)) is not None:
        return [linked] if old[dimension] == new[linked] else []
    if step.primitive is p.reshape_p:
        return dimensions.reshaped(old, new, dimension) if old[dimension] != 1 else []
    is_gone = step.primitive in COMBINING or (step.primitive is p.gather_p and position)
    return [dimension] if len(old) == len(new) and not is_gone else []


def _is_applied(step: Step, draw: Draw) -> bool:
    """Tells whether another operand is data, and not a scale or a bound."""
    long = [d for d in draw.dimensions if step.result_shape()[d] != 1]
    return bool(long) and any(
        not (operand.draws or operand.table)
        and not any(repeats.is_constant(operand.repeats, step.shape(position), d) for d in long)
        for position, operand in enumerate(step.operands)
    )
