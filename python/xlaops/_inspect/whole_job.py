"""Reports on a script's whole job: its step, the arrays beside it, and the calls before it.

This runs in the script's own process.
"""

from collections.abc import Iterator
from dataclasses import replace

import jax
from jax.extend.core import ClosedJaxpr

from xlaops._check import scripts as checking
from xlaops._diagnostics.findings import Finding
from xlaops._fake_devices import shardings
from xlaops._inspect import inspection
from xlaops._inspect.estimate import memory
from xlaops._inspect.kept import with_arrays
from xlaops._inspect.partitioner.partitioning import Partitioner
from xlaops._inspect.report.report import Buffer, Memory, Report, Step, Unseen, with_findings
from xlaops._inspect.rules import does_not_fit, earlier_call_does_not_fit
from xlaops._jaxpr import walk
from xlaops._program.scripts.recording import Called, Recording

#: A call is not estimated if all its arrays, whole and alive at once, fit this many times over.
_SURELY_FITS = 1.5
_MAX_OVERFLOWS = 3


def report(recording: Recording) -> Report | checking.Checked:
    """Gives only what was found so far if the script did not get to its step."""
    before = checking.findings_before_step(recording)
    step, traced = recording.step, recording.traced_step
    with Partitioner() as partitioner:
        if step and traced:
            with step.call.entered():
                found = inspection.inspect(traced, (), step.mesh, partitioner)
        overflows = list(_overflows(recording, partitioner))
    earlier = checking.merged(before).plus(*overflows)
    if not step or not traced:
        return checking.Checked(earlier, recording.notes)
    found = _with_kept_arrays(found, recording)
    verdicts = [found.fits, *(False if x.severity == "error" else None for x in overflows)]
    unseen = [Unseen(*note) for note in recording.notes]
    unseen += [Unseen("a value that check could not follow", line) for line in earlier.not_followed]
    found = replace(
        found,
        fits=False if False in verdicts else None if None in verdicts else True,
        step=Step(step.name, recording.line_of(step.traceback) or None, not overflows),
        unseen=(*unseen, *_left_out(recording, step), *found.unseen),
    )
    return with_findings(found, *earlier, *earlier.accepted, *does_not_fit.of_kept_arrays(found))


def _left_out(recording: Recording, step: Called) -> Iterator[Unseen]:
    if step.mesh.size < (count := recording.topology.device_count):
        yield Unseen(f"the slice's other devices: the step runs on {step.mesh.size} of {count}")
    if recording.was_asked_for_process_index and jax.process_count() > 1:
        yield Unseen("what processes other than the first do: check plays one of them")
    yield Unseen("what the script does after its first step, such as evaluating and saving")


def _with_kept_arrays(report: Report, recording: Recording) -> Report:
    kept = [
        Buffer(x.per_device, x.type_name, name or recording.line_of(x.traceback) or None, "kept")
        for x, name in recording.kept
    ]
    return with_arrays(report, kept)


def _with_more(needed: Memory, kept: int) -> Memory:
    return replace(needed, kept=needed.kept + kept, total=needed.total + kept)


def _overflows(recording: Recording, partitioner: Partitioner) -> Iterator[Finding]:
    """Gives the first few calls that do not fit. On real devices the first would end the job."""
    limit, lines = recording.topology.chip.bytes_limit, set[str]()
    for called in recording.calls.values():
        room = limit - called.bytes_beside
        if not called.takes_memory or _SURELY_FITS * _upper_bound(called.call.jaxpr) < room:
            continue
        if (line := recording.line_of(called.traceback)) in lines:
            continue
        recording.subject = called
        needed = _with_more(_estimate(called, partitioner), called.bytes_beside)
        if not (fits := memory.fits(needed)):
            sizes = {"needed": needed.total, "beside": needed.kept, "limit": limit}
            yield earlier_call_does_not_fit.finding(
                called.name, line, **sizes, is_certain=fits is False
            )
            lines.add(line)
            if len(lines) == _MAX_OVERFLOWS:
                return
    if (placed := recording.overflow) and (
        line := recording.line_of(placed.traceback)
    ) not in lines:
        sizes = {"needed": placed.bytes, "beside": placed.bytes_beside, "limit": limit}
        yield earlier_call_does_not_fit.finding(placed.operation, line, **sizes, is_certain=True)


def _upper_bound(program: ClosedJaxpr) -> int:
    variables = [*program.jaxpr.invars]
    variables += [result for equation in walk.equations(program) for result in equation.outvars]
    return sum(shardings.byte_count(variable.aval) for variable in variables)


def _estimate(called: Called, partitioner: Partitioner) -> Memory:
    with called.call.entered():
        return inspection.inspect(called.traced(), (), called.mesh, partitioner).memory
