"""Keeps a program that may hang from being started. A CPU device that waits in vain aborts."""

from jax.extend.core import ClosedJaxpr

from xlaops._check.facts.lattice import PLAIN
from xlaops._check.rules import divergent_collective
from xlaops._check.steps import all_steps
from xlaops._check.walk import Walker
from xlaops._compare.rules import not_compared
from xlaops._diagnostics.findings import Finding, Findings, one_for_each_line
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import stacks

_RULE = divergent_collective.RULE


def of_check(checked: Findings, source: Location | None) -> list[Finding]:
    """Returns `check`'s findings if they forbid a run, and else none."""
    if any(finding.severity == "error" for finding in checked):
        return list(checked)
    return [*checked, _not_run(source)] if any(x.rule == _RULE for x in checked) else []


def of_unknowns(closed: ClosedJaxpr, source: Location | None) -> list[Finding]:
    """Names the values that `check` could not follow, and that decide whether a collective runs."""
    steps = all_steps(
        Walker(stacks.locator_for(closed)).walk(
            closed, [PLAIN] * len(closed.jaxpr.invars), (), None
        )
    )
    problem = "this decides whether a collective runs, and the devices may not agree on it"
    fix = f"agree on it first, as with lax.pmax, or mark the line `# xlaops: accept[{_RULE}]`"
    found = Findings(
        one_for_each_line(
            Finding(_RULE, "warning", problem, unknown.line, fix)
            for unknown in divergent_collective.check(list(steps))
            if not isinstance(unknown, Finding)
        )
    )
    return [*found, _not_run(source)] if found else []


def _not_run(source: Location | None) -> Finding:
    return not_compared.nothing_compared("the program may hang, so it was not run", source)
