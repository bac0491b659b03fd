"""One typed form for each way in which an equation holds a program, whatever JAX's version.

A body is an open or a closed jaxpr, which `jaxprs.opened` takes apart. Operands are named by their
positions in the equation.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from jax.extend.core import JaxprEqn, primitives
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

from xlaops._diagnostics.locations import installed_package, is_in_jax
from xlaops._jaxpr import foreign, hijax, jaxprs, kernels, stacks
from xlaops._jaxpr.jaxprs import Body
from xlaops._jaxpr.kernels import Kernel as Kernel
from xlaops._jaxpr.primitives import CALLS, KERNELS, WITH_COMBINER


@dataclass(frozen=True)
class Call:
    """The results are those of `body` on the operands at `inputs`."""

    body: Body
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Cond:
    """The first operand chooses a branch, which takes the others."""

    branches: tuple[Body, ...]


@dataclass(frozen=True)
class Scan:
    """`body` takes all the operands, but one row of those at `scanned`.

    Its first results replace the operands at `carried`, and the others are stacked.
    """

    body: Body
    carried: range
    scanned: tuple[int, ...]
    #: An int, unless the size is symbolic.
    length: Any
    reverse: bool


@dataclass(frozen=True)
class While:
    """`test` and `body` each take their own fixed operands, then the carried ones."""

    test: Body
    body: Body
    test_fixed: slice
    body_fixed: slice
    carried: slice


@dataclass(frozen=True)
class ShardMap:
    body: Body
    mesh: Mesh | AbstractMesh
    #: The size of each axis that it binds, in the order of the mesh.
    sizes: Mapping[Hashable, int]
    in_specs: tuple[PartitionSpec, ...]
    out_specs: tuple[PartitionSpec, ...]
    check_vma: bool

    @property
    def is_pmap(self) -> bool:
        """`pmap` is a `shard_map` of a function of JAX's own."""
        return is_in_jax(file := _file_of(self.body)) and file.endswith("pmap.py")


@dataclass(frozen=True)
class RunState:
    """`body` takes a reference to each operand, and the results are what it leaves in them."""

    body: Body


@dataclass(frozen=True)
class Unknown:
    """It holds programs that run in a way that we do not know, or it may communicate unseen."""

    bodies: tuple[Body, ...]


View = Call | Cond | Scan | While | ShardMap | RunState | Kernel | Unknown


def view(equation: JaxprEqn) -> View | None:
    """Returns None for an equation that holds no program. A hijax one is traced on each call."""
    primitive = equation.primitive
    reader = _READERS.get(primitive) or _READERS.get(primitive.name)
    if reader and not foreign.is_foreign(primitive):
        try:
            return reader(equation)
        except jaxprs.UNREADABLE:
            # This version of JAX has changed the primitive's parameters.
            return Unknown(tuple(jaxprs.bodies(equation.params)))
    if primitive not in WITH_COMBINER and (bodies := jaxprs.bodies(equation.params)):
        return Unknown(tuple(bodies))
    return Unknown(()) if foreign.is_foreign(primitive) and not foreign.is_local(equation) else None


def is_a_librarys(body: Body) -> bool:
    """Tells whether it is the trace of a library's function, such as `jax.random.normal`."""
    return is_in_jax(file := _file_of(body)) or bool(installed_package(file))


def _file_of(body: Body) -> str:
    return stacks.definition_of(jaxprs.opened(body)[0]).path


def _call(equation: JaxprEqn) -> Call | Unknown:
    bodies, count = jaxprs.bodies(equation.params), len(equation.invars)
    if len(bodies) == 1:
        body = jaxprs.opened(bodies[0])[0]
        if (len(body.invars), len(body.outvars)) == (count, len(equation.outvars)):
            return Call(bodies[0], tuple(range(count)))
    return Unknown(tuple(bodies))


def _custom_partitioning(equation: JaxprEqn) -> Call | Unknown:
    """Unless all axes are manual, it runs a function that only the compiler traces."""
    meshes = (jaxprs.type_of(atom).sharding.mesh for atom in equation.invars)
    if any(mesh.manual_axes and mesh.are_all_axes_manual for mesh in meshes):
        return _call(equation)
    return Unknown(tuple(jaxprs.bodies(equation.params)))


def _linear_solve(equation: JaxprEqn) -> Call:
    lengths = equation.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    inputs = (*range(start, start + lengths.solve), *range(sum(lengths), len(equation.invars)))
    return Call(equation.params["jaxprs"].solve, inputs)


def _scan(equation: JaxprEqn) -> Scan:
    parameters = equation.params
    fixed, carried = jaxprs.scan_counts(parameters)
    return Scan(
        parameters["jaxpr"],
        range(fixed, fixed + carried),
        tuple(range(fixed + carried, len(equation.invars))),
        parameters["length"],
        parameters["reverse"],
    )


def _while(equation: JaxprEqn) -> While:
    parameters = equation.params
    split = parameters["cond_nconsts"]
    end = split + parameters["body_nconsts"]
    parts = slice(split), slice(split, end), slice(end, None)
    return While(parameters["cond_jaxpr"], parameters["body_jaxpr"], *parts)


def _shard_map(equation: JaxprEqn) -> ShardMap:
    parameters = equation.params
    mesh, bound = parameters["mesh"], parameters["newly_manual_axes"]
    return ShardMap(
        parameters["jaxpr"],
        mesh,
        {name: size for name, size in mesh.shape.items() if name in bound},
        tuple(parameters["in_specs"]),
        tuple(parameters["out_specs"]),
        parameters["check_vma"],
    )


def _run_state(equation: JaxprEqn) -> RunState | Unknown:
    body = equation.params["jaxpr"]
    return RunState(body) if all(equation.params["is_initialized"]) else Unknown((body,))


def _high_primitive(equation: JaxprEqn) -> Call | Scan | Unknown:
    if scan := hijax.as_scan(equation):
        # Its carry is in references, among the operands that are not scanned.
        scanned = tuple(k for k, is_scanned in enumerate(scan.extensives) if is_scanned)
        return Scan(scan.jaxpr, range(0), scanned, scan.length, scan.reverse)
    if (body := hijax.expanded(equation)) is None:
        return Unknown(())
    return Call(body, tuple(range(len(equation.invars))))


_READERS: dict[Any, Callable[[Any], View]] = {
    primitives.cond_p: lambda equation: Cond(tuple(equation.params["branches"])),
    primitives.linear_solve_p: _linear_solve,
    primitives.scan_p: _scan,
    primitives.while_p: _while,
    **dict.fromkeys(CALLS.members, _call),
    **dict.fromkeys(KERNELS.members, kernels.read),
    **dict.fromkeys(("call_exported", "call_tf"), lambda _: Unknown(())),
    "call_hi_primitive": _high_primitive,
    "custom_partitioning": _custom_partitioning,
    "run_state": _run_state,
    "shard_map": _shard_map,
}
