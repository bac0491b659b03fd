"""A traced step, widened to float64 and ready to run on CPU devices."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from xlaops._compare import keys
from xlaops._compare.run import kernels, lost_lines, widening
from xlaops._fake_devices import patches
from xlaops._fake_devices.devices import FakeDevice
from xlaops._jaxpr import views, walk
from xlaops._jaxpr.primitives import KERNELS
from xlaops._testing import enabling

OP = "compare"
Array = np.ndarray[Any, Any]
#: The parameters with which an equation asks for a sharding.
_PLACING = ("sharding", "in_shardings", "out_shardings", "dst_sharding", "out_sharding", "devices")


@dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    """A step for one mesh. It takes and returns NumPy's types, so a random key is its data."""

    mesh: Mesh
    #: The TPU that the step was traced for.
    chip: FakeDevice
    #: Makes the mesh the current one, if it was when the step was traced.
    mesh_context: Callable[[], AbstractContextManager[Any]]
    #: The step in its own dtypes.
    traced: ClosedJaxpr = field(repr=False)
    #: Those of the constants and then of the arguments. None leaves the choice to JAX.
    shardings: list[NamedSharding | None]
    #: The name of each result, such as its path in the pytree.
    names: list[str]
    shard_maps: lost_lines.ShardMapLines = field(repr=False)
    rounding: widening.Rounding = widening.Rounding()  # noqa: RUF009

    @functools.cached_property
    def widened(self) -> widening.Widened:
        return widening.widened(self.traced, self.rounding)

    @property
    def closed(self) -> ClosedJaxpr:
        """The step in float64."""
        return self.widened.jaxpr

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Within the block, the equations of `closed` can be traced, compiled and run."""
        with ExitStack() as stack:
            stack.enter_context(self.mesh_context())
            stack.enter_context(jax.enable_x64(True))
            stack.enter_context(enabling.enabled())
            if self._has_kernels:
                stack.enter_context(patches.disguised_as(self.chip))
                stack.enter_context(kernels.watched())
            yield

    def inputs(self, arguments: Sequence[Array]) -> list[Array]:
        """Returns the constants and then the arguments, in the dtypes of `closed`."""
        jaxpr = self.closed.jaxpr
        arrays = [*map(keys.plain, self.closed.consts), *arguments]
        return [
            np.asarray(array, keys.form(variable.aval)[1])
            for array, variable in zip(arrays, (*jaxpr.constvars, *jaxpr.invars), strict=True)
        ]

    @functools.cached_property
    def equations(self) -> list[JaxprEqn]:
        return list(walk.equations(self.closed))

    @functools.cached_property
    def _has_kernels(self) -> bool:
        return any(equation.primitive in KERNELS for equation in self.equations)

    @property
    def _placements(self) -> list[NamedSharding]:
        asked = [equation.params.get(name) for equation in self.equations for name in _PLACING]
        return [x for x in jax.tree.leaves([self.shardings, asked]) if isinstance(x, NamedSharding)]

    @property
    def is_sharded(self) -> bool:
        maps = (
            view for view in map(views.view, self.equations) if isinstance(view, views.ShardMap)
        )
        return any(view.mesh.size > 1 for view in maps) or not all(
            sharding.is_fully_replicated for sharding in self._placements
        )

    def with_devices(self, mesh: Mesh | AbstractMesh) -> Mesh:
        """Finds the devices of a `shard_map`'s mesh, which the program may have made itself."""
        known = mesh, *(sharding.mesh for sharding in self._placements), self.mesh
        alike = (x for x in known if isinstance(x, Mesh) and x.shape_tuple == mesh.shape_tuple)
        devices = self.mesh.devices.flat[: mesh.size].reshape(mesh.axis_sizes)
        return next(alike, None) or Mesh(devices, mesh.axis_names, mesh.axis_types)
