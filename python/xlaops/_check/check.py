"""`xlaops.check`: from a function and its arguments to findings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xlaops._check import known_answers
from xlaops._check.facts import tables
from xlaops._check.facts.lattice import PLAIN, Facts
from xlaops._check.program import findings_of
from xlaops._check.rules import closed_over_global_array, specs
from xlaops._diagnostics import locations
from xlaops._diagnostics.findings import Finding, Findings
from xlaops._jax import self_test
from xlaops._program import failures, tracing, unfinished
from xlaops._program.tracing import Input, TracedStep

OP = "check"


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Findings:
    """Traces `fn(*args, **kwargs)` and gives a tuple of its faults, errors first. It runs nothing.

    The tuple also has `collectives`, how many were checked, and `not_followed`, the `path:line` of
    each value that could not be followed and that a verdict depended on.

    Arrays, floats, `jax.ShapeDtypeStruct`s and `TensorSpec`s are traced, and any other leaf is
    passed as it is. Meshes may be abstract. If tracing fails, the findings are those up to there,
    with an error that says why it stopped. If there are none, what `fn` raised is raised here.
    """
    findings, failure = attempt(fn, args, kwargs)
    if failure is None:
        return findings
    if not findings:
        raise failure
    message = f"tracing stopped with {failures.summary(failure)}. The rest was not checked"
    source = locations.locate(locations.stack_of_error(failure))
    return findings.plus(Finding("not_traced", "error", message, source))


def findings_of_step(step: TracedStep) -> Findings:
    """Checks a step that has been traced."""
    self_test.require_known_answers(known_answers.programs)
    findings = findings_of(
        step.jaxpr, _facts(step.inputs), default_source=step.definition, locator=step.locator
    )
    return findings.plus(*closed_over_global_array.find(step))


def findings_of_failure(frames: failures.Frames) -> Findings:
    """Checks what a script had traced when it failed."""
    findings = findings_of(so_far) if (so_far := unfinished.program(frames)) else Findings()
    return findings.plus(*filter(None, [specs.explained(frames)]))


def attempt(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> tuple[Findings, Exception | None]:
    """Returns the findings as far as `fn` was traced, and its error unless one explains it."""
    call = tracing.Call(fn, args, kwargs, op=OP)
    if isinstance(outcome := call.attempt(), TracedStep):
        return findings_of_step(outcome), None
    findings = Findings()
    if so_far := unfinished.program(outcome.frames):
        findings = findings_of(so_far, _facts(call.inputs), default_source=call.definition)
    explanation = specs.explained(outcome.frames)
    return (findings.plus(explanation), None) if explanation else (findings, outcome.error)


def _facts(inputs: Sequence[Input]) -> list[Facts]:
    return [Facts(is_counter=True) if _is_counter(value) else PLAIN for _, value in inputs]


def _is_counter(array: Any) -> bool:
    if not (tables.fits(array) and len(array.shape) == 1 and array.dtype.kind in "biu"):
        return False
    table = tables.of_constant(array, array)
    return table is not None and len(np.unique(table.rows)) == 1
