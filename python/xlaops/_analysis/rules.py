"""The rules about how values flow. Those about one collective's arguments are in the specs."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Literal

from xlaops._analysis.causes import Causes, disagreement
from xlaops._analysis.collectives import Axes, Collective, Members
from xlaops._analysis.findings import Findings, Place, line_of
from xlaops._analysis.values import Value

DIVERGENT = "divergent_collective"


class Site(NamedTuple):
    collective: Collective
    place: Place


def divergent_collective(
    findings: Findings, sites: Iterable[Site], predicate: Causes, control: Place
) -> None:
    """`sites` run where `predicate` says so, in the conditional or the loop `control`."""
    for collective, place in sites if predicate else ():
        members = collective.members
        if not (found := disagreement(predicate, members)):
            continue
        is_sure = not (found.is_doubtful or found.may_be_ring)
        is_loop = control[0].primitive.name == "while"
        what = "loop" if is_loop else "cond" if len(control[0].params["branches"]) < 3 else "switch"
        where = f" at {line}" if (line := line_of(control)) else ""
        first, second = found.ids
        other_fix = (
            "give every member the same number of steps"
            if is_loop
            else f"move the collective out of the {what} and choose with jnp.where"
        )
        message = (
            f"{collective.name} over {members} is under the {what}{where}, whose predicate "
            f"{'can' if is_sure else 'may'} differ between its members {first} and {second}. If "
            "one gets there and the other does not, the job hangs or gets wrong numbers. Fix: "
            f"agree on the predicate first, as with lax.pmax(..., {members}), or {other_fix}"
        )
        findings.add(DIVERGENT, "error" if is_sure else "warning", message, place)


def unreplicated_output(
    findings: Findings, aval: Any, value: Value, promised: Axes, place: Place
) -> None:
    """A `shard_map` that does not check says that its output is the same along `promised`."""
    found = {axis: disagreement(value.causes, Members((axis,))) for axis in promised}
    if broken := tuple(axis for axis, each in found.items() if each and not each.may_be_ring):
        along = Members(broken)
        message = (
            f"an output {aval.dtype}{list(aval.shape)} is declared replicated along {along}, but "
            "it can differ there, and with check_vma=False the caller silently gets one device's "
            f"value. Fix: reduce it, as with lax.psum(..., {along}), or name the axis in out_specs"
        )
        findings.add("unreplicated_output", "warning", message, place)


def gradient_summed_twice(
    findings: Findings, site: Site, operand: Value, neighbours: Sequence[Any]
) -> None:
    """`site` is a sum of the user's, among the equations `neighbours`."""
    members = site.collective.members
    for gradient in sorted(operand.gradients, key=lambda each: str(each.axis)):
        along = Members((gradient.axis,))
        if gradient.summed_at is None or gradient.axis not in members.axes:
            continue
        if gradient.axis[1] == 1 or disagreement(operand.causes, along):
            continue
        # The gradient of a total is right already, and a mean of equal values changes nothing.
        if gradient.is_of_total and _is_divided(site.place[0].outvars[0], neighbours):
            continue
        where = f" where it is used at {line}" if (line := line_of(gradient.summed_at)) else ""
        message = (
            f"this gradient is summed over {along} a second time: autodiff has summed it already, "
            f"since the argument is replicated{where}. The result is {gradient.axis[1]} times too "
            f"large. Fix: drop this {site.collective.name} or pmean, and differentiate "
            f"lax.pmean(loss, {along}) for a mean"
        )
        findings.add("gradient_summed_twice", "warning", message, site.place)


def _is_divided(variable: Hashable, equations: Sequence[Any]) -> bool:
    aliases = {variable}
    for equation in equations:
        if equation.invars and not isinstance(first := equation.invars[0], Literal):
            if first in aliases and equation.primitive.name in ("div", "mul"):
                return True
            if first in aliases and equation.primitive.name == "convert_element_type":
                aliases.add(equation.outvars[0])
    return False
