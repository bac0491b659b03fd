"""`xlaops.compare`: from a `build` and a mesh to findings."""

import dataclasses
import functools
import logging
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from xlaops._check.rules import shared_random_draw
from xlaops._compare import DEFAULT_TOPOLOGY, hangs, known_answers
from xlaops._compare.comparison import Comparison, Uncapped
from xlaops._compare.rules import depends_on_mesh, not_compared, wrong_value
from xlaops._compare.run import builds, memory
from xlaops._compare.run.arguments import Inputs
from xlaops._compare.run.builds import Built
from xlaops._compare.run.faults import RunFault
from xlaops._compare.run.programs import OP, Program
from xlaops._diagnostics import findings, locations, progress, units
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._fake_devices.devices import FakeDevice
from xlaops._jax import current_mesh, self_test
from xlaops._native import refusal
from xlaops._ops.experts.placement import arrivals_p
from xlaops._program import failures, meshes, topologies

_LOG = logging.getLogger("xlaops.compare")
_LOG.addHandler(logging.NullHandler())


class Findings(findings.Findings):
    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "()"


def compare(
    build: Callable[..., Any],
    mesh: Mapping[str, int],
    *,
    reference: Callable[..., Any] | None = None,
    explicit: bool = False,
    rtol: float | None = None,
    seed: int = 0,
    topology: str | None = None,
) -> Findings:
    """Runs a program on a mesh of CPU devices and on one device, and says where the two part.

    No findings means that all results agree, on every device that holds a copy, and that the
    arguments reached every branch and mask. Both programs run in float64, and see a TPU wherever
    they ask. One that `check` says can hang is not started.

    Args:
        build: Takes a `Mesh` and returns `(fn, args)`. Abstract arguments are drawn.
        mesh: The size of each axis, as in `{"data": 2, "model": 4}`.
        reference: The `build` to run on one device, if not the same.
        explicit: Whether the mesh's axes are explicit.
        rtol: How far an element may be off, relative to its own size plus its array's median
            size. By default it may be off by no more than rounding in float64 explains.
        seed: For the arguments that are drawn.
        topology: A slice of the TPU that the program is to see, such as `"v5p-128"`. Only its kind
            of chip matters, so it need not have the mesh's size. The default is a v6e.

    Returns:
        A tuple of findings, errors first. Those that a comment accepts are in its `accepted`.

    Raises:
        InvalidArgumentError: The process has too few CPU devices, the arguments' shapes follow the
            mesh, the build fails on one device alone, or the program is too large for this machine.
    """
    sizes = meshes.sizes_of(mesh, op=OP)
    _require_options(build, reference, explicit, rtol, seed)
    chip = topologies.parse(DEFAULT_TOPOLOGY if topology is None else topology, op=OP).devices[0]
    _require_devices(math.prod(sizes.values()))
    self_test.require_known_answers(_known_answers)
    kept = _compare(
        build, sizes, chip=chip, reference=reference, explicit=explicit, rtol=rtol, seed=seed
    )
    if "PYTEST_CURRENT_TEST" in os.environ:
        # pytest cuts a long `repr` short, but shows the log of a failed test whole.
        for finding in kept:
            _LOG.warning("%s", finding)
    return kept


def _known_answers() -> self_test.KnownAnswers:
    chip = topologies.parse(DEFAULT_TOPOLOGY, op=OP).devices[0]
    return known_answers.programs(functools.partial(_compare, chip=chip))


def _compare(
    build: Callable[..., Any],
    sizes: dict[str, int],
    *,
    chip: FakeDevice,
    reference: Callable[..., Any] | None,
    explicit: bool = False,
    rtol: float | None = None,
    seed: int = 0,
) -> Findings:
    with progress.shown(f"xlaops compare: {units.mesh(sizes)}") as task:
        task.stage("tracing")
        whole, single = (
            meshes.cpu_mesh(x, explicit=explicit) for x in (sizes, dict.fromkeys(sizes, 1))
        )
        with builds.on_slice(whole, chip):
            memory.require_room_for_arguments(build, whole)

        def run(enters_mesh: bool) -> list[Finding]:
            return _findings(
                Built(build, whole, chip, enters_mesh=enters_mesh),
                functools.partial(Built, reference or build, single, chip, enters_mesh=enters_mesh),
                is_rewrite=reference is not None,
                rtol=rtol,
                seed=seed,
                source=locations.definition_of(build),
                report_progress=task.stage,
            )

        try:
            return Findings(run(enters_mesh=True))
        except ValueError as error:
            if not current_mesh.is_in_the_way(error):
                raise
        return Findings(run(enters_mesh=False))


