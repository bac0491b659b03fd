"""Calls a `build` and traces its step, as if the mesh's CPU devices were a whole TPU slice."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding

from xlaops._check import check
from xlaops._compare.run import kernels, lost_lines, preparing
from xlaops._compare.run.programs import OP, Program
from xlaops._diagnostics import locations
from xlaops._diagnostics.findings import Findings
from xlaops._diagnostics.locations import Location
from xlaops._fake_devices import patches, queries
from xlaops._fake_devices.devices import FakeDevice
from xlaops._jax import current_mesh, patching
from xlaops._program import building, tracing
from xlaops._program.tracing import TracedStep
from xlaops._testing import enabling

#: Part of the key of every `jit`, so that what is traced under our patches is not reused outside.
_CACHE_KEY: Any = jax.make_user_context(None)


@contextmanager
def on_slice(mesh: Mesh, chip: FakeDevice) -> Iterator[None]:
    """Within the block, JAX reports the mesh's devices and no others, as chips of this kind."""
    devices = sorted(mesh.devices.flat, key=lambda device: device.id)
    listing: patching.Replacements = {
        (jax, "devices"): lambda *_, **__: list(devices),
        (jax, "local_devices"): lambda *_, **__: list(devices),
        (jax, "device_count"): lambda *_, **__: len(devices),
        (jax, "local_device_count"): lambda *_, **__: len(devices),
        (jax, "make_mesh"): queries.with_all_devices,
        (mesh_utils, "create_device_mesh"): queries.with_all_devices,
        (mesh_utils, "create_hybrid_device_mesh"): queries.with_all_devices,
    }
    with (
        _CACHE_KEY((chip.device_kind, len(devices))),
        patches.disguised_as(chip),
        patching.replaced(listing, all_threads=False),
        kernels.runnable_eagerly(),
    ):
        yield


class Built:
    """What a `build` returns for one mesh. Leaves of `args` that are no arrays stay constants."""

    def __init__(
        self,
        build: building.Build,
        mesh: Mesh,
        chip: FakeDevice,
        *,
        enters_mesh: bool,
        has_capacity: bool = True,
    ) -> None:
        """A program that makes a mesh of its own cannot be traced with `enters_mesh`.

        Without `has_capacity`, every `moe.route` keeps all its tokens.
        """
        self.mesh, self._chip, self._has_capacity = mesh, chip, has_capacity
        self._mesh_context = (
            functools.partial(current_mesh.entered, mesh) if enters_mesh else nullcontext
        )
        self._shard_maps = lost_lines.ShardMapLines()
        self._identity = object()
        #: The calls of `moe.route` whose capacity was left out.
        self.capacities: list[Location] = []
        self.again = functools.partial(Built, build, mesh, chip, enters_mesh=enters_mesh)
        with self._tracing():
            self._fn, self._args = building.called(build, mesh, op=OP)

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._mesh_context())
            stack.enter_context(on_slice(self.mesh, self._chip))
            stack.enter_context(enabling.enabled())
            stack.enter_context(self._shard_maps.recorded())
            stack.enter_context(lost_lines.rules_kept())
            if not self._has_capacity:
                moe = sys.modules["xlaops.moe"]
                stack.enter_context(_CACHE_KEY(self._identity))
                stack.enter_context(patching.replaced({(moe, "route"): self._route_all}))
            yield

    def _route_all(self, route: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if options.pop("capacity", None) is not None:
            frames = reversed(list(traceback.walk_stack(None)))
            self.capacities.append(locations.locate(locations.stack_of_frames(frames)))
        return route(*args, **options)

    @functools.cached_property
    def step(self) -> TracedStep:
        with self._tracing():
            # A float may follow the mesh, as `1 / mesh.size` does, so each run keeps its own.
            step = tracing.Call(self._fn, self._args, op=OP, traces_floats=False).trace()
            current_mesh.require_no_other(step.jaxpr.jaxpr)
        return step

    def checked(self) -> Findings:
        """Runs `check`, which can explain some failures to trace and raises the others."""
        try:
            step = self.step
        except Exception as error:
            if current_mesh.is_in_the_way(error):
                raise
            with self._tracing():
                findings = check.check(self._fn, *self._args)
            if any(finding.severity == "error" for finding in findings):
                return findings
            raise
        with self._tracing():
            return check.findings_of_step(step)

    @functools.cached_property
    def program(self) -> Program:
        step = self.step
        with self._tracing():
            traced, names = preparing.prepared(step)
        values = *traced.consts, *(value for _, value in step.inputs)
        return Program(
            mesh=self.mesh,
            chip=self._chip,
            mesh_context=self._mesh_context,
            traced=traced,
            shardings=[self._on_mesh(getattr(value, "sharding", None)) for value in values],
            names=names,
            shard_maps=self._shard_maps,
        )

    def _on_mesh(self, sharding: object) -> NamedSharding | None:
        if not isinstance(sharding, NamedSharding):
            return None
        mesh = sharding.mesh if isinstance(sharding.mesh, Mesh) else self.mesh
        return preparing.summed(NamedSharding(mesh, sharding.spec))
