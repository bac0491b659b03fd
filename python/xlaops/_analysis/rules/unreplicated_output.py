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

from jax.extend.core import Literal

from xlaops._analysis.collectives import Members
from xlaops._analysis.facts.differences import Belief, disagreement
from xlaops._analysis.findings import Finding
from xlaops._analysis.steps import Origin, Step
from xlaops._jax import jaxprs, views
from xlaops._jax.sources import user_line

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
            if found.belief >= Belief.DOUBTFUL and not found.may_be_ring:
                broken[axis] = found.origin
    if not broken:
        return
    atom, along = region.jaxpr.outvars[position], Members(tuple(broken))
    message = (
        f"an output {atom.aval.dtype}{list(atom.aval.shape)} is declared replicated along {along}, "
        f"but it can differ there: it comes from {min(broken.values())}. With check_vma=False the "
        f"caller silently gets one device's value. Fix: reduce it, as with lax.psum(..., {along}), "
        "or name the axis in out_specs"
    )
    maker = None if isinstance(atom, Literal) else region.makers.get(atom)
    line = maker and user_line([maker.source_info.traceback])
    yield Finding(RULE, "warning", message, line or step.line or None)
