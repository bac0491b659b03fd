"""What a program does with each argument, which says what values would be sane for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import Literal

from xlaops._jaxpr import jaxprs, views

#: The result holds the elements of the operands.
_MOVES = frozenset(
    (
        *("convert_element_type", "reshape", "transpose", "broadcast_in_dim", "squeeze", "rev"),
        *("slice", "split", "unstack", "stack", "concatenate", "pad", "tile", "select_n", "copy"),
        *("sharding_constraint", "reshard", "device_put", "name", "stop_gradient", "pvary"),
        *("all_gather", "all_gather_invariant", "all_to_all", "ppermute", "reduce_precision"),
    )
)
#: The result is not negative if no operand is.
_KEEPS_SIGN = frozenset(
    ("add", "add_any", "max", "min", "reduce_sum", "reduce_max", "psum", "psum_invariant")
)
_PRODUCTS = frozenset(("dot_general", "ragged_dot_general", "xlaops_ragged_dot"))
_COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge"))


@dataclass
class Use:
    #: The length of the sums in the first product of which it is the weight.
    fan_in: int | None = None
    #: It reaches a root or a logarithm, or is divided by.
    is_positive: bool = False
    #: As an index, it must stay below this.
    limit: int | None = None
    #: It is the sizes of the groups of so many rows.
    rows: int | None = None
    is_scaled: bool = False
    is_used_unscaled: bool = False
    reaches_product: bool = False
    reaches_result: bool = False

    @property
    def is_running_average(self) -> bool:
        """As an optimizer's moment is: it decays, is added to, and is given back."""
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


def uses(closed: Any) -> list[Use]:
    reader = _Reader(len(closed.jaxpr.invars))
    own = [_Origins(one, one, one) for one in (frozenset([k]) for k in range(len(reader.uses)))]
    for result in reader.walk(closed, own):
        for use in reader.at(result.signed):
            use.reaches_result = True
    return reader.uses


def _joined(values: Sequence[_Origins]) -> _Origins:
    if len(values) == 1:
        return values[0]
    return _Origins(
        frozenset(k for each in values for k in each.moved),
        frozenset(k for each in values for k in each.scaled),
        frozenset(k for each in values for k in each.signed),
    )


