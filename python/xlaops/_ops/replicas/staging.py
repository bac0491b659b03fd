"""One function as a program for all replicas."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, PartitionSpec

from xlaops._check.replicas import warn_of_divergence
from xlaops._jax import explicit
from xlaops._jax.fusion import annotate_fusion
from xlaops._ops.replicas.axes import BINDINGS, Binding
from xlaops._ops.workarounds.custom_rules import with_rules_among_replicas
from xlaops._ops.workarounds.shapes import unread_if_empty

OP = "replicate"
_config: Any = jax.config


class Layout(NamedTuple):
    """How a call's arguments are rebuilt from its arrays."""

    tree: Any
    #: For each array, whether it has a leading axis of replicas.
    is_stacked: tuple[bool, ...]
    #: The position, type and value of each leaf that is no array. The type tells 1 from True.
    constants: tuple[tuple[int, type, Hashable], ...] = ()

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        leaves = list(arrays)
        for position, _, value in self.constants:
            leaves.insert(position, value)
        return jax.tree.unflatten(self.tree, leaves)

    def specs(self, axis_name: Hashable) -> tuple[PartitionSpec, ...]:
        return tuple(
            PartitionSpec(axis_name) if is_ else PartitionSpec() for is_ in self.is_stacked
        )


def stage(fn: Callable[..., Any], count: int, binding: Binding) -> Any:
    """The jitted `program(layout, mesh, *arrays)`. With no mesh, the replicas share a device."""

    def program(layout: Layout, mesh: Any, *arrays: Any) -> Any:
        def call(*arrays: Any) -> Any:
            args, kwargs = layout.rebuild(arrays)
            return fn(*args, **kwargs)

        def one_replica(*arrays: Any) -> Any:
            with BINDINGS((*BINDINGS.value, binding)):
                if _config.jax_disable_jit:
                    return call(*arrays)
                jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(*arrays)
                warn_of_divergence(jaxpr, (binding.name, count), layout.is_stacked)
                jaxpr = with_rules_among_replicas(jaxpr, (binding.name, count), BINDINGS)
                run = jaxpr_as_fun(jaxpr)
                return jax.tree.unflatten(jax.tree.structure(shapes), run(*arrays))

        def one_device(*blocks: Any) -> Any:
            pairs = zip(map(unread_if_empty, blocks), layout.is_stacked, strict=True)
            results = one_replica(*(lax.squeeze(x, [0]) if stacked else x for x, stacked in pairs))
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), results)

        specs = layout.specs(binding.name)
        if not isinstance(mesh, Mesh):
            wanted = specs if mesh else [PartitionSpec()] * len(specs)
            arrays = tuple(map(explicit.resharded, arrays, wanted))
        if mesh is None:
            axes = tuple(0 if stacked else None for stacked in layout.is_stacked)
            shared = jax.vmap(one_replica, axes, axis_name=binding.name, axis_size=count)
            return annotate_fusion(shared)(*arrays)
        return jax.shard_map(
            one_device,
            mesh=mesh,
            in_specs=specs,
            out_specs=PartitionSpec(binding.name),
            check_vma=False,
        )(*arrays)

    program.__name__ = getattr(fn, "__name__", OP)
    return jax.jit(program, static_argnums=(0, 1))
