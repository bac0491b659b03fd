"""The child process that runs XLA's partitioner, for any number of devices, on one CPU device.

It is run as a file, and imports nothing of xlaops. It reads pickled requests from stdin, and
answers each on stdout with a module and then its text, or with XLA's refusal. The names of XLA's
passes have no contract, and an unknown one is ignored, so the first request has a known answer.
"""

import os
import pickle
import resource
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import backend, xla
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jaxlib import xla_client

#: Named singly, since the whole pipeline `spmd-partitioner` also strips host offloading. The passes
#: that are left out are the CPU's own, which widen bfloat16 and merge or hoist collectives.
PASSES = (
    *("flatten-call-graph", "call-inliner", "zero_sized_hlo_elimination"),
    *("conditional-canonicalizer", "shardy-xla", "sharding-propagation", "spmd-partitioning"),
    *("sharding-removal", "dce", "cse", "while-loop-trip-count-annotator"),
    "HLO passes after scheduling",  # Our hook is in this pipeline.
)


class Partitioner:
    """`take` gets the `HloModuleProto` that each device runs, before XLA has cleaned up."""

    def __init__(self, take: Callable[[bytes], object]) -> None:
        self._client = backend.get_backend("cpu")
        self._take, self._is_taken = take, False
        stage = xla.PipelineStage.POST_SCHEDULER
        xla.register_hlo_module_transformation(self._hook, name="take", stage=stage)

    def _hook(self, module: bytes) -> None:
        self._take(module)
        self._is_taken = True
        raise RuntimeError("no code is wanted")

    def partition(
        self,
        bytecode: bytes,
        devices: int,
        uses_shardy: bool,
        open_arguments: list[bool],
        open_results: list[bool],
    ) -> None:
        """The parameters are a `lowered.Request`."""
        self._is_taken = False
        options = backend.get_compile_options(1, devices, np.zeros((1, devices), np.int32))
        build = options.executable_build_options
        build.use_shardy_partitioner = uses_shardy
        build.allow_spmd_sharding_propagation_to_output = open_results
        build.allow_spmd_sharding_propagation_to_parameters = open_arguments
        build.debug_options.xla_enable_hlo_passes_only = ",".join(PASSES)
        if b"annotate_device_placement" in bytecode:
            bytecode = _with_moves_named(bytecode)
        try:
            self._client.compile_and_load(bytecode, self._client.devices(), options)
        except jax.errors.JaxRuntimeError:
            if not self._is_taken:
                raise
        if not self._is_taken:
            raise RuntimeError("XLA compiled the program without calling the hook that takes it")


def _with_moves_named(bytecode: bytes) -> bytes:
    """The CPU's pipeline strips or refuses a placement, but partitions these names for it."""

    def rename(op: Any) -> Any:
        attributes = op.attributes
        is_call = op.name == "stablehlo.custom_call"
        if is_call and attributes["call_target_name"].value == "annotate_device_placement":
            to_host = "_host" in str(attributes["mhlo.frontend_attributes"])
            name = "MoveToHost" if to_host else "MoveToDevice"
            attributes["call_target_name"] = ir.StringAttr.get(name)
            attributes["has_side_effect"] = ir.BoolAttr.get(False)
        return ir.WalkResult.ADVANCE

    with mlir.make_ir_context():
        module = ir.Module.parse(bytecode)
        module.operation.walk(rename)
        return mlir.module_to_bytecode(module)


def _end_with(parent: int) -> None:
    """A parent that was killed cannot stop us, and a partition may take minutes."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever else is printed goes to the log.
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()

    def send(answer: bytes | str) -> None:
        pickle.dump(answer, answers)
        answers.flush()

    def send_with_text(module: bytes) -> None:
        # The parent reads the module while we print it.
        send(module)
        send(xla_client.XlaComputation(module).as_hlo_text())

    partitioner = Partitioner(send_with_text)
    while requests.peek(1):
        try:
            partitioner.partition(*pickle.load(requests))
        except jax.errors.JaxRuntimeError as error:
            send(str(error))


if __name__ == "__main__":
    main()
