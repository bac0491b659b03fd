"""Where an equation puts each dimension of its operands.

Dimensions count from the end, so that they stay the same when a scan stacks a value or takes it
apart.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn
from jax.extend.core import primitives as p

from xlaops._jaxpr.primitives import CUMULATIVE, ELEMENTWISE, REDUCTIONS, SCATTERS, Family

Shape = Sequence[Any]
#: Maps a dimension of an operand to that of the result, where an index means the same in both.
#: A size of 1 may be stretched. An operand does not vary along a dimension that only others give.
Links = dict[int, int]
#: For each operand, pairs of dimensions that count from the start.
_Pairs = Sequence[Iterable[tuple[int, int]]]


def shape_of(atom: Any) -> Shape:
    return getattr(atom.aval, "shape", ())


def is_static(*shapes: Shape) -> bool:
    return all(isinstance(size, int) for shape in shapes for size in shape)


def links(equation: JaxprEqn) -> list[Links] | None:
    """Returns the links of each operand, or None for a primitive that is not listed here."""
    shapes, result = list(map(shape_of, equation.invars)), shape_of(equation.outvars[0])
    if equation.primitive in ELEMENTWISE:
        return [{d: d for d in range(-len(shape), 0)} for shape in shapes]
    rule = _RULES.get(equation.primitive) or _RULES.get(equation.primitive.name)
    if rule is None or not is_static(result, *shapes):
        return None
    given = itertools.chain(rule(equation.params, shapes, result), itertools.repeat(()))
    return [
        {old - len(shape): new - len(result) for old, new in pairs}
        for shape, pairs in zip(shapes, given, strict=False)
    ]


def reshaped(old: Shape, new: Shape, dimension: int) -> list[int]:
    """Returns the dimensions over which a reshape spreads this one, the major one first."""
    start, end = _products(old)[dimension - 1 :][:2]
    spans = list(enumerate(itertools.pairwise(_products(new)), -len(new)))
    if start == end:
        return [d for d, (low, high) in spans if low == start or low < start < high][:1]
    return [d for d, (low, high) in spans if low < high and low < end and start < high]


def _products(shape: Shape) -> list[int]:
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _without(shape: Shape, gone: Iterable[int], start: int = 0) -> list[tuple[int, int]]:
    kept = sorted(set(range(len(shape))) - set(gone))
    return [(old, new) for new, old in enumerate(kept, start)]


def _same_size(shape: Shape, result: Shape) -> list[tuple[int, int]]:
    return [(d, d) for d, size in enumerate(shape) if size == result[d]]


def _along_others(shapes: Sequence[Shape], axis: int) -> _Pairs:
    return [[(d, d) for d in range(len(shape)) if d != axis] for shape in shapes]


def _reshape(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    if parameters["dimensions"] is not None:
        return []
    places = {span: d for d, span in enumerate(itertools.pairwise(_products(result)))}
    spans = enumerate(itertools.pairwise(_products(shapes[0])))
    return [[(d, places[span]) for d, span in spans if span in places]]


def _dot(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    sides, start = [], len(parameters["dimension_numbers"][1][0])
    for shape, summed, batch in zip(shapes, *parameters["dimension_numbers"], strict=False):
        free = _without(shape, (*summed, *batch), start)
        sides.append([*((old, new) for new, old in enumerate(batch)), *free])
        start += len(free)
    return sides


def _gather(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    numbers, (operand, _) = parameters["dimension_numbers"], shapes
    batch = [d for d in range(len(result)) if d not in numbers.offset_dims]
    sliced = _without(operand, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims))
    whole = [
        (old, numbers.offset_dims[k])
        for old, k in sliced
        if parameters["slice_sizes"][old] == operand[old]
    ]
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    return [[*whole, *((old, batch[k]) for old, k in paired)], enumerate(batch)]


def _scatter(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    numbers = parameters["dimension_numbers"]
    windows = _without(result, (*numbers.inserted_window_dims, *numbers.operand_batching_dims))
    whole = [
        (numbers.update_window_dims[k], new)
        for new, k in windows
        if shapes[2][numbers.update_window_dims[k]] == result[new]
    ]
    return [[(new, new) for _, new in whole], [], whole]


def _pad(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    return [[(d, d) for d, padding in enumerate(parameters["padding_config"]) if not any(padding)]]


def _stack(parameters: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    return [[(old, new) for new, old in _without(result, [parameters["axis"]])]] * len(shapes)


def _bitcast(_: Any, shapes: Sequence[Shape], result: Shape) -> _Pairs:
    return [[(d, d) for d in range(min(len(shapes[0]), len(result)))]]


_Rule = Callable[[Any, Sequence[Shape], Shape], _Pairs]
_FAMILIES: list[tuple[Family, _Rule]] = [
    (Family(p.bitcast_convert_type_p), _bitcast),
    (Family(p.broadcast_in_dim_p), lambda a, _, __: [enumerate(a["broadcast_dimensions"])]),
    (Family(p.concatenate_p), lambda a, shapes, _: _along_others(shapes, a["dimension"])),
    (Family(p.dot_general_p), _dot),
    (Family(p.dynamic_update_slice_p), lambda _, shapes, out: [_same_size(shapes[1], out)] * 2),
    (Family(p.gather_p), _gather),
    (Family(p.pad_p), _pad),
    (Family(p.reshape_p), _reshape),
    (
        Family(p.rev_p),
        lambda a, shapes, _: [[(d, d) for d, _ in _without(shapes[0], a["dimensions"])]],
    ),
    (Family(p.slice_p, p.dynamic_slice_p, "tile"), lambda _, s, out: [_same_size(s[0], out)]),
    (Family(p.squeeze_p), lambda a, shapes, _: [_without(shapes[0], a["dimensions"])]),
    (Family(p.transpose_p), lambda a, _, __: [[(d, k) for k, d in enumerate(a["permutation"])]]),
    (Family("stack"), _stack),
    (Family("unstack"), lambda a, shapes, _: [_without(shapes[0], [a["axis"]])]),
    (REDUCTIONS, lambda a, shapes, _: [_without(shapes[0], a["axes"])]),
    (CUMULATIVE | Family("split"), lambda a, shapes, _: _along_others(shapes, a["axis"])),
    (SCATTERS, _scatter),
]
_RULES = {member: rule for family, rule in _FAMILIES for member in family.members}
