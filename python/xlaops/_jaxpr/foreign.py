"""Primitives that libraries define. Only its lowering shows whether one communicates."""

import functools
import re
import sys

import jax
from jax.extend.core import JaxprEqn, Primitive
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from xlaops._jaxpr.jaxprs import type_of

#: StableHLO's collectives, and the ops behind which any may hide.
_MAY_COMMUNICATE = re.compile(
    r"all_gather|all_reduce|all_to_all|collective_|reduce_scatter|partition_id|replica_id"
    r"|custom_call|manual_computation|hlo\.(send|recv)"
)


@functools.cache
def is_foreign(primitive: Primitive) -> bool:
    """Tells whether the primitive is neither JAX's nor ours. JAX exports too few to list them."""
    if primitive.name.startswith("xlaops_"):
        return False
    modules = (m for name, m in list(sys.modules.items()) if name.startswith(("jax.", "xlaops.")))
    return not any(value is primitive for module in modules for value in [*vars(module).values()])


def is_local(equation: JaxprEqn) -> bool:
    """Lowers the equation alone, for two devices and with no named axis, and reads the result."""
    replicated = NamedSharding(AbstractMesh((2,), ("devices",), (AxisType.Auto,)), PartitionSpec())
    try:
        avals = map(type_of, equation.invars)
        operands = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated) for x in avals]
        bound = jax.jit(lambda *arrays: equation.primitive.bind(*arrays, **equation.params))
        with jax.sharding.use_abstract_mesh(replicated.mesh.abstract_mesh):
            text = bound.trace(*operands).lower(lowering_platforms=("tpu",)).as_text()
    # This runs a library's rules outside their program, so they may fail in any way.
    except Exception:
        return False
    return not _MAY_COMMUNICATE.search(text)
