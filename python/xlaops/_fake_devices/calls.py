"""A jitted call on arrays without data: its mesh, its lowering and the shardings of its results."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr
from jax.extend.core.primitives import sharding_constraint_p
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from xlaops._diagnostics import locations
from xlaops._fake_devices import on_cpu, propagation, shardings, unallocated
from xlaops._fake_devices.devices import is_fake
from xlaops._jax import current_mesh
from xlaops._jaxpr import jaxprs, stacks, walk


class Call:
    """The parameters of a `jit` equation, with the types and shardings of its operands.

    It holds no array, so keeping it keeps no memory in use. Equal calls are one object.
    """

    def __init__(self, params: dict[str, Any], operands: Sequence[jax.ShapeDtypeStruct]) -> None:
        self.jaxpr: ClosedJaxpr = params["jaxpr"]
        self.name: str = params["name"]
        self.operands = operands
        self._params = params
        self._chip = current_mesh.chip_alone()
        told = [shardings.named(x) for x in (*params["in_shardings"], *params["out_shardings"])]
        placed = [operand.sharding for operand in operands]
        named = [x for x in (*placed, *told, *_shardings_inside(self.jaxpr)) if x is not None]
        #: Whether anything but the current mesh says where the call runs.
        self.is_placed = bool(named)
        self._splits_any = any(any(jaxprs.partitions(x.spec)) for x in named)
        meshes = dict.fromkeys([*(x.mesh for x in named), params["ctx_mesh"]])
        self._meshes = [mesh for mesh in meshes if isinstance(mesh, Mesh) and not mesh.empty]
        #: None if the call runs on the default device.
        self.mesh = next(filter(is_fake, self._meshes), next(iter(self._meshes), None))

    @functools.cached_property
    def is_users(self) -> bool:
        """Whether the program jitted the function itself, and not `jax.numpy`."""
        return locations.is_users(stacks.definition_of(self.jaxpr.jaxpr).path)

    @property
    def donated(self) -> Sequence[bool]:
        donated: Sequence[bool] = self._params["donated_invars"]
        return donated

    @property
    def in_shardings(self) -> list[NamedSharding | None]:
        """Where the call takes each operand from. None if the compiler chooses."""
        pairs = zip(self._params["in_shardings"], self.operands, strict=True)
        return [self._on_mesh(told) or operand.sharding for told, operand in pairs]

    def _on_mesh(self, told: Any) -> NamedSharding | None:
        if not (sharding := shardings.named(told)) or not self.mesh:
            return None
        if is_fake(self.mesh) and shardings.is_real(sharding.mesh):
            # It was read from a small array, which is real and so names the CPU.
            return NamedSharding(self.mesh, jax.P())
        return shardings.with_devices(sharding, self.mesh)

    def entered(self) -> AbstractContextManager[None]:
        """Makes the mesh current that was so at the call."""
        mesh = self._params["ctx_mesh"]
        if isinstance(mesh, AbstractMesh) or mesh.empty:
            return current_mesh.using(self._chip if mesh.empty else mesh)
        return current_mesh.using(mesh.abstract_mesh, mesh)

    def traced(self, mesh: Mesh | None = None) -> jax.stages.Traced:
        """Returns what `jit(fn).trace` would have. `mesh` is for a call that has none of its own.

        JAX has no public way from an equation to a `Traced`, so this borrows that of a function
        which takes the same operands.
        """
        params: dict[str, Any] = dict(self._params, ctx_mesh=mesh or self._params["ctx_mesh"])
        for name in ("in_shardings", "out_shardings"):
            params[name] = tuple(self._on_mesh(told) or told for told in params[name])
        operands = [
            x.update(sharding=NamedSharding(mesh, jax.P())) if mesh else x for x in self.operands
        ]
        with current_mesh.using(self._chip):
            traced = jax.jit(lambda *_: None).trace(*operands)
        traced._params = params
        traced.out_tree = jax.tree.structure([0] * len(self.jaxpr.out_avals))
        return traced

    def _lowered(self) -> jax.stages.Lowered:
        assert self.mesh
        with self.entered(), _with_shardy():
            platform = self.mesh.devices.flat[0].platform
            lowered: jax.stages.Lowered = self.traced().lower(lowering_platforms=(platform,))
        return lowered

    def _may_be_refused(self) -> bool:
        """Whether the devices or the shardings seem to clash. Lowering then says for certain."""
        orders = {tuple(mesh.devices.flat) for mesh in self._meshes if is_fake(mesh)}
        return len(orders) > 1 or any(
            operand.sharding and wanted != operand.sharding
            for wanted, operand in zip(self.in_shardings, self.operands, strict=True)
        )

    @functools.cached_property
    def result_shardings(self) -> Sequence[NamedSharding | None]:
        """Says where real devices would leave each result, or raises what JAX would."""
        avals: list[Any] = self.jaxpr.out_avals
        if not self.mesh:
            return [None] * len(avals)
        told = list(map(self._on_mesh, self._params["out_shardings"]))
        found = [self._evident(*pair) for pair in zip(avals, told, strict=True)]
        if None in found:
            ranks = [len(getattr(aval, "shape", ())) for aval in avals]
            chosen = propagation.result_shardings(self._lowered(), ranks, self.mesh)
            found = [evident or other for evident, other in zip(found, chosen, strict=True)]
        elif self._may_be_refused():
            self._lowered()
        return [
            sharding.with_memory_kind("pinned_host") if _is_typed_as_on_host(aval) else sharding
            for aval, sharding in zip(avals, filter(None, found), strict=True)
        ]

    def _evident(self, aval: Any, told: NamedSharding | None) -> NamedSharding | None:
        """Returns a result's sharding if that leaves the compiler no choice."""
        assert self.mesh
        if told:
            return None if PartitionSpec.UNCONSTRAINED in tuple(told.spec) else told
        typed = getattr(aval, "sharding", None)
        if typed is not None and typed.mesh.are_all_axes_explicit:
            return shardings.with_devices(typed, self.mesh)
        may_be_split = self._splits_any and getattr(aval, "size", 1) > 1 and self.mesh.size > 1
        return None if may_be_split else NamedSharding(self.mesh, jax.P())


