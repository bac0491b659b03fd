"""Reads what a program does with each argument, which tells what values are sane for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.extend.core import primitives as p

from xlaops._jaxpr import jaxprs, views
from xlaops._jaxpr.primitives import COMPARISONS, IDENTITIES, MOVES, SCATTERS, SLICES, Family

_SELECTING = MOVES | Family(p.select_n_p)
#: The result is not negative if no operand is.
_KEEPS_SIGN = Family(
    *(p.add_p, p.add_jaxvals_p, p.max_p, p.min_p, p.reduce_sum_p, p.reduce_max_p),
    *(p.psum_p, "psum_invariant"),
)
_NEEDS_POSITIVE = Family(p.sqrt_p, p.rsqrt_p, p.log_p, p.pow_p, p.div_p)
_PRODUCTS = Family(
    *(p.dot_general_p, p.conv_general_dilated_p),
    *("ragged_dot_general", "xlaops_ragged_dot", "pallas_call"),
)


@dataclass
class Usage:
    #: The length of the sums in the first product of which it is the weight.
    fan_in: int | None = None
    #: It reaches a root or a logarithm, or is divided by.
    is_positive: bool = False
    #: As an index, it must stay below this.
    limit: int | None = None
    #: It holds the sizes of groups, which have this many rows in all.
    rows: int | None = None
    is_scaled: bool = False
    is_used_unscaled: bool = False
    reaches_product: bool = False
    reaches_result: bool = False

    @property
    def is_running_average(self) -> bool:
        """An optimizer's moment is one: it decays, is added to, and is returned."""
        is_activation = self.is_used_unscaled or self.reaches_product
        return self.is_scaled and self.reaches_result and not is_activation


class _Origins(NamedTuple):
    """The positions of the arguments that a value comes from."""

    #: By moving alone.
    moved: frozenset[int] = frozenset()
    #: By moving and scaling.
    scaled: frozenset[int] = frozenset()
    #: By anything that keeps a float's sign, or that leaves an integer an integer.
    signed: frozenset[int] = frozenset()
    #: If the value is 0, 1, 2, ..., how far it counts.
    counts_to: int | None = None


def usage_of(closed: ClosedJaxpr) -> list[Usage]:
    reader = _Reader(len(closed.jaxpr.invars))
    own = [_Origins(one, one, one) for one in (frozenset([k]) for k in range(len(reader.usage)))]
    for result in reader.walk(closed, own):
        for usage in reader.at(result.signed):
            usage.reaches_result = True
    return reader.usage


def _joined(values: Sequence[_Origins]) -> _Origins:
    if len(values) == 1:
        return values[0]
    return _Origins(
        frozenset(k for value in values for k in value.moved),
        frozenset(k for value in values for k in value.scaled),
        frozenset(k for value in values for k in value.signed),
    )


