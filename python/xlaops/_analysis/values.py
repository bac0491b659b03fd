"""What is known about a value, on all devices at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from xlaops._analysis import tables
from xlaops._analysis.causes import NONE, Causes
from xlaops._analysis.collectives import Axes, Axis
from xlaops._analysis.tables import Table
from xlaops._arguments.tensors import is_traced

#: The axes that cut each dimension that is cut. Here and below dimensions count from the end, so
#: that they stay the same when a scan stacks a value or takes it apart.
Layout = tuple[tuple[int, Axes], ...]


class Gradient(NamedTuple):
    """Marks a value of the backward pass, with respect to one axis."""

    axis: Axis
    #: Whether it comes from a loss that was itself summed along the axis.
    is_of_total: bool
    #: Where autodiff summed it along the axis, if it has.
    summed_at: tuple[Any, ...] | None = None


class Value(NamedTuple):
    causes: Causes = NONE
    table: Table | None = None
    #: The dimensions along which it is a broadcast.
    repeats: frozenset[int] = frozenset()
    #: If a `shard_map` put it together, how, and what is known about the blocks.
    blocks: "tuple[Layout, Value] | None" = None
    gradients: frozenset[Gradient] = frozenset()
    #: An argument that holds one integer several times over, as a step counter does for `pmap`.
    is_counter: bool = False


#: Stands too for a value that we know nothing about, since that must give no finding.
AGREED = Value()


def known(table: Table) -> Value:
    causes = table.causes()
    return Value(causes, table if causes or not table.axes else Table(table.rows[:1]))


def constant(value: Any, aval: Any) -> Value:
    if not tables.fits(aval) or not is_at_hand(value):
        return AGREED
    return Value(table=Table(np.asarray(value, aval.dtype)[None]))


def is_at_hand(value: Any) -> bool:
    if is_traced(value):
        return False
    if not isinstance(value, jax.Array):
        # JAX wraps a literal in a class of its own.
        return isinstance(value, int | float) or hasattr(value, "__array__")
    return bool(value.is_fully_addressable) and not value.is_deleted()


def is_uniform(value: Value, shape: Sequence[Any], dimension: int) -> bool:
    return dimension in value.repeats or -dimension > len(shape) or shape[dimension] == 1


def mixed(values: Sequence[Value], shapes: Sequence[Sequence[Any]]) -> Value:
    """Of an array whose every element is made from the same element of each of `values`."""
    result = Value(NONE.union(*(value.causes for value in values)))
    if not any(value.repeats or value.blocks for value in values):
        return result
    pairs = list(zip(values, shapes, strict=True))
    candidates = frozenset[int]().union(*(value.repeats for value in values))
    repeats = frozenset(d for d in candidates if all(is_uniform(*pair, d) for pair in pairs))
    layouts = {value.blocks[0] for value in values if value.blocks}
    if len(layouts) == 1:
        (layout,) = layouts
        others = (pair for pair in pairs if not pair[0].blocks)
        if all(is_uniform(*pair, d) for pair in others for d, _ in layout):
            inner = NONE.union(*(value.blocks[1].causes for value in values if value.blocks))
            result = result._replace(blocks=(layout, Value(inner)))
    return result._replace(repeats=repeats)


def either(values: Sequence[Value], aval: Any) -> Value:
    """Of a value that is one of `values`, and the same one on all devices."""
    if all(value == values[0] for value in values[1:]):
        return values[0]
    gradients = frozenset[Gradient]().union(*(value.gradients for value in values))
    return mixed(values, [shape_of(aval)] * len(values))._replace(gradients=gradients)


def depending_on(value: Value, causes: Causes) -> Value:
    return value._replace(causes=value.causes | causes, table=None) if causes else value


def restacked(value: Value, aval: Any) -> Value:
    """Of a value with one leading dimension more or less, as a scan makes it."""
    rank, blocks = len(shape_of(aval)), value.blocks
    fitting = blocks and all(-d <= rank for d, _ in blocks[0])
    return Value(
        value.causes,
        repeats=frozenset(d for d in value.repeats if -d <= rank),
        blocks=(blocks[0], Value(blocks[1].causes)) if blocks and fitting else None,
        gradients=value.gradients,
    )


def shape_of(aval: Any) -> Sequence[Any]:
    return getattr(aval, "shape", ())