class _Reader:
    def __init__(self, count: int) -> None:
        self.uses = [Use() for _ in range(count)]

    def at(self, positions: frozenset[int]) -> list[Use]:
        return [self.uses[k] for k in positions]

    def walk(self, body: Any, operands: Sequence[_Origins]) -> list[_Origins]:
        jaxpr = jaxprs.opened(body)[0]
        known = dict(zip(jaxpr.invars, operands, strict=True))

        def read(atom: Any) -> _Origins:
            return _Origins() if isinstance(atom, Literal) else known.get(atom, _Origins())

        for equation in jaxpr.eqns:
            results = self._results(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=False))
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: Any, operands: list[_Origins]) -> list[_Origins]:
        match views.view(equation):
            case views.Call(body, inputs):
                return self.walk(body, [operands[k] for k in inputs])
            case views.Scan(body=body) | views.ShardMap(body=body):
                return self.walk(body, operands)
            case views.While() as loop:
                return self.walk(loop.body, operands[loop.body_fixed] + operands[loop.carried])
            case views.Cond(branches):
                self._limit(operands[0], len(branches))
                each = (self.walk(branch, operands[1:]) for branch in branches)
                return list(map(_joined, zip(*each, strict=True)))
        if equation.primitive.name == "optimization_barrier":
            return operands
        if equation.primitive.name == "iota":
            return [_Origins(counts_to=equation.params["shape"][equation.params["dimension"]])]
        if any(each.signed for each in operands):
            self._note(equation, operands)
        elif not any(each.counts_to for each in operands):
            return []
        return [self._passed(equation, operands, each.aval) for each in equation.outvars]

    def _passed(self, equation: Any, operands: list[_Origins], result: Any) -> _Origins:
        name, dtype = equation.primitive.name, getattr(result, "dtype", bool)
        if name in ("gather", "dynamic_slice"):
            return operands[0]._replace(counts_to=None)
        if name in _MOVES:
            return _joined(operands[name == "select_n" :])
        joined = _joined(operands)
        if _is_scaling(equation):
            whole = _joined(
                [x for x, a in zip(operands, equation.invars, strict=True) if a.aval.ndim]
            )
            return _Origins(scaled=whole.scaled, signed=joined.signed)
        if name in _KEEPS_SIGN or jnp.issubdtype(dtype, jnp.integer):
            return _Origins(signed=joined.signed)
        return _Origins()

    def _note(self, equation: Any, operands: list[_Origins]) -> None:
        name = equation.primitive.name
        for use in self.at(_joined(operands).moved) if name not in _MOVES else ():
            use.is_scaled |= _is_scaling(equation)
            use.is_used_unscaled |= not _is_scaling(equation)
        if name in ("sqrt", "rsqrt", "log", "pow", "div"):
            for use in self.at(operands[name == "div"].signed):
                use.is_positive = True
        if name in _PRODUCTS or name in ("conv_general_dilated", "pallas_call"):
            self._note_product(equation, operands)
        if name in _COMPARISONS:
            for this, other in (operands, operands[::-1]):
                self._limit(this, other.counts_to)
        for origins, limit in zip(operands[1:], _index_limits(equation), strict=False):
            self._limit(origins, limit)

    def _limit(self, origins: _Origins, limit: int | None) -> None:
        for use in self.at(origins.signed) if limit else ():
            use.limit = min(filter(None, (use.limit, limit)))

    def _note_product(self, equation: Any, operands: list[_Origins]) -> None:
        name, shapes = equation.primitive.name, [atom.aval.shape for atom in equation.invars]
        for use in self.at(_joined(operands).signed):
            use.reaches_product = True
        # Where both sides are arguments, the left is taken for the data.
        weights = operands[1].scaled or operands[0].scaled if len(operands) > 1 else frozenset()
        if name == "dot_general":
            fan_in = math.prod(shapes[0][d] for d in equation.params["dimension_numbers"][0][0])
        elif name == "conv_general_dilated":
            features = shapes[1][equation.params["dimension_numbers"].rhs_spec[0]]
            fan_in = math.prod(shapes[1]) // max(features, 1)
        elif name == "pallas_call":
            # A grouped product's weights are the only operand of rank 3, and come last.
            is_grouped = [len(shape) for shape in shapes[-2:]] == [2, 3]
            weights = operands[-1].scaled if is_grouped else frozenset()
            fan_in = shapes[-2][-1] if is_grouped else 1
        else:
            fan_in = shapes[0][-1]
            for use in self.at(operands[2].moved):
                use.rows = use.rows or shapes[0][0]
        for use in self.at(weights):
            use.fan_in = use.fan_in or fan_in
        for use in self.at(_joined(operands).scaled - weights):
            use.fan_in = use.fan_in or 1


def _is_scaling(equation: Any) -> bool:
    scalars = [not getattr(atom.aval, "ndim", 1) for atom in equation.invars]
    name = equation.primitive.name
    return (name == "mul" and any(scalars)) or (name == "div" and scalars[1])


def _index_limits(equation: Any) -> list[int | None]:
    """For each operand after the first, the count of its valid values if it is an index."""
    name, parameters = equation.primitive.name, equation.params
    shape = getattr(equation.invars[0].aval, "shape", ())
    if name == "dynamic_slice":
        return [n - size + 1 for n, size in zip(shape, parameters["slice_sizes"], strict=True)]
    if name == "dynamic_update_slice":
        sizes = equation.invars[1].aval.shape
        return [None, *(n - size + 1 for n, size in zip(shape, sizes, strict=True))]
    if name == "gather":
        indexed = parameters["dimension_numbers"].start_index_map
        return [min((shape[d] - parameters["slice_sizes"][d] + 1 for d in indexed), default=None)]
    if name.startswith("scatter"):
        indexed = parameters["dimension_numbers"].scatter_dims_to_operand_dims
        return [min((shape[d] for d in indexed), default=None)]
    return []
