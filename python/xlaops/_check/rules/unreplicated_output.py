"""A warning. With `check_vma=False`, or `out_axes=None` in a `pmap`, an output is declared
replicated but can differ among devices. The caller gets one device's value. A missing `psum`, or
one over the wrong axis, shows like this.

```pycon
>>> rules(lambda x: x.sum(), out=P())
[('warning', 'unreplicated_output')]
>>> rules(lambda x: lax.psum(x.sum(), "i"), out=P())
[]
```
"""

import itertools
from collections.abc import Iterator, Sequence

from xlaops._check.collectives import Members
from xlaops._check.facts.differences import Certainty, disagreement
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Region, Step
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import jaxprs, views

RULE = "unreplicated_output"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in steps:
        if isinstance(step.view, views.ShardMap) and not step.view.check_vma and step.inner:
            for position in range(len(step.view.out_specs)):
                yield from _check_output(step, step.view, position)


def _check_output(step: Step, view: views.ShardMap, position: int) -> Iterator[Finding | Origin]:
    region, spec = step.inner[0].region, view.out_specs[position]
    named = {*itertools.chain(*jaxprs.partitions(spec)), *spec.unreduced}
    broken = {}
    for axis in view.sizes.items():
        if axis[0] in named:
            continue
        if found := disagreement(region.results[position].differences, Members((axis,))):
            yield from found.not_followed
            if found.certainty >= Certainty.DOUBTFUL and not found.may_be_ring:
                broken[axis] = found.origin
    if not broken:
        return
    aval, along = jaxprs.type_of(region.jaxpr.outvars[position]), Members(tuple(broken))
    products = [
        partial.origin
        for partial in region.results[position].partial_sums
        if partial.axis in broken
    ]
    why = f"it comes from {min(broken.values())}"
    if products:
        why = f"each device has only a partial sum of {min(products)}"
    message = (
        f"an output {aval.dtype}{list(aval.shape)} is declared replicated along {along}, "
        f"but it can differ there: {why}. With check_vma=False the "
        f"caller silently gets one device's value"
    )
    fix = f"reduce it, as with lax.psum(..., {along}), or name the axis in out_specs"
    yield Finding(RULE, "warning", message, _line_of(region, position) or step.line, fix)


def _line_of(region: Region, position: int) -> Location | None:
    """Returns the line that computes a result, inside any calls that only pass it on."""
    atom = region.jaxpr.outvars[position]
    for step in reversed(region.steps):
        for k, made in enumerate(step.equation.outvars):
            if made is atom:
                is_call = isinstance(step.view, views.Call) and step.inner
                return (_line_of(step.inner[0].region, k) if is_call else None) or step.line
    return None
