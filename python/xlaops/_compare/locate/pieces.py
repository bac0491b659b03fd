"""Runs a piece of a program through XLA, on the real devices: one equation, or a loop's body."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from xlaops._compare import keys
from xlaops._compare.run.programs import Program
from xlaops._jax import current_mesh
from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.device_arrays import Array, Devices


class Pieces:
    """Keeps what it has compiled. The program's mesh must be entered."""

    def __init__(self, program: Program) -> None:
        self._with_devices = functools.cache(program.with_devices)
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def equation(self, equation: Any, devices: Devices, operands: Sequence[Array]) -> list[Array]:
        def bind(*tracers: Any) -> Any:
            primitive = equation.primitive
            with equation.ctx.manager:
                results = primitive.bind(*tracers, **primitive.get_bind_params(equation.params))
            return results if primitive.multiple_results else [results]

        key = equation.primitive, tuple(equation.params.items())
        return self._run(key, bind, equation, devices, operands)

    def body(self, body: Any, devices: Devices, operands: Sequence[Array]) -> list[Array]:
        jaxpr, constants = jaxprs.opened(body)

        def call(*tracers: Any) -> Any:
            return jax.core.eval_jaxpr(jaxpr, constants, *tracers)

        return self._run(body, call, jaxpr, devices, operands)

    def _run(
        self, key: Hashable, function: Any, piece: Any, devices: Devices, operands: Sequence[Array]
    ) -> list[Array]:
        inputs = [atom.aval for atom in piece.invars]
        if devices.check_vma:
            operands = list(map(_as_typed, operands, inputs, [devices] * len(inputs)))
        leading = tuple(x.shape[: devices.rank] for x in operands)
        key = key, devices, tuple(inputs), leading
        if key not in self._compiled:
            self._compiled[key] = _compiled(function, inputs, devices, leading)
        mesh = devices.mesh and self._with_devices(devices.mesh)
        with current_mesh.entered(mesh) if mesh else nullcontext():
            results = jax.block_until_ready(self._compiled[key](*operands))
        return [devices.without_copies(np.asarray(each)) for each in results]


def _as_typed(array: Array, aval: Any, devices: Devices) -> Array:
    """With a copy for each device along just the axes along which its type varies."""
    varying = devices.positions(jaxprs.varying(aval))
    firsts = (slice(None if k in varying else 1) for k in range(devices.rank))
    return devices.expand(array[(*firsts, ...)], varying)


def _compiled(
    function: Any, inputs: list[Any], devices: Devices, leading: Sequence[Any]
) -> Callable[..., Any]:
    def operand(array: Any, aval: Any) -> Any:
        x = keys.typed(array.reshape(array.shape[devices.rank :]), aval)
        if missing := tuple(jaxprs.varying(aval) - jaxprs.varying(jax.typeof(x))):
            x = jax.lax.pcast(x, missing, to="varying")
        return (
            jax.reshard(x, aval.sharding.spec) if any(jaxprs.partitions(aval.sharding.spec)) else x
        )

    def run(*arrays: Any) -> list[Any]:
        results = function(*map(operand, arrays, inputs))
        plain = (jax.numpy.asarray(keys.plain(each)) for each in results)
        return [each[(None,) * devices.rank] for each in plain]

    if not devices.manual:
        return jax.jit(run)

    def spec(shape: Sequence[int]) -> PartitionSpec:
        pairs = zip(devices.names, shape, strict=True)
        return PartitionSpec(*(name if size > 1 else None for name, size in pairs))

    # Axes of size 1 have no dimension of their own. They share the first, which is added for them.
    lone = tuple(devices.manual - set(devices.names))
    mapped: Callable[..., Any] = jax.shard_map(
        lambda *arrays: [each[None] for each in run(*arrays)],
        in_specs=tuple(map(spec, leading)),
        out_specs=PartitionSpec(lone or None, *devices.names),
        axis_names=devices.manual,
        check_vma=devices.check_vma,
    )

    def placed(*arrays: Any) -> Any:
        explicit = set(jax.sharding.get_abstract_mesh().explicit_axes)
        specs = ([name if name in explicit else None for name in spec(each)] for each in leading)
        return mapped(
            *(
                jax.reshard(x, PartitionSpec(*names)) if any(names) else x
                for x, names in zip(arrays, specs, strict=True)
            )
        )

    jitted = jax.jit(placed)
    return lambda *arrays: [np.asarray(each)[0, ...] for each in jitted(*arrays)]
