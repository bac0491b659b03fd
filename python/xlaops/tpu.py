"""What a program would do on a slice of TPUs, with none attached."""

import math as _math
from collections import abc as _abc
from typing import Any as _Any

import jax as _jax
import numpy as _np
from jax.experimental import topologies as _topologies

from xlaops._check.program import findings_of as _findings_of
from xlaops._inspect import hlo as _hlo
from xlaops._inspect import inspection as _inspection
from xlaops._inspect.plan import attempts as _attempts
from xlaops._inspect.plan import planning as _planning
from xlaops._inspect.plan import settings as _settings
from xlaops._inspect.plan.outcomes import Rejection
from xlaops._inspect.plan.planning import Ranking
from xlaops._inspect.report.report import Buffer, Collective, Memory, Report
from xlaops._jax import libtpu as _libtpu
from xlaops._native import TensorSpec as _TensorSpec
from xlaops._native import refusal as _refusal
from xlaops._ops.replicas import axes as _axes
from xlaops._ops.replicas import staging as _staging
from xlaops._program import meshes as _meshes
from xlaops._program import topologies as _slices
from xlaops._program.tracing import without_divergence_warnings as _without_warnings

__all__ = ["Buffer", "Collective", "Memory", "Ranking", "Rejection", "Report"]
__all__ += ["compile", "inspect", "mesh", "plan"]

_OP = "tpu.compile"


def mesh(
    topology: str, axes: _abc.Mapping[str, int], *, slices: int = 1, explicit: bool = False
) -> _jax.sharding.Mesh:
    """Makes a mesh on a TPU slice such as `"v5e:4x4"` or `"v5p-128"`, with no TPU or libtpu.

    A program is traced and lowered for its devices as for real ones, but no array can be put on
    them: describe arguments with `jax.ShapeDtypeStruct`. `axes` gives each axis's size, and the
    first spans the `slices`. They are automatic unless `explicit`.

    Raises:
        InvalidArgumentError: The topology is unknown, or the axes do not cover its devices.
    """
    found = _slices.parse(topology, slices, op="tpu.mesh")
    return _meshes.tpu_mesh(found, axes, explicit=explicit, op="tpu.mesh")


def inspect(fn: _abc.Callable[..., _Any] | _jax.stages.Lowered, /, *args: _Any) -> Report:
    """Estimates the memory, traffic and time of `fn(*args)` on each device of a `tpu.mesh`.

    `fn` is a function, a jitted one, or a `Lowered` with no `args`. The arguments are pytrees of
    `jax.ShapeDtypeStruct`s with shardings on the mesh. XLA partitions the program in a child
    process. Nothing is compiled or run, and libtpu is not used. A program that does not fit, or in
    which `xlaops.check` finds an error, still gets a report.

    Raises:
        InvalidArgumentError: The program is on no mesh from `tpu.mesh`.
        RuntimeError: XLA cannot partition the program, or this version of JAX is not supported.
    """
    return _inspection.inspect(fn, args)


def plan(
    build: _abc.Callable[..., _Any],
    topology: str,
    axes: _abc.Sequence[str] | _abc.Mapping[str, int | None],
    *,
    slices: int = 1,
    explicit: bool = False,
    options: _abc.Mapping[str, _abc.Iterable[_Any]] | None = None,
    skip: bool = True,
    jobs: int | None = None,
) -> Ranking:
    """Inspects `build(mesh) -> (fn, args)` for every way to size the `axes` on a TPU slice.

    If `axes` is a dict, an axis with a size keeps it. `options={"batch": [2, 4]}` also tries
    `build(mesh, batch=2)` and `build(mesh, batch=4)` on each mesh. With `skip`, a setting is not
    inspected if the results of others show that it cannot fit or win. `build` is called in up to
    `jobs` processes, by default one for each core.

    Returns:
        The report of each setting that builds. Those that fit come first, and among them the
        fastest, or with `options` the one of highest `utilization`. Its `rejected` says why each
        setting fails that does.

    Raises:
        InvalidArgumentError: The topology, the axes or the options are wrong, or `build` is no such
            function.
        Exception: No setting builds, and this is what the first one raised.
    """
    found = _slices.parse(topology, slices, op=_attempts.OP)
    meshes = _settings.meshes(found, _attempts.axes_of(axes), op=_attempts.OP)
    settings = _settings.combined(meshes, {} if options is None else options, op=_attempts.OP)
    attempts = _attempts.BuildAttempts(build, found, explicit)
    return _planning.plan(attempts, settings, jobs=jobs, skips=skip).ranking