class _Reader:
    def __init__(self, count: int) -> None:
        self.usage = [Usage() for _ in range(count)]

    def at(self, positions: frozenset[int]) -> list[Usage]:
        return [self.usage[k] for k in positions]

    def walk(self, body: ClosedJaxpr | Jaxpr, operands: Sequence[_Origins]) -> list[_Origins]:
        jaxpr = jaxprs.opened(body)[0]
        known = dict(zip(jaxpr.invars, operands, strict=True))

        def read(atom: Any) -> _Origins:
            return _Origins() if isinstance(atom, Literal) else known.get(atom, _Origins())

        for equation in jaxpr.eqns:
            results = self._results(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=False))
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: JaxprEqn, operands: list[_Origins]) -> list[_Origins]:
        match views.view(equation):
            case views.Call(body, inputs):
                return self.walk(body, [operands[k] for k in inputs])
            case views.Scan(body=body) | views.ShardMap(body=body):
                return self.walk(body, operands)
            case views.While() as loop:
                return self.walk(loop.body, operands[loop.body_fixed] + operands[loop.carried])
            case views.Cond(branches):
                self._limit(operands[0], len(branches))
                results = (self.walk(branch, operands[1:]) for branch in branches)
                return list(map(_joined, zip(*results, strict=True)))
        if equation.primitive in IDENTITIES:
            return operands
        if equation.primitive is p.iota_p:
            return [_Origins(counts_to=equation.params["shape"][equation.params["dimension"]])]
        if any(operand.signed for operand in operands):
            self._note(equation, operands)
        elif not any(operand.counts_to for operand in operands):
            return []
        return [_passed_on(equation, operands, result.aval) for result in equation.outvars]

    def _note(self, equation: JaxprEqn, operands: list[_Origins]) -> None:
        primitive = equation.primitive
        for usage in self.at(_joined(operands).moved) if primitive not in _SELECTING else ():
            usage.is_scaled |= _is_scaling(equation)
            usage.is_used_unscaled |= not _is_scaling(equation)
        if primitive in _NEEDS_POSITIVE:
            for usage in self.at(operands[1 if primitive is p.div_p else 0].signed):
                usage.is_positive = True
        if primitive in _PRODUCTS:
            self._note_product(equation, operands)
        if primitive in COMPARISONS:
            # A one-hot compares an index with an iota, and a mask compares a length with one.
            for index, iota in operands, operands[::-1]:
                self._limit(index, iota.counts_to)
        for origins, limit in zip(operands[1:], _index_limits(equation), strict=False):
            self._limit(origins, limit)

    def _limit(self, origins: _Origins, limit: int | None) -> None:
        for usage in self.at(origins.signed) if limit else ():
            usage.limit = min(filter(None, (usage.limit, limit)))

    def _note_product(self, equation: JaxprEqn, operands: list[_Origins]) -> None:
        primitive, parameters = equation.primitive, equation.params
        shapes = [_shape(atom) for atom in equation.invars]
        for usage in self.at(_joined(operands).signed):
            usage.reaches_product = True
        # Where both sides are arguments, the left is taken for the data.
        weights = operands[1].scaled or operands[0].scaled if len(operands) > 1 else frozenset()
        if primitive is p.dot_general_p:
            fan_in = math.prod(shapes[0][d] for d in parameters["dimension_numbers"][0][0])
        elif primitive is p.conv_general_dilated_p:
            features = shapes[1][parameters["dimension_numbers"].rhs_spec[0]]
            fan_in = math.prod(shapes[1]) // max(features, 1)
        elif primitive.name == "pallas_call":
            # A grouped product's weights are the only operand of rank 3, and come last.
            is_grouped = [len(shape) for shape in shapes[-2:]] == [2, 3]
            weights = operands[-1].scaled if is_grouped else frozenset()
            fan_in = shapes[-2][-1] if is_grouped else 1
        else:
            fan_in = shapes[0][-1]
            for usage in self.at(operands[2].moved):
                usage.rows = usage.rows or shapes[0][0]
        for usage in self.at(weights):
            usage.fan_in = usage.fan_in or fan_in
        for usage in self.at(_joined(operands).scaled - weights):
            usage.fan_in = usage.fan_in or 1


def _passed_on(equation: JaxprEqn, operands: list[_Origins], result: Any) -> _Origins:
    primitive = equation.primitive
    if primitive in SLICES:
        return operands[0]._replace(counts_to=None) if len(operands) > 1 else operands[0]
    if primitive in _SELECTING:
        return _joined(operands[1:] if primitive is p.select_n_p else operands)
    joined = _joined(operands)
    if _is_scaling(equation):
        arrays = [x for x, atom in zip(operands, equation.invars, strict=True) if _shape(atom)]
        return _Origins(scaled=_joined(arrays).scaled, signed=joined.signed)
    if primitive in _KEEPS_SIGN or jnp.issubdtype(getattr(result, "dtype", bool), jnp.integer):
        return _Origins(signed=joined.signed)
    return _Origins()


def _shape(atom: Any) -> tuple[int, ...]:
    return tuple(getattr(atom.aval, "shape", ()))


def _is_scaling(equation: JaxprEqn) -> bool:
    if equation.primitive is p.mul_p:
        return not all(map(_shape, equation.invars))
    return equation.primitive is p.div_p and not _shape(equation.invars[1])


def _index_limits(equation: JaxprEqn) -> list[int | None]:
    """For each operand after the first, counts its valid values if it is an index."""
    primitive, parameters, shape = equation.primitive, equation.params, _shape(equation.invars[0])
    if primitive is p.dynamic_slice_p:
        return [n - size + 1 for n, size in zip(shape, parameters["slice_sizes"], strict=True)]
    if primitive is p.dynamic_update_slice_p:
        sizes = _shape(equation.invars[1])
        return [None, *(n - size + 1 for n, size in zip(shape, sizes, strict=True))]
    if primitive is p.gather_p:
        indexed = parameters["dimension_numbers"].start_index_map
        return [min((shape[d] - parameters["slice_sizes"][d] + 1 for d in indexed), default=None)]
    if primitive in SCATTERS:
        indexed = parameters["dimension_numbers"].scatter_dims_to_operand_dims
        return [min((shape[d] for d in indexed), default=None)]
    return []
