"""Asks Shardy, XLA's own propagation, how the results of a lowered program will be sharded.

jaxlib registers the pipeline's name without promising it. An unknown name raises, and the tests
compare its answers with those of real devices.
"""

from typing import Any

import jax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import sdy
from jax.sharding import Mesh, NamedSharding

_PIPELINE = "builtin.module(sdy-propagation-pipeline)"


def result_shardings(
    lowered: jax.stages.Lowered, ranks: list[int], mesh: Mesh
) -> list[NamedSharding]:
    """`ranks` are those of the results, and `mesh` has the program's devices in their order."""
    module: Any = lowered.compiler_ir()
    with module.context:
        # JAX caches the module.
        program = module.operation.clone()
        passmanager.PassManager.parse(_PIPELINE).run(program)
        symbols = ir.SymbolTable(program)
        main: Any = symbols["main"]
        types = main.type.results
        attributes: Any = (
            main.attributes["res_attrs"] if "res_attrs" in main.attributes else [{}] * len(types)
        )
        # Tokens come first, and the final states of references last.
        arrays = [x for kind, x in zip(types, attributes, strict=True) if "token" not in str(kind)]
        found = [_sharding(x, rank, symbols, mesh) for x, rank in zip(arrays, ranks, strict=False)]
        program.erase()
    return found


def _sharding(attributes: Any, rank: int, symbols: Any, mesh: Mesh) -> NamedSharding:
    if "sdy.sharding" not in attributes:
        return NamedSharding(mesh, jax.P())
    sharding = sdy.TensorShardingAttr(attributes["sdy.sharding"])
    # A random key has one more dimension in the module.
    dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings[:rank])
    spec = [tuple(sdy.AxisRefAttr(axis).name for axis in dim.axes) or None for dim in dimensions]
    while spec and spec[-1] is None:
        spec.pop()
    if spec:
        used = sharding.mesh_or_ref
        if isinstance(used, ir.FlatSymbolRefAttr):
            used = symbols[used.value].attributes["mesh"]
        sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, sdy.MeshAttr(used).axes)}
        if list(sizes.items()) != list(mesh.shape.items()):
            mesh = Mesh(mesh.devices.reshape(list(sizes.values())), tuple(sizes))
    return NamedSharding(mesh, jax.P(*spec))
