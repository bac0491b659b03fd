"""Arrays whose sharding is part of their type, as on a mesh from `jax.make_mesh`."""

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

    `result_specs` then gives a `PartitionSpec` for each.
    """
    try:
        return function(*arguments)
    except Exception as error:
        # Its rules fail in several ways. Any other error will come again below.
        meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arguments))
        mesh = next((each for each in meshes if each.explicit_axes), None)
        if mesh is None or isinstance(error, InvalidArgumentError):
            raise
    with jax.sharding.use_abstract_mesh(mesh):
        shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), result_specs())
        return jax.jit(jax.sharding.auto_axes(function, out_sharding=shardings))(*arguments)


def like_the_first(tensors: Sequence[Any], results: Sequence[TensorSpec]) -> Any:
    """A result of the first tensor's shape is sharded as that is, and any other is replicated."""
    first = jax.typeof(tensors[0])
    return tuple(
        first.sharding.spec if each.shape == first.shape else PartitionSpec() for each in results
    )


def like_those_of(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    avals: Any = jaxpr.out_avals
    return jax.tree.unflatten(jax.tree.structure(shapes), [each.sharding.spec for each in avals])


def by_compiler(function: Callable[..., Any], axis_data: Any, *stacked: Any) -> Any:
    """`function(*stacked)` in a batching rule. The result is split along the batch alone."""
    if not (sharded := list(filter(is_sharded_by_type, stacked))):
        return function(*stacked)
    mesh = jax.typeof(sharded[0]).sharding.mesh
    sharding = NamedSharding(mesh, PartitionSpec(axis_data.explicit_mesh_axis))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.jit(jax.sharding.auto_axes(function, out_sharding=sharding))(*stacked)


def without_axes(x: Any, dimensions: Collection[int]) -> Any:
    """`x`, with a type that splits none of these dimensions."""
    spec = jax.typeof(x).sharding.spec
    kept = [None if d in dimensions else axes for d, axes in enumerate(spec)]
    return x if kept == list(spec) else resharded(x, PartitionSpec(*kept))


def resharded(array: Any, spec: PartitionSpec) -> Any:
    """`array` with `spec` in its type, if it is on such a mesh or one is set."""
    own, current = jax.typeof(array).sharding.mesh, jax.sharding.get_abstract_mesh()
    mesh = current if current.explicit_axes else own
    return jax.sharding.reshard(array, NamedSharding(mesh, spec)) if mesh.explicit_axes else array
