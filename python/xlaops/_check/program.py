"""Finds all the faults of a traced program: one walk, and then each rule."""

from collections.abc import Sequence
from dataclasses import replace

from jax.extend.core import Primitive, primitives
from jax.interpreters import mlir

from xlaops._check.collectives import Axes
from xlaops._check.facts.lattice import PLAIN, Facts
from xlaops._check.rules import RULES
from xlaops._check.steps import Step, all_steps
from xlaops._check.walk import Walker
from xlaops._diagnostics.findings import Finding, Findings, one_for_each_line
from xlaops._diagnostics.locations import NOWHERE, Location, Locator
from xlaops._jaxpr import jaxprs, stacks
from xlaops._jaxpr.jaxprs import Body
from xlaops._jaxpr.primitives import REDUCTIONS, Family

_SUMMING = REDUCTIONS | Family(primitives.dot_general_p, primitives.conv_general_dilated_p)
#: Computes nothing. It carries the findings of a function whose collectives a `vmap` will erase.
note_p = Primitive("xlaops_note")
note_p.multiple_results = True
note_p.def_impl(lambda **_: [])
note_p.def_abstract_eval(lambda **_: [])
mlir.register_lowering(note_p, lambda context, **_: [])


def findings_of(
    closed: Body,
    operands: Sequence[Facts] = (),
    axes: Axes = (),
    *,
    default_source: Location = NOWHERE,
    locator: Locator | None = None,
) -> Findings:
    """Checks a jaxpr that runs inside the named `axes`."""
    if len(operands) != (count := len(jaxprs.opened(closed)[0].invars)):
        operands = [PLAIN] * count
    walker = Walker(locator or stacks.locator_for(closed))
    steps = list(all_steps(walker.walk(closed, operands, axes, None)))
    found, not_followed = list[Finding](), [step.line for step in steps if step.is_opaque]
    for outcome in (outcome for rule in RULES for outcome in rule.check(steps)):
        if isinstance(outcome, Finding):
            found.append(outcome)
        else:
            not_followed.append(outcome.line)
    collectives = len({id(step.equation) for step in steps if step.collective})
    notes = {id(step.equation): step.equation for step in steps if step.name == note_p.name}
    for note in notes.values():
        found.extend(note.params["findings"])
        not_followed.extend(note.params["not_followed"])
        collectives += note.params["collectives"]
    return Findings(
        one_for_each_line(replace(x, source=x.source or default_source) for x in found),
        collectives,
        (line or default_source or "<unknown>" for line in not_followed),
        _is_automatic(steps),
    )


def _is_automatic(steps: Sequence[Step]) -> bool:
    """Tells whether the program has no named axes, or sums over dimensions outside them."""
    outside = [step for step in steps if not step.region.axes]
    return len(outside) == len(steps) or any(step.primitive in _SUMMING for step in outside)