def compile(
    fn: _abc.Callable[..., _Any],
    *specs: _Any,
    topology: str,
    axis_name: _abc.Hashable = _axes.DEFAULT_AXIS,
) -> Report:
    """Compiles `replicate(fn, n)` for the `n` devices of a TPU slice such as `"v5e:2x4"`.

    `specs` are the arguments of one replica: pytrees of `TensorSpec`s or arrays.

    Raises:
        InvalidArgumentError: An op, a spec or the topology is wrong, or `xlaops.check` finds an
            error, whose rule is the `constraint`. The compiler has not run.
        MemoryError: The program does not fit on a chip.
        ImportError: libtpu is not installed.
    """
    if not callable(fn):
        raise _refusal(_OP, "type", f"fn must be a function, got {type(fn).__name__}")
    leaves, tree = _jax.tree.flatten((specs, {}))
    shapes = list(map(_known_shape, leaves))
    mesh = _jax.sharding.Mesh(_np.array(_devices(topology)), (axis_name,))
    sharding = _jax.sharding.NamedSharding(mesh, _jax.sharding.PartitionSpec(axis_name))
    structs = [
        _jax.ShapeDtypeStruct((mesh.size, *shape), leaf.dtype, sharding=sharding)
        for leaf, shape in zip(leaves, shapes, strict=True)
    ]
    program = _staging.stage(fn, mesh.size, _axes.Binding(axis_name, None))
    layout = _staging.Layout(tree, (True,) * len(leaves))
    with _without_warnings():
        traced = program.trace(layout, mesh, *structs)
    findings = _findings_of(traced.jaxpr)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise _refusal(_OP, errors[0].rule, "\n".join(map(str, errors)))
    lowered = traced.lower(lowering_platforms=("tpu",))
    try:
        compiled = lowered.compile()
    except _jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        cause = str(error).split("\n")[0].removeprefix("RESOURCE_EXHAUSTED: ")[:500]
        raise MemoryError(f"the program does not fit on a chip of {topology}: {cause}") from error
    hlo = compiled.as_text()
    collectives = tuple(_hlo.collectives(hlo, mesh.size))
    memory = _memory(compiled.memory_analysis())
    return Report(topology, mesh.size, collectives, memory, hlo, tuple(findings))


def _known_shape(spec: _Any) -> tuple[int, ...]:
    shape = getattr(spec, "shape", None)
    if shape is None or None in shape or not hasattr(spec, "dtype"):
        shown = spec if isinstance(spec, _TensorSpec) else type(spec).__name__
        message = f"each spec must be a TensorSpec or an array of known shape, got {shown}"
        raise _refusal(_OP, "shape", message)
    if _math.prod(shape) >= 1 << 40:
        raise MemoryError(f"an argument of shape {shape} does not fit on any chip")
    return tuple(shape)


def _devices(topology: str) -> list[_Any]:
    name = str(_slices.parse(topology, op=_OP))
    if not _libtpu.has_libtpu():
        raise ImportError(
            "xlaops.tpu needs libtpu, which exists for Linux on x86-64: install xlaops with its "
            "`tpu` extra, or run `pip install 'jax[tpu]'`"
        )
    _libtpu.prepare_for_compiling()
    try:
        return list(_topologies.get_topology_desc(name, "tpu").devices)
    except RuntimeError as error:
        if "lockfile" in str(error) or "already in use" in str(error):
            raise RuntimeError("libtpu serves one process at a time, and another has it") from error
        cause = str(error).split("\n")[0][:300].rstrip(".")
        raise _slices.unknown(topology, cause, op=_OP) from error


def _memory(analysis: _Any) -> Memory:
    parts = (
        analysis.argument_size_in_bytes,
        analysis.output_size_in_bytes,
        analysis.temp_size_in_bytes,
        analysis.generated_code_size_in_bytes,
    )
    return Memory(*parts, total=sum(parts) - analysis.alias_size_in_bytes)
