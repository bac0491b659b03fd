"""Restates what a module says about a TPU, in forms that the CPU's partitioner keeps.

The CPU's pipeline strips or refuses a placement in the host's memory, and the partitioner drops the
mark of an op that runs on the host. Both become the calls `MoveToHost` and `MoveToDevice`. A layout
that the program fixes gets a tiling, by which the reader tells it from the CPU's default. The
partitioner also drops a dot's algorithm, which becomes the precision that takes as many passes.
"""

import re
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from xlaops._inspect.partitioner import custom_rules, unused_state

_PLACEMENT, _COMPUTE_TYPE = "annotate_device_placement", "_xla_compute_type"
_LAYOUT, _ATTRIBUTES = "mhlo.layout_mode", "mhlo.frontend_attributes"


def for_cpu(bytecode: bytes, needs_walk: bool) -> bytes:
    """Most modules need no change, and are not even parsed."""
    words = _PLACEMENT, _COMPUTE_TYPE, _LAYOUT, custom_rules.JAX_TARGET
    if not needs_walk and not any(word.encode() in bytecode for word in words):
        return bytecode
    with mlir.make_ir_context():
        module = ir.Module.parse(bytecode)
        loops = [op for op in _ops(module) if op.name == "stablehlo.while"] if needs_walk else []
        for loop in loops:
            unused_state.drop(loop)
        ops = _ops(module)
        for op in ops:
            if op.name == "stablehlo.custom_call":
                _rename_call(op)
            elif op.name == "func.func":
                _mark_layouts(op)
            elif op.name == "stablehlo.dot_general" and "algorithm" in op.attributes:
                _restate_algorithm(op)
        for op in _outermost_on_host(ops):
            _move_around(op)
        return mlir.module_to_bytecode(module)


def _ops(module: Any) -> list[Any]:
    """Lists each op after those within it."""
    found = []

    def note(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def _rename_call(op: Any) -> None:
    attributes = op.attributes
    target = attributes["call_target_name"].value
    if target == custom_rules.JAX_TARGET:
        attributes["call_target_name"] = ir.StringAttr.get(custom_rules.TARGET)
    elif target == _PLACEMENT:
        name = "MoveToHost" if "_host" in str(attributes[_ATTRIBUTES]) else "MoveToDevice"
        attributes["call_target_name"] = ir.StringAttr.get(name)
        attributes["has_side_effect"] = ir.BoolAttr.get(False)


def _mark_layouts(function: Any) -> None:
    def marked(attributes: Any) -> Any:
        named = {entry.name: entry.attr for entry in attributes}
        layout = named.pop(_LAYOUT, None)
        # The other values are "default" and "auto", which leave the choice to the compiler.
        if order := layout and re.match(r"\{(\d[\d,]*)", layout.value):
            named[_LAYOUT] = ir.StringAttr.get(f"{{{order[1]}:T(128)}}")
        return ir.DictAttr.get(named)

    for name in "arg_attrs", "res_attrs":
        if name in function.attributes:
            function.attributes[name] = ir.ArrayAttr.get([*map(marked, function.attributes[name])])


def _restate_algorithm(dot: Any) -> None:
    algorithm = stablehlo.DotAlgorithm(dot.attributes["algorithm"])
    # A TPU multiplies in bfloat16, so a wider type takes several passes.
    passes = {"f32": 6, "tf32": 3}.get(str(algorithm.lhs_precision_type), 1)
    passes *= algorithm.num_primitive_operations
    # No precision takes nine passes, so the reader takes this unusual pair for them.
    pair = ["HIGH", "HIGHEST"]
    if passes < 9:
        pair = ["HIGHEST" if passes > 3 else "HIGH" if passes > 1 else "DEFAULT"] * 2
    del dot.attributes["algorithm"]
    dot.attributes["precision_config"] = ir.ArrayAttr.get([*map(stablehlo.PrecisionAttr.get, pair)])


def _runs_on_host(op: Any) -> bool:
    attributes: Any = getattr(op, "attributes", ())
    if _ATTRIBUTES not in attributes or _COMPUTE_TYPE not in attributes[_ATTRIBUTES]:
        return False
    return bool(attributes[_ATTRIBUTES][_COMPUTE_TYPE].value == "host")


def _outermost_on_host(ops: list[Any]) -> list[Any]:
    """Leaves out the ops within a function that the host runs: its arguments are there already."""
    called = set[str]()

    def is_within_host(op: Any) -> bool:
        parent = op.parent
        if parent.name == "func.func":
            return parent.attributes["sym_name"].value in called
        return _runs_on_host(parent) or is_within_host(parent)

    calls = [op for op in ops if op.name == "func.call"]
    while more := {
        op.attributes["callee"].value for op in calls if _runs_on_host(op) or is_within_host(op)
    }.difference(called):
        called |= more
    return [op for op in ops if _runs_on_host(op) and not is_within_host(op)]


def _move_around(op: Any) -> None:
    """Moves the arrays that an op on the host takes from other ops, or gives to them."""
    for position, operand in enumerate(op.operands):
        if _is_array(operand) and not _runs_on_host(operand.owner):
            with ir.InsertionPoint(op), op.location:
                op.operands[position] = _moved(operand, "MoveToHost")
    for result in filter(_is_array, op.results):
        uses = [(use.owner, use.operand_number) for use in result.uses]
        if uses := [(user, position) for user, position in uses if not _runs_on_host(user)]:
            with ir.InsertionPoint.after(op), op.location:
                moved = _moved(result, "MoveToDevice")
            for user, position in uses:
                user.operands[position] = moved


def _is_array(value: Any) -> bool:
    """Scalars are left alone, so that XLA can still count a loop's steps."""
    return isinstance(value.type, ir.RankedTensorType) and value.type.rank > 0


def _moved(value: Any, target: str) -> Any:
    return stablehlo.CustomCallOp([value.type], [value], ir.StringAttr.get(target)).result
