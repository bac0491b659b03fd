"""A warning. One random draw serves every device along an axis, and meets data that is sharded
along it. Each shard then gets the same dropout mask, or the same noise. That includes a draw inside
a Pallas kernel, from a seed that all shards share.

```pycon
>>> def dropout(key, x):
...     return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x, 0)
>>> key = jax.random.key(0)
>>> rules(lambda x: dropout(key, x))
[('warning', 'shared_random_draw')]
>>> rules(lambda x: dropout(jax.random.fold_in(key, lax.axis_index("i")), x))
[]
```

Devices that hold the same activations, or parts of one sum, are right to share a mask. So is a
draw that is broadcast along the dimension that is sharded, as a scalar is.

```pycon
>>> rules(lambda x: dropout(key, lax.all_gather(x, "i")), out=P())
[]
>>> rules(lambda x: jax.random.uniform(key) * x)
[]
```
"""

from collections.abc import Iterator, Sequence

from xlaops._check.collectives import Members
from xlaops._check.facts import differences
from xlaops._check.facts.differences import Certainty, disagreement
from xlaops._check.facts.marks import Draw
from xlaops._check.facts.origin import Origin
from xlaops._check.steps import Step
from xlaops._check.transfer import draws
from xlaops._check.transfer.draws import Meeting
from xlaops._diagnostics.findings import Finding
from xlaops._jaxpr import stacks
from xlaops._jaxpr.kernels import Kernel, KernelDraw

RULE = "shared_random_draw"


def check(steps: Sequence[Step]) -> Iterator[Finding | Origin]:
    for step in steps:
        if isinstance(step.view, Kernel):
            for inner in step.view.draws:
                yield from _check_kernel(step, inner)
        if met := set(draws.meetings(step)):
            for draw in sorted({meeting.draw for meeting in met}, key=lambda draw: draw.origin):
                yield from _check_meeting(step, draw, met)


def _check_meeting(step: Step, draw: Draw, met: set[Meeting]) -> Iterator[Finding | Origin]:
    held = differences.join(
        *(operand.differences for operand in step.operands if not operand.draws)
    )
    shared, unsure = [], False
    for axis in step.region.axes:
        is_sure = Meeting(draw, axis, True) in met
        if not (is_sure or Meeting(draw, axis, False) in met):
            continue
        if not (data := disagreement(held, Members((axis,)))):
            continue
        if key := disagreement(draw.differences, Members((axis,))):
            yield from key.not_followed
        elif data.certainty < Certainty.DOUBTFUL:
            yield from data.not_followed
        elif is_sure:
            shared.append(axis)
        else:
            unsure = True
    if shared:
        yield _finding(step, draw.origin, Members(tuple(shared)))
    elif unsure:
        yield step.origin("the data that the draw meets")


def _check_kernel(step: Step, draw: KernelDraw) -> Iterator[Finding | Origin]:
    """A kernel is taken to apply its draws to all the sharded data that it is given."""
    seed = differences.join(*(step.operands[position].differences for position in draw.operands))
    sharded = {axis for operand in step.operands for axis, _ in operand.sharded_dims}
    shared = []
    for axis in step.region.axes:
        if axis not in sharded or axis[0] in draw.axes:
            continue
        if found := disagreement(seed, Members((axis,))):
            yield from found.not_followed
        else:
            shared.append(axis)
    if shared:
        stack = step.stack
        for equation in draw.path:
            stack = stacks.stack_of(equation, stack)
        origin = Origin(step.region.locator.locate(stack), "the draw")
        yield _finding(step, origin, Members(tuple(shared)))


def _finding(step: Step, draw: Origin, along: Members) -> Finding:
    where = f" at {step.line.described}" if step.line and step.line != draw.line else ""
    problem = (
        f"this random draw is the same on all {along.size} devices along {along}, and it meets "
        f"data{where} that is sharded along {along}, so every shard gets the same mask or noise"
    )
    fix = f"give each its own key, as with jax.random.fold_in(key, lax.axis_index({along}))"
    return Finding(RULE, "warning", problem, draw.line, fix)
