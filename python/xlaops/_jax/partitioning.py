"""Lets a lowering rule query and constrain XLA's partitioner, which shards the automatic axes."""

from collections.abc import Collection
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir

from xlaops._jax import explicit

_whole_p = Primitive("xlaops_keep_whole")
_config: Any = jax.config


def is_partitioned(context: Any) -> bool:
    """Whether the partitioner may shard the equation that `context` is lowering."""
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return any(n > 1 for name, n in axes.mesh.shape.items() if name not in axes.manual_axes)
    return bool(getattr(axes, "num_devices", 1) > 1)


def keep_whole(x: Array, dimensions: Collection[int]) -> Array:
    """Keeps these dimensions unsharded, and leaves the others free. Only for lowering rules."""
    if not dimensions or not _config.jax_use_shardy_partitioner:
        return x
    # Otherwise JAX would constrain the result to the sharding in the type of `x`.
    x = explicit.without_axes(x, dimensions)
    result: Array = _whole_p.bind(x, dimensions=frozenset(dimensions))
    return result


def _lower(context: Any, x: Any, *, dimensions: frozenset[int]) -> Any:
    # The mesh is not known here. Shardy reads an empty mesh as the program's own.
    entries = ", ".join("{}" if d in dimensions else "{?}" for d in range(x.type.rank))
    return [sdy.sharding_constraint(x, ir.Attribute.parse(f"#sdy.sharding<mesh<[]>, [{entries}]>"))]


_whole_p.def_abstract_eval(lambda x, **_: x)
mlir.register_lowering(_whole_p, _lower)
