"""A warning. With `check_vma=True`, autodiff sums the gradient of a replicated argument over the
axis. The `pmean` that was right under `pmap` then leaves it too large by the size of the axis.

```pycon
>>> def loss(w, x):
...     return (w * x).mean()
>>> def mean_loss(w, x):
...     return lax.pmean(loss(w, x), "i")
>>> rules(lambda x: lax.pmean(jax.grad(loss)(1.0, x), "i"), out=P(), check_vma=True)
[('warning', 'gradient_summed_twice')]
>>> rules(lambda x: jax.grad(mean_loss)(1.0, x), out=P(), check_vma=True)
[]
```
"""

from collections.abc import Iterator, Sequence

from jax.extend.core import Literal
from jax.extend.core import primitives as p

from xlaops._check.collectives import Collective, Kind, Members
from xlaops._check.facts.differences import disagreement
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Step
from xlaops._diagnostics.findings import Finding

RULE = "gradient_summed_twice"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in steps:
        is_sum = step.collective and step.collective.kind in (Kind.SUM, Kind.SUM_SCATTER)
        if step.collective and is_sum and step.operands[0].gradients and not step.is_backward:
            yield from _check_sum(step, step.collective)


def _check_sum(step: Step, collective: Collective) -> Iterator[Finding | Origin]:
    operand = step.operands[0]
    for gradient in sorted(operand.gradients, key=str):
        (_, size), along = gradient.axis, Members((gradient.axis,))
        if gradient.summed_at is None or gradient.axis not in collective.members.axes or size == 1:
            continue
        if found := disagreement(operand.differences, along):
            yield from found.not_followed
            continue
        # The gradient of a total is right already, and a mean of equal values changes nothing.
        if gradient.is_of_total and _is_divided(step):
            continue
        where = (
            f" where it is used at {line.described}" if (line := gradient.summed_at.line) else ""
        )
        message = (
            f"this gradient is summed over {along} a second time: autodiff has summed it already, "
            f"since the argument is replicated{where}. The result is {size} times too large"
        )
        fix = (
            f"drop this {collective.name} or pmean, and differentiate lax.pmean(loss, {along}) for "
            "a mean"
        )
        yield Finding(RULE, "warning", message, step.line, fix)


def _is_divided(step: Step) -> bool:
    aliases = {step.equation.outvars[0]}
    for equation in step.region.jaxpr.eqns:
        first = next(iter(equation.invars), None)
        if isinstance(first, Literal) or first not in aliases:
            continue
        if equation.primitive in (p.div_p, p.mul_p):
            return True
        if equation.primitive is p.convert_element_type_p:
            aliases.add(equation.outvars[0])
    return False
