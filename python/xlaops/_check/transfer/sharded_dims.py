"""Follows the sharded dimensions of a value through an equation."""

from typing import Any

from jax.extend.core import primitives as p

from xlaops._check import dimensions
from xlaops._check.collectives import SAME_FOR_ALL, Collective, Kind, SizedAxis
from xlaops._check.facts import marks
from xlaops._check.facts.marks import LOST, ShardedDims
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import ELEMENTWISE, REDUCTIONS, SCATTERS, Family
from xlaops._jaxpr.views import Kernel

#: A kernel may pad a dimension to a multiple of one of these.
TILES = tuple(2**k for k in range(3, 13))
#: A dimension that these do not link is summed over, or looked up in.
CONSUMING = REDUCTIONS | Family(p.dot_general_p, p.gather_p)


def after(step: Step) -> ShardedDims:
    if step.primitive in ELEMENTWISE:
        return marks.union(operand.sharded_dims for operand in step.operands)
    if step.primitive is not p.dynamic_slice_p and not any(
        operand.sharded_dims for operand in step.operands
    ):
        return frozenset()
    if step.links is None:
        return guessed(step, 0)
    found = {
        (axis, new)
        for position, operand in enumerate(step.operands)
        for axis, old in operand.sharded_dims
        if (new := _followed(step, position, step.links[position], old)) is not None
    }
    return frozenset(found) | (
        by_position(step) if step.primitive is p.dynamic_slice_p else frozenset()
    )


def by_position(step: Step) -> ShardedDims:
    """Returns the dimensions that a `dynamic_slice` shards, as each device takes its own slice."""
    starts = enumerate(step.operands[1:], -len(step.shape(0)))
    moving = (
        (d, difference)
        for d, start in starts
        for difference in start.differences
        if difference.is_positional
    )
    return frozenset((axis, d) for d, difference in moving for axis in difference.grouping.axes)


def _followed(step: Step, position: int, links: dimensions.Links, dimension: int) -> int | None:
    old, new = step.shape(position), step.result_shape()
    if dimension == LOST:
        return LOST
    if dimension in links:
        return links[dimension]
    if step.primitive is p.reshape_p:
        return next(iter(dimensions.reshaped(old, new, dimension)), None)
    if step.primitive is p.gather_p and len(old) == len(new) and not position:
        # Its rows are put in another order.
        return dimension if old[dimension] == new[dimension] else None
    if step.primitive in CONSUMING or (step.primitive in SCATTERS and position):
        return None
    if len(old) == len(new):
        return dimension
    # A shard of size 1 has been squeezed away, as `pmap` does. The next dimension stands for it.
    return min((to for d, to in links.items() if d > dimension), default=None)


def _places(step: Step, result: int) -> list[tuple[SizedAxis, list[int | None]]]:
    """Guesses where sharded dimensions go in a kernel, a convolution or the like.

    A dimension stays if it keeps its position and size. Those with one axis and size are listed
    together.
    """
    new, places = step.result_shape(result), dict[tuple[SizedAxis, Any], list[int | None]]()
    for position, operand in enumerate(step.operands):
        old = step.shape(position)
        for axis, d in (cut for cut in operand.sharded_dims if cut[1] != LOST):
            given = (-len(new), d) if d == -len(old) else (d,)
            options = [e for e in given if -len(new) <= e < 0]
            fitting = [e for e in options if new[e] == old[d]]
            if not fitting and isinstance(step.view, Kernel) and dimensions.is_static(old, new):
                fitting = [e for e in options if _is_padded(old[d], new[e])]
            places.setdefault((axis, old[d]), []).append(next(iter(fitting), None))
    return [(axis, dimensions) for (axis, _), dimensions in places.items()]


def _is_padded(size: int, padded: int) -> bool:
    return any(size + -size % tile == padded for tile in TILES if tile <= max(size, 128))


def guessed(step: Step, result: int) -> ShardedDims:
    # A dimension that two operands have in different places is summed over.
    agreed = (
        (axis, dimensions[0])
        for axis, dimensions in _places(step, result)
        if len(set(dimensions)) == 1
    )
    found = frozenset((axis, d) for axis, d in agreed if d is not None)
    given = {axis for operand in step.operands for axis, _ in operand.sharded_dims}
    lost = given - {axis for axis, _ in found} - summed_over(step, result)
    return found | {(axis, LOST) for axis in lost}


def summed_over(step: Step, result: int) -> set[SizedAxis]:
    """Returns the axes that shard a dimension which two operands share and the result lacks."""
    if (
        step.primitive in ELEMENTWISE
        or sum(bool(operand.sharded_dims) for operand in step.operands) < 2
    ):
        return set()
    if step.links is None:
        shared = (pair for pair in _places(step, result) if len(pair[1]) > 1)
        return {
            axis for axis, dimensions in shared if None in dimensions or len(set(dimensions)) > 1
        }
    if step.primitive is not p.dot_general_p:
        return set()
    sides = zip(step.operands, step.links, strict=True)
    left, right = (
        {axis for axis, d in x.sharded_dims if d not in (LOST, *links)} for x, links in sides
    )
    return left & right


def after_collective(step: Step, collective: Collective) -> ShardedDims:
    sharded, axes, rank = (
        step.operands[0].sharded_dims,
        collective.members.axes,
        len(step.result_shape()),
    )
    if collective.kind is Kind.PERMUTE:
        return sharded
    kept = marks.dims_within(((axis, d) for axis, d in sharded if axis not in axes), rank)
    if collective.kind in SAME_FOR_ALL or not rank:
        return kept
    return kept | {(axis, collective.split_dimension % rank - rank) for axis in axes}
