"""What a `Lowered` knows of its program beside the text. JAX has no public way to most of it."""

from typing import Any, NamedTuple

import jax
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from xlaops._fake_devices.unallocated import Unallocated

_config: Any = jax.config


class Request(NamedTuple):
    """All that the partitioner needs."""

    bytecode: bytes
    devices: int
    uses_shardy: bool
    #: For each, whether the compiler chooses its sharding.
    open_arguments: list[bool]
    open_results: list[bool]


def for_tpu(traced: Any) -> jax.stages.Lowered:
    """An unallocated array that the program closes over is a first argument, with its sharding."""
    for k, constant in enumerate(traced._consts):
        if isinstance(constant, Unallocated) and constant.placement:
            types = traced._meta_tys_flat
            types[k] = types[k].replace(sharding=constant.placement)
    program: jax.stages.Lowered = traced.lower(lowering_platforms=("tpu",))
    return program


def _known(lowered: Any) -> dict[str, Any]:
    known: dict[str, Any] = lowered._lowering.compile_args
    return known


def request(lowered: Any) -> Request:
    known = _known(lowered)
    tokens = [False] * len(known["ordered_effects"])
    return Request(
        mlir.module_to_bytecode(lowered.compiler_ir()),
        known["num_devices"],
        _config.jax_use_shardy_partitioner,
        tokens + list(map(_is_open, known["in_shardings"])),
        tokens + list(map(_is_open, known["out_shardings"])),
    )


def _is_open(sharding: Any) -> bool:
    if isinstance(sharding, NamedSharding):
        return any(entry is PartitionSpec.UNCONSTRAINED for entry in sharding.spec)
    return not isinstance(sharding, Sharding)


def argument_names(lowered: jax.stages.Lowered, inputs: list[str]) -> list[str]:
    """Names the module's parameters after the step's inputs. A token or a constant gets ''."""
    known, own = _known(lowered), jax.tree.leaves(lowered.args_info)
    every = [""] * (len(known["all_args_info"].in_avals) - len(own)) + inputs
    return [""] * len(known["ordered_effects"]) + [every[k] for k in sorted(known["kept_var_idx"])]


def partitions_in_python(lowered: jax.stages.Lowered) -> bool:
    """Whether XLA would call back into this process, to ask how to partition an op."""
    return any(hasattr(each, "partition") for each in _known(lowered)["keepalive"])


def mesh(lowered: jax.stages.Lowered) -> Mesh | None:
    """A mesh whose devices, in order, are the program's."""
    known = _known(lowered)
    shardings = *known["in_shardings"], *known["out_shardings"], *known["intermediate_shardings"]
    meshes = [*(getattr(each, "mesh", None) for each in shardings), known["context_mesh"]]
    return next((each for each in meshes if isinstance(each, Mesh) and not each.empty), None)
