"""Runs through XLA what the interpreter does not evaluate itself: an equation, or a loop's body."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlaops._compare import keys
from xlaops._compare.run.programs import Program
from xlaops._jax import current_mesh
from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.device_arrays import Array, Devices
from xlaops._jaxpr.primitives import KERNELS

Function = Callable[..., Any]


class XlaRunner:
    """Keeps what it has compiled. Call it inside `program.entered()`.

    A mutable reference goes in as its contents, and its new contents follow the results.
    """

    def __init__(self, program: Program) -> None:
        self._mesh, self._with_devices = program.mesh, functools.cache(program.with_devices)
        self._compiled: dict[Hashable, Function] = {}
        first_device = self._mesh.devices[(slice(1),) * self._mesh.devices.ndim]
        self._one_device = Mesh(first_device, self._mesh.axis_names, self._mesh.axis_types)

    def equation(
        self, equation: JaxprEqn, devices: Devices, operands: Sequence[Array]
    ) -> list[Array]:
        """Outside a `shard_map` it runs on one device, so that no partitioning rule takes part."""
        mesh = self._one_device if not devices.manual and is_automatic(equation) else None
        key = equation.primitive, tuple(equation.params.items())
        with current_mesh.entered(mesh) if mesh else nullcontext():
            return self._run(key, _binder(equation, mesh), equation.invars, devices, operands)

    def sharded_equation(
        self, equation: JaxprEqn, operands: Sequence[Array], shardings: Sequence[NamedSharding]
    ) -> list[Array]:
        """Runs an equation from outside a `shard_map` on operands that have these shardings."""
        placed = list(map(jax.device_put, operands, shardings))
        return self._run(equation, _binder(equation, None), equation.invars, Devices(), placed)

    def body(
        self, body: Jaxpr | ClosedJaxpr, devices: Devices, operands: Sequence[Array]
    ) -> list[Array]:
        jaxpr, constants = jaxprs.opened(body)
        call = functools.partial(jax.core.eval_jaxpr, jaxpr, constants)
        return self._run(body, call, jaxpr.invars, devices, operands)

    def _run(
        self,
        key: Hashable,
        function: Function,
        inputs: Sequence[Any],
        devices: Devices,
        operands: Sequence[Any],
    ) -> list[Array]:
        avals = tuple(atom.aval for atom in inputs)
        if devices.check_vma:
            operands = [_as_typed(*pair, devices) for pair in zip(operands, avals, strict=True)]
        leading = tuple(x.shape[: devices.rank] for x in operands)
        key = key, devices, avals, leading
        if key not in self._compiled:
            self._compiled[key] = _jitted(function, avals, devices, leading)
        with self._entered(devices):
            try:
                results = jax.block_until_ready(self._compiled[key](*operands))
            # The code is the user's or a library's, and need not work outside its program.
            except Exception as error:
                reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
                raise NotImplementedError(f"an op cannot run on its own ({reason})") from error
        return [devices.without_copies(np.asarray(result)) for result in results]

    def _entered(self, devices: Devices) -> AbstractContextManager[None]:
        if devices.mesh is None:
            return nullcontext()
        return current_mesh.entered(self._with_devices(devices.mesh))


def is_automatic(equation: JaxprEqn) -> bool:
    """Tells whether the equation leaves its sharding to the compiler, and so runs on any mesh."""
    avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    return not (
        equation.primitive in KERNELS
        or any(isinstance(value, jax.sharding.Sharding) for value in equation.params.values())
        or any(jaxprs.is_reference(aval) or aval.sharding.mesh.explicit_axes for aval in avals)
    )


def _binder(equation: JaxprEqn, mesh: Mesh | None) -> Function:
    """`mesh` replaces the one under which the equation was traced."""
    primitive = equation.primitive

    def bind(*tracers: Any) -> Any:
        with (
            equation.ctx.manager,
            current_mesh.using(mesh.abstract_mesh, mesh) if mesh else nullcontext(),
        ):
            results = primitive.bind(*tracers, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    return bind


def _as_typed(array: Array, aval: Any, devices: Devices) -> Array:
    """Gives the array a copy for each device along exactly the axes along which its type varies."""
    varying = devices.positions(jaxprs.varying(aval))
    firsts = (slice(None if k in varying else 1) for k in range(devices.rank))
    return devices.expand(array[(*firsts, ...)], varying)


def _jitted(
    function: Function, avals: Sequence[Any], devices: Devices, leading: Sequence[Sequence[int]]
) -> Function:
    """Wraps a function of one device's values as a function of the arrays of all devices."""

    def operand(array: Any, aval: Any) -> Any:
        if jaxprs.is_reference(aval):
            return jax.new_ref(operand(array, aval.inner_aval))
        x = keys.typed(array.reshape(array.shape[devices.rank :]), aval)
        if missing := tuple(jaxprs.varying(aval) - jaxprs.varying(jax.typeof(x))):
            x = jax.lax.pcast(x, missing, to="varying")
        spec = aval.sharding.spec
        return jax.reshard(x, spec) if any(jaxprs.partitions(spec)) else x

    def run(*arrays: Any) -> list[Any]:
        operands = list(map(operand, arrays, avals))
        results = list(function(*operands))
        results += [x[...] for x, t in zip(operands, avals, strict=True) if jaxprs.is_reference(t)]
        return [jax.numpy.asarray(keys.plain(x))[(None,) * devices.rank] for x in results]

    if not devices.manual:
        return jax.jit(run)

    def spec(shape: Sequence[int]) -> PartitionSpec:
        pairs = zip(devices.names, shape, strict=True)
        return PartitionSpec(*(name if size > 1 else None for name, size in pairs))

    # Axes of size 1 have no leading dimension, so the results get an extra one for all of them.
    unit_axes = tuple(devices.manual - set(devices.names))
    mapped: Function = jax.shard_map(
        lambda *arrays: [result[None] for result in run(*arrays)],
        in_specs=tuple(map(spec, leading)),
        out_specs=PartitionSpec(unit_axes or None, *devices.names),
        axis_names=devices.manual,
        check_vma=devices.check_vma,
    )

    def with_explicit_axes(x: Any, shape: Sequence[int]) -> Any:
        explicit = jax.sharding.get_abstract_mesh().explicit_axes
        names = [name if name in explicit else None for name in spec(shape)]
        return jax.reshard(x, PartitionSpec(*names)) if any(names) else x

    jitted = jax.jit(lambda *arrays: mapped(*map(with_explicit_axes, arrays, leading)))
    return lambda *arrays: [np.asarray(result)[0, ...] for result in jitted(*arrays)]