def _findings(
    sharded: Built,
    build_reference: Callable[[], Built],
    *,
    is_rewrite: bool,
    rtol: float | None,
    seed: int,
    source: Location,
    report_progress: Callable[[str], None],
) -> list[Finding]:
    other = "in the reference" if is_rewrite else "on one device"
    checked = sharded.checked()
    if found := hangs.of_check(checked, source):
        return found
    if checked.not_followed and (found := hangs.of_unknowns(sharded.step.jaxpr, source)):
        return found
    reference = build_reference() if is_rewrite else _on_one_device(build_reference)
    inputs = Inputs(sharded, reference, other, seed)
    _require_a_pair(sharded.program, reference.program, other)
    comparison = Comparison(
        sharded=sharded.program,
        reference=reference.program,
        inputs=inputs,
        is_rewrite=is_rewrite,
        rtol=rtol,
        source=source,
        report_progress=report_progress,
        uncapped=functools.partial(_uncapped, sharded, reference),
    )
    try:
        with np.errstate(all="ignore"):
            found = comparison.findings()
    except RunFault as fault:
        return [dataclasses.replace(fault.finding, source=fault.finding.source or source)]
    if found and found[0].rule == wrong_value.RULE:
        _require_same_constants(sharded, reference)
        for name in inputs.overruled[:1]:
            note = f"Both runs took the mesh's {name}, though build gives it other values {other}"
            found[0] = dataclasses.replace(found[0], problem=f"{found[0].problem}. {note}")
    if any(finding.rule == depends_on_mesh.RULE for finding in found):
        # No run can judge the draws, but `check` can.
        found += [finding for finding in checked if finding.rule == shared_random_draw.RULE]
    if not is_rewrite and not sharded.program.is_sharded:
        found.append(not_compared.nothing_sharded(source))
    return found


def _on_one_device(build: Callable[[], Built]) -> Built:
    """The same build has worked on the mesh, so the user may not know why it runs again."""
    try:
        (built := build()).step  # noqa: B018
    except Exception as error:
        if current_mesh.is_in_the_way(error):
            raise
        line = locations.locate(locations.stack_of_error(error))
        cause = ": ".join(filter(None, (line.described, failures.summary(error))))
        raise refusal(
            OP,
            "one_device",
            "the program works on the mesh, but not on the one device that it is compared with:"
            f" {cause}. If it needs several shards, give a build for one device with --reference,"
            " or with reference= in Python",
        ) from error
    return built


def _uncapped(*both: Built) -> Uncapped | None:
    if not any(x.primitive is arrivals_p for built in both for x in built.program.equations):
        return None
    sharded, reference = (built.again(has_capacity=False) for built in both)
    try:
        programs = sharded.program, reference.program
    except (TypeError, ValueError):
        # The step has its capacity in other shapes too, so the drops cannot be told from a fault.
        return None
    lines = [*sharded.capacities, *reference.capacities]
    return Uncapped(*programs, lines[0]) if lines else None


def _require_same_constants(sharded: Built, reference: Built) -> None:
    """Weights that `build` draws anew on each call, and closes over, make two other programs."""

    def arrays(built: Built) -> list[bytes]:
        return [array.tobytes() for array in built.program.widened.constants if array.size > 1]

    if arrays(sharded) != arrays(reference) and arrays(reference) != arrays(reference.again()):
        raise refusal(
            OP,
            "constants",
            "the step closes over arrays to which build gives other values on each call, so the two"
            " runs cannot agree. Pass them in args, or seed their generator inside build",
        )


def _require_options(build: Any, reference: Any, explicit: Any, rtol: Any, seed: Any) -> None:
    is_rtol = isinstance(rtol, numbers.Real) and 0 <= float(rtol) < math.inf
    is_seed = isinstance(seed, numbers.Integral) and int(seed) >= 0
    for name, value, is_valid, wanted in (
        ("build", build, callable(build), "a function"),
        ("reference", reference, reference is None or callable(reference), "a function"),
        ("explicit", explicit, isinstance(explicit, bool), "True or False"),
        ("rtol", rtol, rtol is None or is_rtol, "a finite number that is not negative"),
        ("seed", seed, is_seed, "an integer that is not negative"),
    ):
        if not is_valid:
            raise refusal(OP, "type", f"{name} must be {wanted}, got {repr(value)[:100]}")


def _require_devices(count: int) -> None:
    if count > (present := len(jax.devices("cpu"))):
        raise refusal(
            OP,
            "devices",
            f"the mesh needs {count} CPU devices and this process has {present}. Set"
            f" JAX_NUM_CPU_DEVICES={count} before JAX starts, or use the command `xlaops compare`,"
            " which makes its own",
        )


def _require_a_pair(sharded: Program, reference: Program, other: str) -> None:
    if len(sharded.names) != len(reference.names):
        counts = f"{len(sharded.names)} arrays on the mesh and {len(reference.names)} {other}"
        raise refusal(OP, "results", f"the program gives {counts}. Both must give the same")
    if reference.is_sharded:
        message = "the program is sharded even when its mesh has one device"
        raise refusal(OP, "mesh", f"{message}. Make build take all its devices from the mesh")
