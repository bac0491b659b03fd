"""Computes the facts about the results of an equation that holds no jaxpr to walk."""

from collections.abc import Sequence

import numpy as np
from jax.extend.core import primitives as p

from xlaops._check import collectives
from xlaops._check.collectives import Axes, Members
from xlaops._check.facts import differences, groupings, lattice, repeats, tables
from xlaops._check.facts.lattice import PLAIN, Facts
from xlaops._check.facts.tables import Table
from xlaops._check.steps import Step
from xlaops._check.transfer import (
    draws,
    exchanges,
    gradients,
    local,
    partial_sums,
    references,
    repetition,
    sharded_dims,
)
from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.primitives import (
    DRAWS,
    ELEMENTWISE,
    FOREIGN,
    IDENTITIES,
    REFERENCE_ACCESSES,
    Family,
)
from xlaops._jaxpr.views import Kernel

#: These say something about their results even if nothing is known about their operands.
INFORMATIVE = DRAWS | repetition.MAKERS | Family(p.iota_p)
#: The results of these have different facts, so each is worked out by itself.
UNLIKE_RESULTS = DRAWS | Family(p.sort_p, "split", "unstack")
ONLY_NAMING_AN_AXIS = Family("xlaops_arrivals")


def after(step: Step) -> Sequence[Facts]:
    name, count = step.name, len(step.equation.outvars)
    if name == "pvary":
        return [step.operands[0]._replace(gradients=gradients.after_pvary(step))]
    if step.primitive in IDENTITIES and count == len(step.operands):
        return step.operands
    if step.primitive in REFERENCE_ACCESSES:
        return references.accessed(step)
    if step.primitive in FOREIGN:
        return unseen(step, step.region.axes)
    if axes := named_axes(step):
        if step.primitive is p.axis_index_p:
            positions = Table(np.arange(axes[0][1], dtype=np.int32), axes)
            return [lattice.known(positions, step.origin("the axis_index"))]
        if step.primitive not in ONLY_NAMING_AN_AXIS:
            return _exchanged(step, axes)
    if not count or (
        step.primitive not in INFORMATIVE and all(operand is PLAIN for operand in step.operands)
    ):
        return [PLAIN] * count
    if step.primitive in UNLIKE_RESULTS:
        return [_local(step, k) for k in range(count)]
    if count > 1 and any(step.result_shape(k) != step.result_shape() for k in range(1, count)):
        return _guessed(step, _from_all_operands(step))
    return [_local(step, 0)] * count


def named_axes(step: Step) -> Axes:
    """Returns the axes along which the step may communicate, or whose index it reads."""
    parameters, axes = step.equation.params, step.region.axes
    if not axes:
        return ()
    named = jaxprs.axes_of_effects(step.equation)
    if "axis_name" in parameters or "axes" in parameters:
        named.update(collectives.axis_names(parameters))
    elif not named and step.name in collectives.PRIMITIVES:
        # This version of JAX names the collective's axes in another way.
        return axes
    return tuple(axis for axis in axes if axis[0] in named)


def _local(step: Step, result: int) -> Facts:
    operands = step.operands
    given = [operand.table for operand in operands if operand.table]
    if len(given) == len(operands) and (table := tables.evaluate(step.equation, given)):
        found, table = lattice.derived(table, operands)[:2]
    elif given and (chosen := _chosen(step)):
        return chosen
    else:
        found, table = local.after(step, result), None
    blocks = None
    if step.primitive in ELEMENTWISE and any(operand.blocks for operand in operands):
        every = range(-len(step.result_shape()), 0)
        constant = [
            {d for d in every if repeats.is_constant(operand.repeats, step.shape(k), d)}
            for k, operand in enumerate(operands)
        ]
        blocks = lattice.common_blocks(operands, constant)
    new = Facts(
        found,
        table,
        repetition.after(step),
        blocks,
        sharded_dims.after(step) if found and step.primitive not in DRAWS else frozenset(),
        draws.after(step, result),
        gradients.after(step),
        partial_sums.after(step, result) if found else frozenset(),
    )
    return PLAIN if new == PLAIN else new


def _chosen(step: Step) -> Facts | None:
    """Returns the operand that a `select_n` takes for every element, if there is one."""
    which, *options = step.operands
    if step.primitive is not p.select_n_p or not which.table:
        return None
    first = which.table.rows.flat[0]
    is_same = (which.table.rows == first).all()
    return options[min(max(int(first), 0), len(options) - 1)] if is_same else None


def _from_all_operands(step: Step) -> differences.Differences:
    return differences.everywhere(
        differences.join(*(operand.differences for operand in step.operands))
    )


def unseen(step: Step, axes: Axes) -> Sequence[Facts]:
    """Returns the results of code that may do anything along `axes`, and uses no other axis."""
    apart = differences.pooled(_from_all_operands(step), Members(axes))
    return _everywhere(step, lattice.not_known(axes, step.origin()).differences | apart)


def _everywhere(step: Step, found: differences.Differences) -> Sequence[Facts]:
    """Gives these differences to every result, and to every reference among the operands."""
    for position, atom in enumerate(step.equation.invars):
        if jaxprs.is_reference(atom.aval):
            step.written[position] = Facts(found)
    return _guessed(step, found)


def _guessed(step: Step, found: differences.Differences) -> Sequence[Facts]:
    """Guesses from the shapes alone which dimensions of the results are sharded."""
    every = range(len(step.equation.outvars))
    return [
        Facts(
            found,
            sharded_dims=sharded_dims.guessed(step, k),
            partial_sums=partial_sums.after(step, k),
        )
        for k in every
    ]


def of_kernel(step: Step, kernel: Kernel) -> Sequence[Facts]:
    axes, traffic = step.region.axes, kernel.traffic_axes
    asked = tuple(axis for axis in axes if axis[0] in kernel.position_axes)
    position = differences.along(asked, step.origin("the axis_index in the kernel"))
    found = differences.join(_from_all_operands(step), position)
    if reached := tuple(axis for axis in axes if traffic is None or axis[0] in traffic):
        step.members = Members(reached)
        origin = step.origin("the kernel that communicates with other devices")
        found = differences.pooled(found, step.members) | lattice.not_known(reached, origin)[0]
    return _everywhere(step, found)


def _exchanged(step: Step, axes: Axes) -> Sequence[Facts]:
    collective = collectives.read(step.name, step.equation.params, dict(step.region.axes))
    step.collective = collective
    if collective is None:
        step.members, step.is_opaque = Members(axes), True
    if collective is None or not groupings.is_partition(collective.members):
        return unseen(step, axes)
    step.members = collective.members
    return [exchanges.after(step, collective)]
