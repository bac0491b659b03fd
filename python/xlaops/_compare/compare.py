"""`xlaops.compare`: from a `build` and a mesh to findings."""

import dataclasses
import logging
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from xlaops._check.check import check
from xlaops._check.rules import shared_random_draw
from xlaops._compare import blind_spots, hangs
from xlaops._compare.comparison import INTENDED, WRONG, Comparison
from xlaops._compare.run import arguments, memory
from xlaops._compare.run.programs import OP, Built, Program
from xlaops._diagnostics import findings, locations, progress
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._jax import current_mesh
from xlaops._native import refusal
from xlaops._program import meshes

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
) -> Findings:
    """Runs a program on a mesh of CPU devices and on one device, and says where the two part.

    No findings means that all results agree, on every device that holds a copy. Both programs run
    with their narrow floats widened to float32. One that `check` says can hang is not started.

    Args:
        build: Takes a `Mesh` and gives `(fn, args)`. Abstract arguments are drawn.
        mesh: The size of each axis, as in `{"data": 2, "model": 4}`.
        reference: The `build` to run on one device, if not the same.
        explicit: Whether the mesh's axes are explicit.
        rtol: How far an element may be off, relative to its own size plus its array's typical
            size. By default that is measured, from how a small change of the inputs grows.
        seed: For the arguments that are drawn.

    Returns:
        A tuple of findings, errors first. Those that a comment accepts are in its `accepted`.

    Raises:
        InvalidArgumentError: The process has too few CPU devices, the arguments' shapes follow the
            mesh, or the program is too large for this machine.
    """
    sizes = meshes.sizes_of(mesh, op=OP)
    _require_options(build, reference, explicit, rtol, seed)
    _require_devices(math.prod(sizes.values()))
    subject = ",".join(f"{name}={size}" for name, size in sizes.items())
    with progress.shown(f"xlaops compare: {subject}") as task:
        tell = task.stage
        tell("tracing")
        both = [meshes.cpu_mesh(x, explicit=explicit) for x in (sizes, dict.fromkeys(sizes, 1))]
        memory.require_room_for_arguments(build, both[0])

        def run(is_entered: bool) -> list[Finding]:
            ours = Built(build, both[0], is_entered=is_entered)
            theirs = Built(reference or build, both[1], is_entered=is_entered)
            return _compare(
                ours, theirs, bool(reference), rtol, seed, locations.definition_of(build), tell
            )

        try:
            found = run(is_entered=True)
        except ValueError as error:
            if not current_mesh.is_in_the_way(error):
                raise
            found = run(is_entered=False)
    kept = Findings(found)
    if "PYTEST_CURRENT_TEST" in os.environ:
        # pytest cuts a long `repr` short, but shows the log of a failed test whole.
        for each in kept:
            _LOG.warning("%s", each)
    return kept


def _compare(
    ours: Built,
    theirs: Built,
    is_rewrite: bool,
    rtol: float | None,
    seed: int,
    source: Location,
    tell: Callable[[str], None],
) -> list[Finding]:
    other = "in the reference" if is_rewrite else "on one device"
    arguments.require_equal_shapes(ours, theirs, other)
    with ours.entered():
        checked = check(ours.fn, *ours.args)
    if found := hangs.of_check(checked, source):
        return found
    programs = ours.traced(), theirs.traced()
    if checked.not_followed and (found := hangs.of_unknowns(programs[0].closed, source)):
        return found
    _require_equal_results(*programs, other)
    if programs[1].is_sharded:
        message = "the program is sharded even when its mesh has one device"
        raise refusal(OP, "mesh", f"{message}. Make build take all its devices from the mesh")
    tell("compiling")
    memory.require_room_for_runs(*programs)
    comparison = Comparison(*programs, is_rewrite, rtol, source, tell)
    with np.errstate(all="ignore"):
        found = comparison.findings(arguments.attempts(ours, theirs, programs[1], seed))
    if found and found[0].rule == WRONG and (name := arguments.first_unequal(ours, theirs)):
        note = f". Both runs took the mesh's {name}, though build gives it other values {other}"
        found[0] = dataclasses.replace(found[0], problem=found[0].problem + note)
    if any(each.rule == INTENDED for each in found):
        # No run can judge draws, but their trace can be.
        found += [each for each in checked if each.rule == shared_random_draw.RULE]
    if not is_rewrite and not programs[0].is_sharded:
        message = "nothing is sharded on this mesh, so the program was only compared with itself"
        found.append(blind_spots.warning(message, source))
    return found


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


def _require_equal_results(ours: Program, theirs: Program, other: str) -> None:
    if len(ours.names) != len(theirs.names):
        counts = f"{len(ours.names)} arrays on the mesh and {len(theirs.names)} {other}"
        raise refusal(OP, "results", f"the program gives {counts}. Both must give the same")
