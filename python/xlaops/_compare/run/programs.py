"""From a `build` to a program in float32 that runs on CPU devices."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import primitives
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from xlaops._compare import keys
from xlaops._compare.run import kernels, lost_lines, widening
from xlaops._jax import current_mesh
from xlaops._jaxpr.walk import equations
from xlaops._program import building, tracing
from xlaops._testing import enabling

OP = "compare"
Array = np.ndarray[Any, Any]
#: The parameters with which an equation asks for a sharding.
_PLACING = ("sharding", "in_shardings", "out_shardings", "dst_sharding", "out_sharding", "devices")


class Built:
    """What a `build` gave for one mesh. Leaves of `args` that are no arrays are passed as given."""

    def __init__(self, build: Callable[..., Any], mesh: Mesh, *, is_entered: bool) -> None:
        """A program that makes a mesh of its own from ours cannot have ours entered."""
        self.mesh, self.shard_maps = mesh, lost_lines.ShardMapLines()
        self._context = functools.partial(current_mesh.entered, mesh) if is_entered else nullcontext
        with self.entered():
            self.fn, self.args = building.called(build, mesh, op=OP)
            # A float may follow the mesh, as `1 / mesh.size` does, so each run keeps its own.
            self._call = tracing.Call(self.fn, self.args, op=OP, traces_floats=False)
        self.names = [name for name, _ in self._call.inputs]
        #: The arrays, of which any may be abstract.
        self.arrays = [value for _, value in self._call.inputs]
        self.types = list(map(self._type_of, self.arrays))

    def entered(self) -> AbstractContextManager[Any]:
        with ExitStack() as stack:
            stack.enter_context(self._context())
            stack.enter_context(self.shard_maps.recorded())
            stack.enter_context(lost_lines.rules_kept())
            return stack.pop_all()

    def _type_of(self, array: Any) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        sharding = _on(self.mesh, getattr(array, "sharding", None))
        is_weak = getattr(array, "weak_type", False)
        return jax.ShapeDtypeStruct(array.shape, dtype, sharding=sharding, weak_type=is_weak)

    def traced(self) -> "Program":
        closed, names = self._trace()
        found = list(equations(closed.jaxpr))
        is_ragged = any(each.primitive is primitives.ragged_all_to_all_p for each in found)
        needs_emulator = any(map(kernels.needs_emulator, found))
        if is_ragged or needs_emulator:
            # Both change how a program is traced, so they are left to those that need them.
            if is_ragged:
                enabling.enable()
            with kernels.emulator(needs_emulator):
                closed, names = self._trace()
        closed, rounding = widening.widened(kernels.interpreted(closed))
        shardings = [_on(self.mesh, getattr(each, "sharding", None)) for each in closed.consts]
        shardings += [each.sharding for each in self.types]
        return Program(
            self.mesh, self._context, closed, shardings, names, rounding, self.shard_maps
        )

    def _trace(self) -> tuple[Any, list[str]]:
        with self.entered():
            step = self._call.trace()
            current_mesh.require_no_other(step.jaxpr.jaxpr)
        return step.jaxpr, step.result_names


@dataclass
class Program:
    """It takes and gives NumPy's types: a key is its data."""

    mesh: Mesh
    #: Makes the mesh the current one, if it was when the program was traced.
    entered: Callable[[], AbstractContextManager[Any]]
    closed: Any
    #: Of the constants and then the arguments. None leaves the choice to JAX.
    shardings: list[NamedSharding | None]
    #: Each result's path in the pytree.
    names: list[str]
    #: The equations that could not be widened, each with the type that it rounds to.
    rounding: list[tuple[Any, np.dtype[Any]]]
    shard_maps: lost_lines.ShardMapLines = field(repr=False)

    @functools.cached_property
    def compiled(self) -> Any:
        jaxpr = self.closed.jaxpr
        avals = [each.aval for each in (*jaxpr.constvars, *jaxpr.invars)]
        count = len(jaxpr.constvars)

        def run(*arrays: Any) -> list[Any]:
            operands = list(map(keys.typed, arrays, avals))
            results = jax.core.eval_jaxpr(jaxpr, operands[:count], *operands[count:])
            return list(map(keys.plain, results))

        types = [
            jax.ShapeDtypeStruct(*keys.form(aval), sharding=sharding)
            for aval, sharding in zip(avals, self.shardings, strict=True)
        ]
        with self.entered():
            return jax.jit(run).lower(*types).compile()

    def inputs(self, arguments: Sequence[Array]) -> list[Array]:
        """The constants, and then the arguments, in this program's types."""
        jaxpr = self.closed.jaxpr
        arrays = [*map(keys.plain, self.closed.consts), *arguments]
        return [
            np.asarray(array, keys.form(variable.aval)[1])
            for array, variable in zip(arrays, (*jaxpr.constvars, *jaxpr.invars), strict=True)
        ]

    def run(self, inputs: Sequence[Array]) -> list[jax.Array]:
        # Runs that nobody awaits can take the threads that a collective waits for.
        with self.entered():
            results: list[jax.Array] = jax.block_until_ready(self.compiled(*inputs))
        return results

    @functools.cached_property
    def equations(self) -> list[Any]:
        return list(equations(self.closed.jaxpr))

    @property
    def _placements(self) -> list[NamedSharding]:
        asked = [each.params.get(name) for each in self.equations for name in _PLACING]
        return [x for x in jax.tree.leaves([self.shardings, asked]) if isinstance(x, NamedSharding)]

    @property
    def is_sharded(self) -> bool:
        maps = (each for each in self.equations if each.primitive.name == "shard_map")
        return any(each.params["mesh"].size > 1 for each in maps) or not all(
            each.is_fully_replicated for each in self._placements
        )

    def with_devices(self, mesh: Mesh | AbstractMesh) -> Mesh:
        """A `shard_map` may name only the axes of a mesh that the program has made for itself."""
        known = mesh, *(each.mesh for each in self._placements), self.mesh
        alike = (x for x in known if isinstance(x, Mesh) and x.shape_tuple == mesh.shape_tuple)
        devices = self.mesh.devices.flat[: mesh.size].reshape(mesh.axis_sizes)
        return next(alike, None) or Mesh(devices, mesh.axis_names, mesh.axis_types)


def _on(mesh: Mesh, sharding: Any) -> NamedSharding | None:
    if not isinstance(sharding, NamedSharding):
        return None
    return sharding if isinstance(sharding.mesh, Mesh) else NamedSharding(mesh, sharding.spec)
