"""What an equation that talks to no other device makes of its operands."""

from collections.abc import Sequence
from typing import Any

from xlaops._analysis import tables
from xlaops._analysis.causes import NONE, Extent, with_extent
from xlaops._analysis.values import AGREED, Gradient, Value, is_uniform, known, mixed, shape_of

#: Each result is the operand at its position.
IDENTITIES = {
    *("copy", "device_put", "name", "optimization_barrier", "stop_gradient", "stage"),
    *("layout_constraint", "mesh_cast", "reshard", "sharding_constraint"),
    *("preduced", "pvary", "reduced_vary_cast", "vary_unreduced_cast"),
    *("reduced_vary_cast_p", "vary_unreduced_cast_p"),
}
#: These read mutable state, or run code that may talk to other devices on its own.
OPAQUE = {
    *("new_ref", "get", "swap", "freeze"),
    *("ffi_call", "io_callback", "pure_callback", "buffer_callback", "call_exported"),
    *("pallas_call", "core_map", "mpmd_map", "xlaops_call_host"),
}
ONLY_NAME_AN_AXIS = {"xlaops_arrivals"}
#: Primitives that start like this give different results for different operands.
KEEP_APART = ("broadcast_in_dim", "random_", "threefry")
JOINS = {"concatenate", "stack", "pad", "dynamic_update_slice", "scatter", "scatter-add"}
SLICES = {"slice", "dynamic_slice", "gather", "split", "unstack"}
#: After these a gradient is still a gradient: it has been moved, scaled or clipped.
KEEP_GRADIENTS = {
    *("broadcast_in_dim", "concatenate", "pad", "reshape", "squeeze", "stack", "transpose"),
    *("convert_element_type", "reduce_precision", "reduce_sum", "add_any", "neg"),
    *("clamp", "max", "min", "select_n", *SLICES),
}
ELEMENTWISE = {*tables.ELEMENTWISE, "add_any", "integer_pow", "is_finite", "reduce_precision"}


def results(equation: Any, operands: Sequence[Value], is_backward: bool) -> Sequence[Value]:
    # One of ours may stand in for one of JAX's.
    name, count = equation.params.get("original", equation.primitive).name, len(equation.outvars)
    if name in IDENTITIES and count == len(operands):
        return operands
    if name in OPAQUE or not count:
        return [AGREED] * count
    if name == "sort":
        order = NONE.union(*(key.causes for key in operands[: equation.params["num_keys"]]))
        return [Value(order | operand.causes) for operand in operands]
    result = _result(name, equation, operands)
    if name == "broadcast_in_dim":
        result = result._replace(repeats=_repeats(equation, operands[0]))
    if any(operand.gradients for operand in operands):
        result = result._replace(gradients=_gradients(name, equation, operands, is_backward))
    return [result] * count


def _result(name: str, equation: Any, operands: Sequence[Value]) -> Value:
    given = [operand.table for operand in operands if operand.table]
    if len(given) == len(operands) and (table := tables.evaluate(equation, given)):
        repeats = _elementwise(equation, operands).repeats if name in ELEMENTWISE else frozenset()
        return known(table)._replace(repeats=repeats)
    if given and (decided := _decided_by_constant(name, operands)):
        return decided
    result = (
        _elementwise(equation, operands)
        if name in ELEMENTWISE
        else Value(NONE.union(*(operand.causes for operand in operands)))
    )
    causes = result.causes
    if not causes:
        return result
    if len(given) == len(operands) and not name.startswith(KEEP_APART):
        causes = with_extent(causes, Extent.DOUBTFUL)
    elif name in JOINS:
        everywhere = causes.intersection(*(operand.causes for operand in operands[:2]))
        if name in ("concatenate", "stack"):
            everywhere = everywhere.intersection(*(operand.causes for operand in operands))
        causes = everywhere | with_extent(causes - everywhere, Extent.PART)
    elif name in SLICES:
        taken = frozenset(each for each in operands[0].causes if each.extent is not Extent.PART)
        causes = taken.union(*(index.causes for index in operands[1:]))
    elif name.startswith("reduce_") and not shape_of(equation.outvars[0].aval):
        causes = with_extent(causes, Extent.WHOLE)
    return result._replace(causes=causes)


def _elementwise(equation: Any, operands: Sequence[Value]) -> Value:
    return mixed(operands, [atom.aval.shape for atom in equation.invars])


def _decided_by_constant(name: str, operands: Sequence[Value]) -> Value | None:
    """`0 * x` is a common way to give zeros the type of `x`."""
    for position, operand in enumerate(operands):
        if operand.table is None:
            continue
        rows = operand.table.rows
        if name in ("mul", "and") and not rows.any():
            return AGREED
        if name == "or" and rows.dtype == bool and rows.all():
            return AGREED
        if name == "select_n" and position == 0 and (rows == rows.flat[0]).all():
            return operands[1 + min(max(int(rows.flat[0]), 0), len(operands) - 2)]
    return None


def _repeats(equation: Any, operand: Value) -> frozenset[int]:
    shape, rank = equation.invars[0].aval.shape, len(equation.outvars[0].aval.shape)
    kept = enumerate(equation.params["broadcast_dimensions"], -len(shape))
    changing = {new for old, new in kept if not is_uniform(operand, shape, old)}
    return frozenset(d - rank for d in range(rank) if d not in changing)


def _gradients(
    name: str, equation: Any, operands: Sequence[Value], is_backward: bool
) -> frozenset[Gradient]:
    marks = frozenset[Gradient]().union(*(operand.gradients for operand in operands))
    others = [
        (operand, shape_of(atom.aval))
        for operand, atom in zip(operands, equation.invars, strict=True)
        if not operand.gradients
    ]
    if name in ("add", "sub"):
        # Gradients may pile up on zeros. Added to weights, they make weights.
        stays = all(
            value.table or (shape and all(is_uniform(value, shape, ~d) for d in range(len(shape))))
            for value, shape in others
        )
    else:
        stays = name in KEEP_GRADIENTS or (name in ("mul", "div") and len(others) == 1)
    return marks if stays or is_backward else frozenset()
