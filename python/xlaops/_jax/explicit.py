"""Helpers for explicit mesh axes, on which an array's sharding is part of its type."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from xlaops._native import InvalidArgumentError, TensorSpec


def is_sharded_by_type(array: Any) -> bool:
    return any(jax.typeof(array).sharding.spec)


def by_rule_or_by_compiler(
    function: Callable[..., Any], arguments: Sequence[Any], result_specs: Callable[[], Any]
) -> Any:
    """Runs `function`, even where JAX has no rule for how its results are sharded.

    There it runs under `auto_axes`, and `result_specs()` gives each result's `PartitionSpec`.
    """
    try:
        return function(*arguments)
    except Exception as error:
        # JAX's sharding rules raise several types of error. An unrelated one is raised again below.
        meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arguments))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None or isinstance(error, InvalidArgumentError):
            raise
    with jax.sharding.use_abstract_mesh(mesh):
        shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), result_specs())
        return jax.jit(jax.sharding.auto_axes(function, out_sharding=shardings))(*arguments)


def like_the_first(tensors: Sequence[Any], results: Sequence[TensorSpec]) -> Any:
    """Shards each result of the first tensor's shape like that tensor, and replicates the rest."""
    first = jax.typeof(tensors[0])
    return tuple(
        first.sharding.spec if result.shape == first.shape else PartitionSpec()
        for result in results
    )


def like_those_of(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Returns the `PartitionSpec` that JAX's rules give each result of `function`."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    avals: Any = jaxpr.out_avals
    return jax.tree.unflatten(jax.tree.structure(shapes), [aval.sharding.spec for aval in avals])


def by_compiler(function: Callable[..., Any], axis_data: Any, *stacked: Any) -> Any:
    """Runs `function` for a batching rule under `auto_axes`. Only the batch ends up sharded."""
    if not (sharded := list(filter(is_sharded_by_type, stacked))):
        return function(*stacked)
    mesh = jax.typeof(sharded[0]).sharding.mesh
    sharding = NamedSharding(mesh, PartitionSpec(axis_data.explicit_mesh_axis))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.jit(jax.sharding.auto_axes(function, out_sharding=sharding))(*stacked)


def without_axes(x: Any, dimensions: Collection[int]) -> Any:
    """Reshards `x` so that none of these dimensions is sharded along an explicit axis."""
    spec = jax.typeof(x).sharding.spec
    kept = [None if d in dimensions else axes for d, axes in enumerate(spec)]
    return x if kept == list(spec) else resharded(x, PartitionSpec(*kept))


def resharded(array: Any, spec: PartitionSpec) -> Any:
    """Reshards `array` to `spec` if its mesh, or the current one, has explicit axes."""
    own, current = jax.typeof(array).sharding.mesh, jax.sharding.get_abstract_mesh()
    mesh = current if current.explicit_axes else own
    return jax.sharding.reshard(array, NamedSharding(mesh, spec)) if mesh.explicit_axes else array
