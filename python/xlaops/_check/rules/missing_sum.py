"""A warning. A product over a dimension that is sharded along an axis gives each device a partial
sum. That leaves the `shard_map` as if it were a shard of the whole sum: each device has sliced its
own shard out of it, or it was scattered along another axis. `check_vma=True` accepts both.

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
from xlaops._check.facts import boundaries
from xlaops._check.facts.differences import Certainty, disagreement
from xlaops._check.facts.lattice import Facts, Tiling
from xlaops._check.facts.marks import PartialSum
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Step
from xlaops._diagnostics.findings import Finding
from xlaops._jaxpr import views

RULE = "missing_sum"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in steps:
        if not (isinstance(step.view, views.ShardMap) and step.inner) or step.is_backward:
            continue
        bound = tuple(step.view.sizes.items())
        for k, output in enumerate(step.inner[0].region.results):
            for partial in sorted(output.partial_sums, key=str):
                tiling = boundaries.tiling_of(
                    step.view.out_specs[k], len(step.result_shape(k)), bound
                )
                if (how := _mistaken_for_a_shard(partial, output, tiling)) and _is_alone(
                    partial, output
                ):
                    yield _finding(partial, how)


def _mistaken_for_a_shard(partial: PartialSum, output: Facts, tiling: Tiling) -> str | None:
    for dimension, axes in tiling:
        if partial.axis not in axes:
            continue
        sharded_along = {axis for axis, d in output.sharded_dims if d == dimension}
        if partial.sliced_at and partial.axis in sharded_along:
            return f"each device takes its own shard of it, by {partial.sliced_at}"
        if partial.axis not in sharded_along and (
            others := sorted(sharded_along - set(axes), key=str)
        ):
            actual = Members((*others,))
            return f"it is returned as sharded along that axis, but is sharded along {actual}"
    return None


def _is_alone(partial: PartialSum, output: Facts) -> bool:
    """A sum may be written as a ring, in which the other devices' parts are received and added."""
    along = Members((partial.axis,))
    found = disagreement(output.differences, along)
    has_received = any(
        difference.moved_at and difference.grouping.touches(along)
        for difference in output.differences
    )
    return bool(found and found.certainty is Certainty.SURE) and not has_received


def _finding(partial: PartialSum, how: str) -> Finding:
    along = Members((partial.axis,))
    problem = (
        f"this product is over a dimension that is sharded along {along}, so each device has one "
        f"of {along.size} partial sums. Nothing adds them up, and {how}"
    )
    fix = f"sum it along {along}, with lax.psum or lax.psum_scatter"
    return Finding(RULE, "warning", problem, partial.origin.line, fix)
