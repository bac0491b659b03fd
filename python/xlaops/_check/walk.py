"""The walker, which carries facts through control flow and leaves other equations to `transfer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from xlaops._check import loops, sameness
from xlaops._check.collectives import Axes, Members
from xlaops._check.facts import boundaries, differences, lattice
from xlaops._check.facts.differences import AGREED
from xlaops._check.facts.lattice import PLAIN, Facts
from xlaops._check.facts.tables import Table
from xlaops._check.guards import runs
from xlaops._check.steps import Inner, Region, Step
from xlaops._check.transfer import results
from xlaops._diagnostics.locations import Locator
from xlaops._jaxpr import jaxprs, views
from xlaops._jaxpr.jaxprs import Body
from xlaops._jaxpr.primitives import ELEMENTWISE


class Walker:
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._regions: dict[Any, Region] = {}
        #: Each entry holds its equation too, so that the `id` is not reused.
        self._views: dict[int, tuple[Any, views.View | None]] = {}
        #: How many more steps of loops may be unrolled.
        self.steps_left = loops.MAX_STEPS_IN_ALL

    def walk(self, body: Body, inputs: Sequence[Facts], axes: Axes, caller: Step | None) -> Region:
        jaxpr, constants = jaxprs.opened(body)
        region = Region(jaxpr, axes, caller, self._locator)
        values: dict[Any, Facts] = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=False):
            values[variable] = lattice.constant(value, variable.aval)

        def read(atom: Any) -> Facts:
            if isinstance(atom, Literal):
                return lattice.constant(atom.val, atom.aval)
            if (value := values.get(atom)) is not None:
                return value
            # An input of a function that JAX did not finish tracing.
            return lattice.not_known(axes, caller.origin("an argument")) if caller else PLAIN

        for equation in jaxpr.eqns:
            step = Step(equation, list(map(read, equation.invars)), region)
            region.steps.append(step)
            values.update(zip(equation.outvars, self._results(step), strict=True))
            if step.members:
                region.exchanges[id(equation)] = step
            for position, value in step.written.items():
                values[equation.invars[position]] = value
        region.results = list(map(read, jaxpr.outvars))
        ends = enumerate(zip(inputs, map(values.__getitem__, jaxpr.invars), strict=True))
        region.written = {position: new for position, (old, new) in ends if new is not old}
        return region

    def enter(self, step: Step, body: Body, inputs: Sequence[Facts], axes: Axes = ()) -> Region:
        """Walks a body of `step`. `axes` are given if the body has more than the step."""
        axes = axes or step.region.axes
        # JAX traces a function once however often it is called, and so must we. But a library's
        # has no line of the user's, so the facts from it name that of each call.
        line = step.line.described if views.is_a_librarys(body) else None
        key = id(body), tuple(inputs), axes, step.is_backward, line
        if key not in self._regions:
            self._regions[key] = self.walk(body, inputs, axes, step)
        return self._regions[key]

    def _results(self, step: Step) -> Sequence[Facts]:
        if step.primitive in ELEMENTWISE:
            return results.after(step)
        if id(step.equation) not in self._views:
            self._views[id(step.equation)] = step.equation, views.view(step.equation)
        step.view = view = self._views[id(step.equation)][1]
        match view:
            case None:
                return results.after(step)
            case views.Call():
                region = self.enter(step, view.body, [step.operands[k] for k in view.inputs])
                runs(step, Inner(region))
                step.written = {view.inputs[k]: value for k, value in region.written.items()}
                return region.results
            case views.Cond():
                return self._cond(step, view)
            case views.Scan():
                return loops.scan(self, step, view)
            case views.While():
                return loops.while_(self, step, view)
            case views.ShardMap():
                return self._shard_map(step, view)
            case views.RunState():
                return self._run_state(step, view)
            case views.Kernel():
                return results.of_kernel(step, view)
            case views.Unknown():
                return self._unknown(step, view)

    def _cond(self, step: Step, view: views.Cond) -> Sequence[Facts]:
        index, *operands = step.operands
        taken, untaken = [], []
        for number, branch in enumerate(view.branches):
            region, guard = self.enter(step, branch, operands), index
            if index.table:
                chosen = np.clip(index.table.rows, 0, len(view.branches) - 1) == number
                if not chosen.any():
                    # Another call, with another integer argument, may take it.
                    untaken.append(Inner(region))
                    continue
                guard = lattice.derived(Table(chosen, index.table.axes), [index])
            taken.append(region)
            runs(step, Inner(region, guard.differences), is_exact=bool(guard.table))
        step.inner = [*step.inner, *untaken]
        choice = index.differences if len(taken) > 1 else AGREED
        for position in {position for region in taken for position in region.written}:
            ends = [region.written.get(position, operands[position]) for region in taken]
            step.written[position + 1] = lattice.depending_on(lattice.join(ends), choice)
        joined = [
            lattice.join(of_branches)
            for of_branches in zip(*(r.results for r in taken), strict=True)
        ]
        if not choice:
            return joined
        shared = sameness.shared_results(taken, step.equation.invars[1:])
        return [
            result if is_shared or result.table else lattice.depending_on(result, choice)
            for result, is_shared in zip(joined, shared, strict=True)
        ]

    def _shard_map(self, step: Step, view: views.ShardMap) -> Sequence[Facts]:
        bound = tuple(view.sizes.items())
        order = list(view.mesh.shape.items())
        axes = tuple(sorted(step.region.axes + bound, key=lambda a: a in order and order.index(a)))
        blocks = [_block(step, view, position) for position in range(len(step.operands))]
        region = self.enter(step, view.body, blocks, axes)
        runs(step, Inner(region))

        def whole(block: Facts, spec: Any, rank: int) -> Facts:
            return boundaries.all_blocks(block, boundaries.tiling_of(spec, rank, bound), bound)

        for k, value in region.written.items():
            step.written[k] = whole(value, view.in_specs[k], len(step.shape(k)))
        outputs = enumerate(zip(region.results, view.out_specs, strict=True))
        return [whole(value, spec, len(step.result_shape(k))) for k, (value, spec) in outputs]

    def _run_state(self, step: Step, view: views.RunState) -> Sequence[Facts]:
        region = self.enter(step, view.body, step.operands)
        runs(step, Inner(region))
        for k, value in region.written.items():
            if jaxprs.is_reference(step.equation.invars[k].aval):
                step.written[k] = value
        return [region.written.get(k, value) for k, value in enumerate(step.operands)]

    def _unknown(self, step: Step, view: views.Unknown) -> Sequence[Facts]:
        step.is_opaque = True
        if not view.bodies and (axes := results.named_axes(step)):
            step.members = Members(axes)
        unknown = lattice.not_known(step.region.axes, step.origin())
        for body in view.bodies:
            inputs = [unknown] * len(jaxprs.opened(body)[0].invars)
            runs(step, Inner(self.enter(step, body, inputs)))
        return results.unseen(step, step.region.axes)


def _block(step: Step, view: views.ShardMap, position: int) -> Facts:
    """Returns the facts about each device's shard of an operand of a `shard_map`."""
    whole, shape, spec = step.operands[position], step.shape(position), view.in_specs[position]
    bound = tuple(view.sizes.items())
    if whole.is_counter and view.is_pmap:
        return PLAIN
    tiling = boundaries.tiling_of(spec, len(shape), bound)
    origin = step.origin(
        f"an argument that is sharded by the {'pmap' if view.is_pmap else step.name}"
    )
    dtype = getattr(step.equation.invars[position].aval, "dtype", None)
    if step.is_backward and not whole.blocks and getattr(dtype, "kind", None) in ("b", "i", "u"):
        # Autodiff saves even a replicated predicate as a shard for each device.
        saved = lattice.not_known(boundaries.axes_of(tiling), step.origin("what autodiff saved"))
        return lattice.depending_on(saved, differences.everywhere(whole.differences))
    partial_sums = tuple(axis for axis in bound if axis[0] in spec.unreduced)
    block = boundaries.one_block(whole, shape, tiling, origin)
    return lattice.depending_on(block, differences.along(partial_sums, origin))
