"""All the findings of a traced program: one walk, then each rule."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir

from xlaops._check.collectives import Axes
from xlaops._check.facts import PLAIN, Facts
from xlaops._check.rules import RULES
from xlaops._check.steps import all_steps
from xlaops._check.walk import Walker
from xlaops._diagnostics.findings import Fault, Findings, is_accepted, one_for_each_line
from xlaops._diagnostics.lines import Line
from xlaops._jaxpr import jaxprs

#: Computes nothing. It keeps what was found in a program whose evidence a `vmap` is about to erase.
note_p = Primitive("xlaops_note")
note_p.multiple_results = True
note_p.def_impl(lambda **_: [])
note_p.def_abstract_eval(lambda **_: [])
mlir.register_lowering(note_p, lambda context, **_: [])


def findings_of(
    closed: Any,
    operands: Sequence[Facts] = (),
    axes: Axes = (),
    *,
    default_source: str | None = None,
) -> Findings:
    """The faults of a jaxpr, inside the named `axes`."""
    if len(operands) != (count := len(jaxprs.opened(closed)[0].invars)):
        operands = [PLAIN] * count
    steps = list(all_steps(Walker().walk(closed, operands, axes, None)))
    faults, lines = list[Fault](), [step.line.source for step in steps if step.is_unread]
    for each in (each for rule in RULES for each in rule.check(steps)):
        if isinstance(each, Fault):
            faults.append(each)
        else:
            lines.append(each.line.source)
    collectives = len({id(step.equation) for step in steps if step.collective})
    notes = {id(step.equation): step.equation for step in steps if step.name == note_p.name}
    for note in notes.values():
        noted = note.params["findings"]
        faults.extend(Fault(x.rule, x.severity, x.message, Line(x.source or "")) for x in noted)
        lines.extend(note.params["not_followed"])
        collectives += note.params["collectives"]
    placed = (x._replace(line=x.line or Line(default_source or "")) for x in faults)
    found = [each.as_finding() for each in one_for_each_line(placed)]
    accepted = list(filter(is_accepted, found))
    return Findings(
        (each for each in found if each not in accepted),
        collectives,
        (line or default_source or "<unknown>" for line in lines),
        accepted,
    )
