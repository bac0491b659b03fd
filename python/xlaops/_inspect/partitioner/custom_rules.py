"""Lets the partitioner's process call the Python rules of `custom_partitioning`.

The rules are closures of the process that lowered the program. So the child asks its parent, which
answers with the function that JAX itself gives XLA. That function has no contract, and a test fails
if it changes.
"""

import sys
from typing import Any

from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.mlir import ir, passmanager
from jax.interpreters import mlir
from jaxlib import xla_client

from xlaops._program.processes import ask_parent

JAX_TARGET = "CustomSPMDPartitioning"
#: JAX has registered its own target in the child too, so the calls get this name.
TARGET = "PartitionedByParent"
#: JAX's callbacks, in the order in which XLA takes them. Only GSPMD calls the first and the last.
_CALLBACKS = "propagate_user_sharding", "partition", "infer_sharding_from_operands"


def register() -> None:
    """Has XLA, in the child, send each of its questions to the parent."""

    def forwarded(name: str) -> Any:
        return lambda *args: _unpacked(ask_parent((name, _packed(args))))

    xla_client.register_custom_call_partitioner(
        TARGET, *map(forwarded, _CALLBACKS), can_side_effecting_have_replicated_sharding=True
    )


def answer(question: tuple[str, Any]) -> Any:
    """Calls a rule in the parent, where the `Lowered` keeps it alive."""
    name, args = question
    callback = getattr(sys.modules[custom_partitioning.__module__], f"_custom_partitioning_{name}")
    result = callback(*_unpacked(args))
    if name == "partition":
        result = _without_locations(result[0]), *result[1:]
    return _packed(result)


def _without_locations(bytecode: bytes) -> bytes:
    """XLA would number the rule's stack frames anew, and they would pass for the program's."""
    with mlir.make_ir_context():
        module = ir.Module.parse(bytecode)
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        return mlir.module_to_bytecode(module)


def _packed(value: Any) -> tuple[str, Any]:
    """XLA's shapes and shardings cannot be pickled, but their text and their protos can."""
    if isinstance(value, xla_client.Shape):
        return "shape", str(value)
    if isinstance(value, xla_client.HloSharding):
        return "sharding", value.to_proto()
    if isinstance(value, list | tuple):
        return "sequence", type(value)(map(_packed, value))
    return "plain", value


def _unpacked(packed: tuple[str, Any]) -> Any:
    kind, value = packed
    if kind == "shape":
        return xla_client.Shape(value)
    if kind == "sharding":
        return xla_client.HloSharding.from_proto(value)
    return type(value)(map(_unpacked, value)) if kind == "sequence" else value
