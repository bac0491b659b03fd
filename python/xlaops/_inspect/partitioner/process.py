"""What the child process does: run XLA's partitioner, for any number of devices, on one CPU device.

The names of XLA's passes have no contract, and an unknown one is ignored. So each child first
partitions `known_module`, whose answer is known.
"""

import functools

import jax
import numpy as np
from jax.extend import backend, xla
from jaxlib import xla_client

from xlaops._inspect.partitioner import custom_rules, preparing

#: Named singly, since the whole pipeline `spmd-partitioner` also strips host offloading. The passes
#: that are left out are the CPU's own, which widen bfloat16 and merge or hoist collectives.
PASSES = (
    *("flatten-call-graph", "call-inliner", "zero_sized_hlo_elimination"),
    *("conditional-canonicalizer", "shardy-xla", "sharding-propagation", "spmd-partitioning"),
    *("sharding-removal", "dce", "cse", "while-loop-trip-count-annotator"),
    "HLO passes after scheduling",  # `_keep` is called from this pipeline.
)

#: The last module that was partitioned, or nothing if XLA refused it.
_kept: list[bytes] = []


def partition(
    bytecode: bytes,
    devices: int,
    uses_shardy: bool,
    open_arguments: list[bool],
    open_results: list[bool],
    needs_walk: bool,
) -> bytes | str:
    """Returns the `HloModuleProto` that each device runs, or as a string XLA's refusal.

    The parameters are the fields of a `lowered.Request`.
    """
    _register_callbacks()
    _kept.clear()
    options = backend.get_compile_options(1, devices, np.zeros((1, devices), np.int32))
    build = options.executable_build_options
    build.use_shardy_partitioner = uses_shardy
    build.allow_spmd_sharding_propagation_to_output = open_results
    build.allow_spmd_sharding_propagation_to_parameters = open_arguments
    build.debug_options.xla_enable_hlo_passes_only = ",".join(PASSES)
    client = backend.get_backend("cpu")
    bytecode = preparing.for_cpu(bytecode, needs_walk)
    try:
        client.compile_and_load(bytecode, client.devices(), options)
    except jax.errors.JaxRuntimeError as error:
        return _kept[0] if _kept else str(error)
    raise RuntimeError("XLA compiled the program without calling the hook that takes it")


def last_text() -> str:
    """Prints the module that `partition` returned last."""
    return str(xla_client.XlaComputation(_kept[0]).as_hlo_text())


@functools.cache
def _register_callbacks() -> None:
    backend.get_backend("cpu")
    stage = xla.PipelineStage.POST_SCHEDULER
    xla.register_hlo_module_transformation(_keep, name="keep", stage=stage)
    custom_rules.register()


def _keep(module: bytes) -> None:
    """Takes the module, and stops XLA before it generates code."""
    _kept.append(module)
    raise RuntimeError("no code is wanted")