def of(params: dict[str, Any], operands: Sequence[Any]) -> Call:
    return _call(tuple(params.items()), tuple(map(unallocated.struct_of, operands)))


@functools.lru_cache(512)
def _call(params: tuple[tuple[str, Any], ...], operands: tuple[Any, ...]) -> Call:
    return Call(dict(params), operands)


def _is_typed_as_on_host(aval: Any) -> bool:
    return getattr(aval, "memory_space", None) is jax.memory.Space.Host


@contextmanager
def _with_shardy() -> Iterator[None]:
    """A program may have chosen the older partitioner, whose propagation cannot be run alone."""
    config: Any = jax.config
    before = config.jax_use_shardy_partitioner
    config.update("jax_use_shardy_partitioner", True)
    try:
        yield
    finally:
        config.update("jax_use_shardy_partitioner", before)


@functools.lru_cache(512)
def _shardings_inside(program: ClosedJaxpr) -> tuple[NamedSharding, ...]:
    """Collects the shardings that equations are told to give, at any depth."""
    found: list[Any] = []
    for equation in walk.equations(program):
        params = equation.params
        found += [*params.get("devices", ()), *params.get("out_shardings", ())]
        if equation.primitive.name == "shard_map":
            found += [NamedSharding(params["mesh"], spec) for spec in params["out_specs"]]
        for sharding in map(params.get, on_cpu.SHARDING_PARAMETERS):
            # Under a mesh, JAX gives every new array a sharding that splits nothing.
            if isinstance(sharding, NamedSharding) and (
                equation.primitive is sharding_constraint_p or any(jaxprs.partitions(sharding.spec))
            ):
                found.append(sharding)
    return tuple(dict.fromkeys(x for x in found if isinstance(x, NamedSharding)))
