"""Drops the state of a `while_loop` that nothing reads.

XLA does this among its simplifications, which cannot be run one at a time. JAX does it itself for a
`scan`, and in later versions for a `while_loop` too.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo


def drop(loop: Any) -> None:
    """Replaces a `stablehlo.while` with one that carries only what is needed."""
    condition, body = (region.blocks[0] for region in loop.regions)
    *ops, end = (view.operation for view in body.operations)
    kept = {
        position
        for position, result in enumerate(loop.results)
        if any(result.uses) or any(condition.arguments[position].uses)
    }
    while True:
        needed = _needed(ops, {end.operands[position] for position in kept})
        if not (more := {k for k, value in enumerate(body.arguments) if value in needed} - kept):
            break
        kept |= more
    if len(kept) == len(loop.results):
        return
    positions = sorted(kept)
    with ir.InsertionPoint(end), end.location:
        stablehlo.ReturnOp([end.operands[k] for k in positions])
    for op in [end, *(op for op in reversed(ops) if not _is_needed(op, needed))]:
        op.erase()
    with ir.InsertionPoint(loop), loop.location:
        operands = [loop.operands[k] for k in positions]
        new = stablehlo.WhileOp([operand.type for operand in operands], operands)
    for block, region in zip((condition, body), new.regions, strict=True):
        for position in sorted(set(range(len(loop.results))) - kept, reverse=True):
            block.erase_argument(position)
        block.append_to(region)
    for position, result in zip(positions, new.results, strict=True):
        loop.results[position].replace_all_uses_with(result)
    loop.erase()


def _needed(ops: list[Any], wanted: set[Any]) -> set[Any]:
    """Adds to the wanted values all that they, or the ops with side effects, are computed from."""

    def note(op: Any) -> Any:
        wanted.update(op.operands)
        return ir.WalkResult.ADVANCE

    for op in reversed(ops):
        if _is_needed(op, wanted):
            op.walk(note)
    return wanted


def _is_needed(op: Any, needed: set[Any]) -> bool:
    has_effect = "has_side_effect" in op.attributes and op.attributes["has_side_effect"].value
    return not op.results or has_effect or not needed.isdisjoint(op.results)
