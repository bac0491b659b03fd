"""A warning. A product over a dimension that is cut along an axis gives each device one term of a
sum. That term leaves the `shard_map` as if it were a piece of the sum: each device has sliced its
own piece out of it, or it was scattered along another axis. `check_vma=True` accepts both.

```pycon
>>> def own_piece(y):
...     return lax.dynamic_slice_in_dim(y, lax.axis_index("i"), 1)
>>> def term(x):
...     return x @ jnp.outer(x, jnp.arange(4))
>>> rules(lambda x: own_piece(term(x)))
[('warning', 'missing_sum')]
>>> rules(lambda x: own_piece(lax.psum(term(x), "i")))
[]
```
"""

from collections.abc import Iterator, Sequence

from xlaops._check.collectives import Members
from xlaops._check.facts import Facts, Tiling, edges
from xlaops._check.facts.differences import Belief, disagreement
from xlaops._check.facts.terms import Term
from xlaops._check.steps import Origin, Step
from xlaops._diagnostics.findings import Finding
from xlaops._jaxpr import views

RULE = "missing_sum"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in steps:
        if not (isinstance(step.view, views.ShardMap) and step.inner) or step.is_backward:
            continue
        bound = tuple(step.view.sizes.items())
        for k, output in enumerate(step.inner[0].region.results):
            for term in sorted(output.terms, key=str):
                tiling = edges.tiling_of(step.view.out_specs[k], len(step.result_shape(k)), bound)
                if (how := _taken_for_a_piece(term, output, tiling)) and _is_alone(term, output):
                    yield _finding(term, how)


def _taken_for_a_piece(term: Term, output: Facts, tiling: Tiling) -> str | None:
    for dimension, axes in tiling:
        if term.axis not in axes:
            continue
        cut_along = {axis for axis, d in output.cuts if d == dimension}
        if term.sliced_at and term.axis in cut_along:
            return f"each device takes its own piece of it, by {term.sliced_at}"
        if term.axis not in cut_along and (others := sorted(cut_along - set(axes), key=str)):
            return f"it is returned as cut along that axis, but is cut along {Members((*others,))}"
    return None


def _is_alone(term: Term, output: Facts) -> bool:
    """In a sum that is written as a ring, the own term is added to those that have come round."""
    along = Members((term.axis,))
    found = disagreement(output.differences, along)
    has_company = any(each.moved_at and each.split.touches(along) for each in output.differences)
    return bool(found and found.belief is Belief.SURE) and not has_company


def _finding(term: Term, how: str) -> Finding:
    along = Members((term.axis,))
    problem = (
        f"this product is over a dimension that is cut along {along}, so each device has one of "
        f"its {along.size} terms. Nothing adds them up, and {how}"
    )
    fix = f"sum it along {along}, with lax.psum or lax.psum_scatter"
    return Finding(RULE, "warning", problem, term.origin.line, fix)
