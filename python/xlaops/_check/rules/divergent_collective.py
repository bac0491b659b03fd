"""An error. A collective is under a `cond`, a `switch` or a loop whose predicate can differ among
its members. JAX accepts that, and the job hangs or gets wrong numbers, even if the other branch has
the same collective.

```pycon
>>> def exchange(x):
...     return lax.all_to_all(x, "i", 0, 0, tiled=True)
>>> rules(lambda x: lax.cond(x.sum() > 0, exchange, abs, x))
[('error', 'divergent_collective')]
>>> rules(lambda x: lax.cond(lax.pmax(x.sum(), "i") > 0, exchange, abs, x))
[]
```

A predicate need only be agreed within each group. One that is made from `axis_index`, constants and
a loop's counter is worked out for every device.

```pycon
>>> def in_pairs(x):
...     return lax.psum(x, "i", axis_index_groups=[[0, 1], [2, 3]])
>>> rules(lambda x: lax.cond(lax.axis_index("i") % 2 == 0, in_pairs, abs, x))
[('error', 'divergent_collective')]
>>> rules(lambda x: lax.cond(lax.axis_index("i") // 2 == 0, in_pairs, abs, x))
[]
```

It is only a warning where the members may well agree: after a ring of `ppermute`s, or where a
function of the position could not be worked out.
"""

from collections.abc import Iterator, Sequence

from xlaops._check.collectives import Collective
from xlaops._check.facts.differences import Certainty, Disagreement, disagreement
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Step
from xlaops._diagnostics.findings import Finding
from xlaops._jaxpr import views

RULE = "divergent_collective"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    guarded = ((step, inner) for step in steps for inner in step.inner if inner.guard)
    for control, (region, guard) in guarded:
        for exchange in region.exchanges.values():
            if not exchange.members or not (found := disagreement(guard, exchange.members)):
                continue
            yield from found.not_followed
            if not exchange.collective:
                # We know along which axes it communicates, but not with whom.
                yield exchange.origin()
            elif found.certainty >= Certainty.DOUBTFUL:
                problem, fix = _problem_and_fix(exchange.collective, control, found)
                is_sure = found.certainty is Certainty.SURE
                yield Finding(RULE, "error" if is_sure else "warning", problem, exchange.line, fix)


def _problem_and_fix(collective: Collective, control: Step, found: Disagreement) -> tuple[str, str]:
    members, (first, second) = collective.members, found.ids
    if isinstance(control.view, views.Cond):
        what = "cond" if len(control.view.branches) < 3 else "switch"
        other_fix = f"move the collective out of the {what} and choose with jnp.where"
    else:
        what, other_fix = "loop", "give every member the same number of steps"
    verb = "can" if found.certainty is Certainty.SURE else "may"
    problem = (
        f"{collective.name} over {members} is under {control.origin(f'the {what}')}, whose "
        f"predicate {verb} differ between its members "
        f"{first} and {second}: it comes from {found.origin}. If one gets there and the other does "
        "not, the job hangs or gets wrong numbers"
    )
    return (
        problem,
        f"agree on the predicate first, as with lax.pmax(..., {members}), or {other_fix}",
    )
