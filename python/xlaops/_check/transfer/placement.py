"""Follows the elements that differ among devices through slices, joins and updates."""

import math

from jax.extend.core import primitives as p

from xlaops._check.dimensions import is_static
from xlaops._check.facts.parts import NOWHERE, PERHAPS, SOMEWHERE, Part, Range, of_ranges
from xlaops._check.steps import Step
from xlaops._jaxpr.primitives import (
    CUMULATIVE,
    JOINS,
    OVERWRITES,
    REDUCTIONS,
    SCATTERS,
    SLICES,
    Family,
)

#: These put a whole operand into a part of their result.
PLACING = JOINS | OVERWRITES | SCATTERS | Family(p.pad_p)


def unless_whole(part: Part | None, step: Step, result: int) -> Part | None:
    shape = step.result_shape(result)
    if part is None or all(size == 1 for size in shape):
        return None
    return None if part.ranges and part.ranges == ((0, shape[part.dimension]),) else part


def after(step: Step, position: int, part: Part | None, result: int) -> Part | None:
    """Returns where this part of an operand lies in a result. None stands for all elements."""
    if step.primitive in PLACING:
        return _placed(step, position, part) if step.links else SOMEWHERE
    if part is None or (step.primitive in SLICES and position):
        return None
    if step.links and part.dimension in step.links[position]:
        return part._replace(dimension=step.links[position][part.dimension])
    if step.primitive in SLICES:
        return _sliced(step, part, result) if step.links and part.ranges else PERHAPS
    if (
        part.ranges
        and step.links
        and (step.primitive in REDUCTIONS or step.primitive is p.dot_general_p)
    ):
        return None
    if (
        part.ranges
        and step.links
        and step.primitive in CUMULATIVE
        and not step.equation.params["reverse"]
    ):
        return of_ranges(part.dimension, [(part.ranges[0][0], step.shape(0)[part.dimension])])
    return SOMEWHERE


def _sliced(step: Step, part: Part, result: int) -> Part | None:
    if (window := _window_read(step, part.dimension, result)) is None:
        return PERHAPS
    start, stop = window
    inside = [(max(low, start) - start, min(high, stop) - start) for low, high in part.ranges]
    taken = of_ranges(part.dimension, inside)
    if taken.ranges == ((0, stop - start),):
        return None
    is_in_place = len(step.result_shape(result)) == len(step.shape(0)) and step.name != "gather"
    return taken if taken == NOWHERE or is_in_place else SOMEWHERE


def _window_read(step: Step, dimension: int, result: int) -> Range | None:
    parameters, shape = step.equation.params, step.shape(0)
    if step.name == "unstack":
        return result, result + 1
    if step.name == "split":
        return sum(parameters["sizes"][:result]), sum(parameters["sizes"][: result + 1])
    if step.primitive is p.slice_p:
        start, stop = (parameters[bound][dimension] for bound in ("start_indices", "limit_indices"))
        return (start, stop) if stop - start == step.result_shape()[dimension] else None
    position = 1 + len(shape) + dimension
    if step.primitive is p.gather_p:
        if parameters["dimension_numbers"].start_index_map != (len(shape) + dimension,):
            return None
        position = 1
    return _window(step, position, dimension, parameters["slice_sizes"][dimension])


def _window(step: Step, position: int, dimension: int, size: int) -> Range | None:
    """Returns the range that the index at `position` picks, if it is one known number."""
    table = step.operands[position].table
    if table is None or table.rows.size != 1:
        return None
    start = int(table.rows.item())
    return (start, start + size) if 0 <= start <= step.shape(0)[dimension] - size else None


def _placed(step: Step, position: int, part: Part | None) -> Part | None:
    parameters, shape = step.equation.params, step.result_shape()
    if step.name == "stack":
        slot = of_ranges(parameters["axis"] - len(shape), [(position, position + 1)])
        return SOMEWHERE if part else slot
    if step.primitive is p.concatenate_p:
        dimension = parameters["dimension"] - len(shape)
        start = sum(step.shape(k)[dimension] for k in range(position))
        return _shifted(part, dimension, start, step.shape(position)[dimension])
    if step.primitive is p.pad_p:
        padded = [(d, x) for d, x in enumerate(parameters["padding_config"], -len(shape)) if any(x)]
        if (
            position
            or len(padded) > 1
            or any(min(low, high) < 0 or gap for _, (low, high, gap) in padded)
        ):
            return SOMEWHERE
        if not padded:
            return part
        dimension, (start, _, _) = padded[0]
        return _shifted(part, dimension, int(start), step.shape(0)[dimension])
    return _updated(step, position, part)


def _shifted(part: Part | None, dimension: int, start: int, size: int) -> Part:
    if part and part.dimension != dimension:
        return SOMEWHERE
    ranges = part.ranges if part else [(0, size)]
    return of_ranges(dimension, [(start + low, start + high) for low, high in ranges])


def _updated(step: Step, position: int, part: Part | None) -> Part | None:
    update = 2 if step.primitive in SCATTERS else 1
    if position not in (0, update):
        # Where the indices differ, any element may.
        return None
    if position == 0 and step.primitive not in OVERWRITES:
        return part
    if (written := _window_written(step, update)) is None:
        return SOMEWHERE
    dimension, (start, stop) = written
    if position == update:
        return SOMEWHERE if part else of_ranges(dimension, [(start, stop)])
    if part and part.dimension != dimension:
        return SOMEWHERE
    old = part.ranges if part else ((0, step.shape(0)[dimension]),)
    before = ((low, min(high, start)) for low, high in old)
    return of_ranges(dimension, [*before, *((max(low, stop), high) for low, high in old)])


def _window_written(step: Step, update: int) -> tuple[int, Range] | None:
    """Returns the dimension and the range of an update that fills all other dimensions."""
    shape, rank = step.shape(0), len(step.shape(0))
    if not shape or not is_static(shape) or not math.prod(shape):
        return None
    if step.primitive in SCATTERS:
        indexed = step.equation.params["dimension_numbers"].scatter_dims_to_operand_dims
        narrow, position = [d - rank for d in indexed], 1
    else:
        narrow = [d for d in range(-rank, 0) if step.shape(1)[d] != shape[d]] or [-1]
        position = 2 + rank + narrow[0]
    if len(narrow) != 1:
        return None
    size, rest = divmod(math.prod(step.shape(update)) * shape[narrow[0]], math.prod(shape))
    window = None if rest else _window(step, position, narrow[0], size)
    return window and (narrow[0], window)
