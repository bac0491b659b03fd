"""Inspects a `build` with one setting after another, and turns its failures into rejections."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from xlaops._diagnostics import bugs, locations
from xlaops._inspect import inspection
from xlaops._inspect.partitioner.partitioning import Partitioner
from xlaops._inspect.plan.outcomes import Outcome, Rejection, one_line
from xlaops._inspect.plan.settings import Setting
from xlaops._inspect.report.report import Report
from xlaops._jax.self_test import UnsupportedJaxError
from xlaops._native import InvalidArgumentError, refusal
from xlaops._program import building, meshes
from xlaops._program.topologies import Topology

OP = "tpu.plan"


class BuildAttempts:
    """One partitioner serves all the settings that a process tries."""

    def __init__(
        self,
        build: building.Build,
        topology: Topology,
        explicit: bool,
        load: Callable[[], building.Build] | None = None,
    ) -> None:
        """`load` gives a worker the `build` by running its file. Otherwise it gets a pickle."""
        self._build, self._topology, self._explicit, self._load = build, topology, explicit, load
        self._partitioner: Partitioner | None = None
        self.first_error: BaseException | None = None
        # A pickle imports its modules anew, and so misses what the caller has changed in them.
        self.may_differ_in_worker = not load

    def outcome(self, setting: Setting) -> Outcome:
        def inspect(fn: Any, *args: Any) -> Report:
            return inspection.inspect(fn, args, mesh, self._partitioner)

        self._partitioner = self._partitioner or Partitioner()
        mesh = meshes.tpu_mesh(self._topology, setting.mesh, explicit=self._explicit, op=OP)
        build = self._build
        if setting.options:
            build = functools.partial(build, **setting.options)
        try:
            return building.use(build, mesh, inspect, op=OP)
        # A program may refuse a setting in any way.
        except (Exception, SystemExit) as error:
            if not _is_fault_of_setting(error):
                raise
            self.first_error = self.first_error or error
            reason = one_line(f"{type(error).__name__}: {error}")
            source = locations.locate(locations.stack_of_error(error)) or None
            return Rejection(setting.mesh, reason, source, setting.options)

    def for_worker(self) -> Callable[[], "BuildAttempts"]:
        build, load, rest = self._build, self._load, (self._topology, self._explicit)
        return functools.partial(_in_worker, _jax_config(), load or (lambda: build), *rest)

    def close(self) -> None:
        if self._partitioner:
            self._partitioner.close()


def axes_of(axes: Any) -> dict[str, int | None]:
    """Checks a caller's list of names, or a dict in which None stands for any size."""
    if not isinstance(axes, Mapping):
        is_list = isinstance(axes, Iterable) and not isinstance(axes, str | set | frozenset)
        names = list(axes) if is_list else []
        is_named = names and all(isinstance(name, str) for name in names)
        if not is_named or len(set(names)) < len(names):
            message = "axes must be a list of different names, such as ['fsdp', 'tp']"
            raise refusal(OP, "axes", f"{message}; got {repr(axes)[:100]}")
        axes = dict.fromkeys(names)
    sizes = meshes.sizes_of({k: 1 if size is None else size for k, size in axes.items()}, op=OP)
    return {name: None if axes[name] is None else size for name, size in sizes.items()}


def _is_fault_of_setting(error: BaseException) -> bool:
    is_no_build = isinstance(error, InvalidArgumentError) and error.constraint == building.FORM
    return not (is_no_build or isinstance(error, UnsupportedJaxError) or bugs.is_in_xlaops(error))


def _jax_config() -> dict[str, Any]:
    return {name: value for name, value in jax.config.values.items() if name != "jax_platforms"}


def _in_worker(
    config: dict[str, Any], load: Callable[[], building.Build], topology: Topology, explicit: bool
) -> BuildAttempts:
    for name, value in _jax_config().items():
        if config.get(name, value) != value:
            jax.config.update(name, config[name])
    return BuildAttempts(load(), topology, explicit)
