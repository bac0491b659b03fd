"""Reads what a `Lowered` knows beside its module. JAX has no public way to most of it."""

from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.extend.core.primitives import while_p
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jaxpr import walk

_config: Any = jax.config


class Request(NamedTuple):
    """A module, with all else that the partitioner needs to know of it."""

    bytecode: bytes
    devices: int
    uses_shardy: bool
    #: For each argument and each result, whether the compiler chooses its sharding.
    open_arguments: list[bool]
    open_results: list[bool]
    #: False if it is known to hold no `while_loop` and no dot with an algorithm, which its bytecode
    #: does not name.
    needs_walk: bool = True


class UnusedArgument(NamedTuple):
    """An argument that JAX has left out of the module, since nothing reads it."""

    name: str
    aval: Any
    #: None if it is not known to be on a device.
    sharding: NamedSharding | None


def for_tpu(traced: Any) -> jax.stages.Lowered:
    """Lowers for a TPU. A fake array that the step closes over becomes a sharded argument."""
    for k, constant in enumerate(traced._consts):
        if isinstance(constant, Unallocated) and constant.placement:
            types = traced._meta_tys_flat
            types[k] = types[k].replace(sharding=constant.placement)
    program: jax.stages.Lowered = traced.lower(lowering_platforms=("tpu",))
    return program


def _known(lowered: Any) -> dict[str, Any]:
    known: dict[str, Any] = lowered._lowering.compile_args
    return known


def request(lowered: Any, jaxpr: ClosedJaxpr | None = None) -> Request:
    known = _known(lowered)
    tokens = [False] * len(known["ordered_effects"])
    return Request(
        mlir.module_to_bytecode(lowered.compiler_ir()),
        known["num_devices"],
        _config.jax_use_shardy_partitioner,
        tokens + list(map(_is_open, known["in_shardings"])),
        tokens + list(map(_is_open, known["out_shardings"])),
        not jaxpr or any(map(_needs_walk, walk.equations(jaxpr))),
    )


def _needs_walk(equation: JaxprEqn) -> bool:
    precision = equation.params.get("precision")
    has_algorithm = isinstance(precision, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset)
    return equation.primitive is while_p or has_algorithm


def _is_open(sharding: Any) -> bool:
    if isinstance(sharding, NamedSharding):
        return any(entry is PartitionSpec.UNCONSTRAINED for entry in sharding.spec.partitions)
    return not isinstance(sharding, Sharding)


def argument_names(lowered: jax.stages.Lowered, inputs: list[str]) -> list[str]:
    """Names the module's parameters after the step's inputs. A token or a constant gets ''."""
    known, own = _known(lowered), jax.tree.leaves(lowered.args_info)
    every = [""] * (len(known["all_args_info"].in_avals) - len(own)) + inputs
    return [""] * len(known["ordered_effects"]) + [every[k] for k in sorted(known["kept_var_idx"])]


def unused_arguments(
    lowered: jax.stages.Lowered, traced: Any = None, inputs: list[str] | None = None
) -> list[UnusedArgument]:
    """Only the `Traced` that it was lowered from knows their shardings."""
    known, own = _known(lowered), jax.tree.leaves(lowered.args_info)
    every = known["all_args_info"]
    names = inputs or list(every.debug_info.safe_arg_names(len(every.in_avals)))
    unused = []
    # Counted from the end, since the arrays that the step closes over come first.
    for k in range(-len(own), 0):
        if len(every.in_avals) + k not in known["kept_var_idx"]:
            given = (
                [traced._params["in_shardings"][k], traced._meta_tys_flat[k].sharding]
                if traced
                else []
            )
            sharding = next(
                (s for s in given if isinstance(s, NamedSharding) and not s.mesh.empty), None
            )
            unused.append(UnusedArgument(names[k] or "an argument", every.in_avals[k], sharding))
    return unused


def mesh(lowered: jax.stages.Lowered) -> Mesh | None:
    """Returns a mesh whose devices, in order, are the program's."""
    known = _known(lowered)
    shardings = *known["in_shardings"], *known["out_shardings"], *known["intermediate_shardings"]
    meshes = [*(getattr(sharding, "mesh", None) for sharding in shardings), known["context_mesh"]]
    return next((found for found in meshes if isinstance(found, Mesh) and not found.empty), None)
