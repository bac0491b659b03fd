"""Finds an op outside any `shard_map` whose result depends on how its operands are sharded.

The interpreter runs such ops on one device, so it cannot see a wrong partitioning rule. XLA does
not say how it shards the values inside a program, so this tries the shardings that it names.
"""

import math
from collections.abc import Sequence

import numpy as np
from jax.extend.core import JaxprEqn
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlaops._compare.locate import xla_runner
from xlaops._compare.locate.interpreter import Event, Value
from xlaops._compare.run.programs import Program
from xlaops._jaxpr import jaxprs, numpy_evaluator
from xlaops._jaxpr.device_arrays import Array

_MAX_SHARDINGS = 4


class PartitionProbe:
    """An observer that runs each op again with sharded operands, until one gives other values."""

    def __init__(self, program: Program, xla: xla_runner.XlaRunner, tolerance: float) -> None:
        constraints = (equation.params.get("sharding") for equation in program.equations)
        self._shardings = dict.fromkeys(
            NamedSharding(program.with_devices(sharding.mesh), sharding.spec)
            for sharding in (*program.shardings, *constraints)
            if isinstance(sharding, NamedSharding)
            and any(jaxprs.partitions(sharding.spec))
            and not sharding.mesh.manual_axes
            and (PartitionSpec.UNCONSTRAINED,) not in jaxprs.partitions(sharding.spec)
        )
        self._xla, self._tolerance = xla, tolerance
        self._tried: set[tuple[JaxprEqn, int]] = set()
        #: The first op that gave other values, and the spec with which it did.
        self.found: tuple[Event, PartitionSpec] | None = None

    def observe(self, event: Event, array: Array, operands: Sequence[Value]) -> None:
        equation = event.equation
        if self.found or equation is None or (equation, event.position) in self._tried:
            return
        self._tried.add((equation, event.position))
        if event.scope.devices.manual or not xla_runner.is_automatic(equation):
            return
        if numpy_evaluator.has_rule(equation.primitive):
            return
        inputs = [operand.array for operand in operands[: len(equation.invars)]]
        fitting = [s for s in self._shardings if any(_fits(s, x) for x in inputs)]
        for sharding in fitting[:_MAX_SHARDINGS]:
            shardings = [sharding if _fits(sharding, x) else _replicated(sharding) for x in inputs]
            try:
                result = self._xla.sharded_equation(equation, inputs, shardings)[event.position]
            # A partitioning rule may refuse a sharding that its program never gives it.
            except NotImplementedError:
                continue
            margin = self._tolerance * np.abs(array[np.isfinite(array)]).max(initial=0)
            if not np.allclose(result, array, rtol=0, atol=margin, equal_nan=True):
                self.found = event, sharding.spec
                return


def _fits(sharding: NamedSharding, array: Array) -> bool:
    mesh: Mesh = sharding.mesh  # type: ignore[assignment]
    counts = [math.prod(mesh.shape[a] for a in axes) for axes in jaxprs.partitions(sharding.spec)]
    return len(counts) <= array.ndim and not any(np.mod(array.shape[: len(counts)], counts))


def _replicated(sharding: NamedSharding) -> NamedSharding:
    return NamedSharding(sharding.mesh, PartitionSpec())
