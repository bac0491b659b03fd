"""Follows what differs among devices through a jaxpr, and applies the rules on the way."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal

from xlaops._analysis import causes, collectives, exchanges, local, rules, tables
from xlaops._analysis.branches import shared_results
from xlaops._analysis.collectives import Axes, Collective, Kind
from xlaops._analysis.findings import Findings
from xlaops._analysis.rules import Site
from xlaops._analysis.tables import Table
from xlaops._analysis.values import (
    AGREED,
    Gradient,
    Value,
    constant,
    depending_on,
    either,
    known,
    restacked,
    shape_of,
)
from xlaops._jax import jaxprs
from xlaops._jax.sources import is_made_by

#: A loop is followed until nothing new is learnt, or for this many steps. Stopping early can hide
#: a finding, and cannot make one.
MAX_ROUNDS = 64
#: How far the steps of a loop are counted, when each device's count can be worked out.
MAX_COUNTED_STEPS = 256

Values = Sequence[Value]
#: The collectives that something runs, by the identity of their equations.
Sites = dict[int, Site]


class Scope(NamedTuple):
    axes: Axes = ()
    is_backward: bool = False
    #: The equations that we are inside, innermost first.
    place: tuple[Any, ...] = ()


class Step(NamedTuple):
    """An equation, as the walk comes to it."""

    equation: Any
    operands: Values
    scope: Scope
    #: The collectives and the equations of the jaxpr that holds it.
    sites: Sites
    neighbours: Sequence[Any]


class Flow:
    def __init__(self, findings: Findings, broken: set[int]) -> None:
        """`broken` has the identity of each equation that breaks its spec."""
        self._findings, self._broken = findings, broken
        self._walked: dict[Any, tuple[Values, Sites]] = {}
        self._handlers: dict[str, Callable[[Step], Values]] = {
            "axis_index": self._axis_index,
            "cond": self._cond,
            "custom_linear_solve": self._linear_solve,
            "pvary": self._pvary,
            "scan": self._scan,
            "shard_map": self._shard_map,
            "while": self._while,
        }

    def walk(self, closed: Any, operands: Values, scope: Scope, sites: Sites) -> Values:
        """The results of a jaxpr. Adds its collectives to `sites`."""
        # JAX traces a function once however often it is called, and so must we.
        key = id(closed), tuple(operands), scope.axes, scope.is_backward
        if key not in self._walked:
            self._walked[key] = self._walk(closed, operands, scope)
        results, own_sites = self._walked[key]
        sites.update(own_sites)
        return results

    def _walk(self, closed: Any, operands: Values, scope: Scope) -> tuple[Values, Sites]:
        jaxpr, constants = jaxprs.opened(closed)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=False):
            values[variable] = constant(value, variable.aval)

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return constant(atom.val, atom.aval)
            return values.get(atom, AGREED)

        sites: Sites = {}
        for equation in jaxpr.eqns:
            is_backward = jaxprs.is_backward(equation, scope.is_backward)
            inner = Scope(scope.axes, is_backward, (equation, *scope.place))
            step = Step(equation, list(map(read, equation.invars)), inner, sites, jaxpr.eqns)
            try:
                results = self._handlers.get(equation.primitive.name, self._other)(step)
                values.update(zip(equation.outvars, results, strict=True))
            except jaxprs.UNREADABLE:
                continue
        return list(map(read, jaxpr.outvars)), sites

    def _other(self, step: Step) -> Values:
        equation, operands, scope, _, _ = step
        name, parameters = equation.primitive.name, equation.params
        if name not in local.IDENTITIES and name not in local.OPAQUE:
            if scope.axes and ("axis_name" in parameters or "axes" in parameters):
                collective = collectives.read(name, parameters, dict(scope.axes))
                if collective and id(equation) not in self._broken:
                    return [self._collective(step, collective)]
                if collectives.axis_names(parameters) and name not in local.ONLY_NAME_AN_AXIS:
                    return [AGREED] * len(equation.outvars)
            if bodies := jaxprs.bodies(parameters):
                return self._with_bodies(step, bodies)
        return local.results(equation, operands, scope.is_backward)

    def _with_bodies(self, step: Step, bodies: Sequence[Any]) -> Values:
        equation, operands, scope, sites, _ = step

        def shapes(atoms: Any) -> list[Any]:
            return [shape_of(atom.aval) for atom in atoms]

        body = jaxprs.opened(bodies[0])[0]
        # `jit`, `checkpoint`, the custom derivatives, and whatever else looks like a call.
        if len(bodies) == 1 and all(
            shapes(getattr(body, side)) == shapes(getattr(equation, side))
            for side in ("invars", "outvars")
        ):
            return self.walk(bodies[0], operands, scope, sites)
        inner: Sites = {}
        for body in bodies:
            self.walk(body, [AGREED] * len(jaxprs.opened(body)[0].invars), scope, inner)
        if inner:
            return [AGREED] * len(equation.outvars)
        return local.results(equation, operands, scope.is_backward)

    def _axis_index(self, step: Step) -> Values:
        (name,) = collectives.axis_names(step.equation.params)
        size = dict(step.scope.axes)[name]
        rows = np.arange(size, dtype=np.int32)
        return [Value(causes.along((name, size)), Table(rows, ((name, size),)))]

    def _pvary(self, step: Step) -> Values:
        (value,), scope = step.operands, step.scope
        if not (scope.is_backward and is_made_by(step.equation, "psum")):
            return [value]
        names = step.equation.params["axes"]
        marks = {Gradient(axis, is_of_total=True) for axis in scope.axes if axis[0] in names}
        return [value._replace(gradients=value.gradients | marks)]

    def _collective(self, step: Step, collective: Collective) -> Value:
        equation, operands, scope, sites, _ = step
        site = sites[id(equation)] = Site(collective, scope.place)
        result = exchanges.after(
            collective, operands, [atom.aval.shape for atom in equation.invars]
        )
        marks = operands[0].gradients
        if not scope.is_backward:
            if marks and collective.kind in (Kind.SUM, Kind.SUM_SCATTER):
                rules.gradient_summed_twice(self._findings, site, operands[0], step.neighbours)
            marks = frozenset(each for each in marks if each.axis not in collective.members.axes)
        elif equation.primitive.name == "psum_invariant":
            totals = {each.axis for each in marks if each.is_of_total}
            marks = frozenset(each for each in marks if each.axis not in collective.members.axes)
            marks |= {
                Gradient(axis, axis in totals, scope.place) for axis in collective.members.axes
            }
        return result._replace(gradients=marks)

    def _cond(self, step: Step) -> Values:
        equation, (index, *operands), scope, sites, _ = step
        branches, outcomes = equation.params["branches"], []
        for number, branch in enumerate(branches):
            is_taken = index
            if index.table:
                chosen = np.clip(index.table.rows, 0, len(branches) - 1) == number
                if not chosen.any():
                    # Another call, with another integer argument, may take it.
                    self.walk(branch, operands, scope, {})
                    continue
                is_taken = known(Table(chosen, index.table.axes))
            inner: Sites = {}
            outcomes.append(self.walk(branch, operands, scope, inner))
            rules.divergent_collective(self._findings, inner.values(), is_taken.causes, scope.place)
            sites.update(inner)
        options = zip(equation.outvars, *outcomes, strict=True)
        results = [either(values, variable.aval) for variable, *values in options]
        if not index.causes:
            return results
        return [
            result if is_shared or result.table else depending_on(result, index.causes)
            for result, is_shared in zip(results, shared_results(equation), strict=True)
        ]

    def _scan(self, step: Step) -> Values:
        equation, operands, scope, sites, _ = step
        closed, length = equation.params["jaxpr"], equation.params["length"]
        fixed, carried = jaxprs.scan_counts(equation.params)
        inputs = jaxprs.opened(closed)[0].invars[fixed + carried :]
        items = [
            restacked(value, variable.aval)
            for value, variable in zip(operands[fixed + carried :], inputs, strict=True)
        ]
        carry = operands[fixed : fixed + carried]
        results = [*carry, *[AGREED] * (len(equation.outvars) - carried)]
        for _ in range(min(length, MAX_ROUNDS) if isinstance(length, int) else MAX_ROUNDS):
            results = list(self.walk(closed, [*operands[:fixed], *carry, *items], scope, sites))
            before, carry = carry, _either(carry, results, equation.outvars)
            if carry == list(before):
                break
        stacked = zip(results[carried:], equation.outvars[carried:], strict=True)
        return [*results[:carried], *(restacked(value, each.aval) for value, each in stacked)]

    def _while(self, step: Step) -> Values:
        equation, operands, scope, sites, _ = step
        parameters, inner = equation.params, Sites()
        split = parameters["cond_nconsts"]
        end = split + parameters["body_nconsts"]

        def test(carry: Values) -> Value:
            return self.walk(parameters["cond_jaxpr"], [*operands[:split], *carry], scope, inner)[0]

        def advance(carry: Values) -> Values:
            return self.walk(parameters["body_jaxpr"], [*operands[split:end], *carry], scope, inner)

        carry, predicates = list(operands[end:]), []
        if (first := test(carry).table) and first.rows.all():
            # No device leaves with what it came with.
            carry = list(advance(carry))
        for _ in range(MAX_ROUNDS):
            predicates.append(predicate := test(carry))
            if predicate.table and not predicate.table.rows.any():
                break
            before, carry = carry, _either(carry, advance(carry), equation.outvars)
            if carry == before:
                break
        if inner and (suspects := predicates[-1].causes):
            steps = _steps(test, advance, operands[end:], suspects)
            predicates = [steps] if steps else predicates
        for predicate in predicates:
            rules.divergent_collective(
                self._findings, inner.values(), predicate.causes, scope.place
            )
        sites.update(inner)
        deciding = causes.NONE.union(*(predicate.causes for predicate in predicates))
        body = jaxprs.opened(parameters["body_jaxpr"])[0]
        ends = zip(carry, body.invars[end - split :], body.outvars, strict=True)
        return [value if old is new else depending_on(value, deciding) for value, old, new in ends]

    def _linear_solve(self, step: Step) -> Values:
        equation, operands, scope, sites, _ = step
        lengths = equation.params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        inputs = [*operands[start : start + lengths.solve], *operands[sum(lengths) :]]
        return self.walk(equation.params["jaxprs"].solve, inputs, scope, sites)

    def _shard_map(self, step: Step) -> Values:
        equation, operands, scope, sites, _ = step
        parameters = equation.params
        sizes, body = jaxprs.manual_axes(parameters), jaxprs.opened(parameters["jaxpr"])[0]
        bound = tuple(sizes.items())

        def layout(spec: Any, atom: Any) -> Any:
            return exchanges.layout_of(spec, len(shape_of(atom.aval)), sizes)

        def entering(value: Value, spec: Any, atom: Any) -> Value:
            if value.is_counter and jaxprs.is_pmap(equation):
                return AGREED
            # Autodiff saves even an agreed predicate as a block for each device.
            if scope.is_backward and not value.blocks and _is_index(atom.aval):
                return AGREED
            return exchanges.one_block(value, layout(spec, atom))

        blocks = list(map(entering, operands, parameters["in_specs"], body.invars))
        order = list(parameters["mesh"].shape.items())
        axes = tuple(sorted(scope.axes + bound, key=order.index))
        outputs = self.walk(parameters["jaxpr"], blocks, scope._replace(axes=axes), sites)
        results, makers = [], {id(each): maker for maker in body.eqns for each in maker.outvars}
        triples = zip(outputs, parameters["out_specs"], body.outvars, strict=True)
        for value, spec, atom in triples:
            if value.causes and not parameters["check_vma"]:
                named = {*itertools.chain(*jaxprs.partitions(spec)), *spec.unreduced}
                promised = tuple(axis for axis in bound if axis[0] not in named)
                place = (makers.get(id(atom), equation), *scope.place)
                rules.unreplicated_output(self._findings, atom.aval, value, promised, place)
            results.append(exchanges.all_blocks(value, layout(spec, atom), bound))
        return results


def _is_index(aval: Any) -> bool:
    return getattr(getattr(aval, "dtype", None), "kind", None) in ("b", "i", "u")


def _either(carry: Values, results: Values, variables: Sequence[Any]) -> list[Value]:
    triples = zip(carry, results, variables, strict=False)
    return [either((old, new), variable.aval) for old, new, variable in triples]


def _steps(
    test: Callable[[Values], Value],
    advance: Callable[[Values], Values],
    carry: Values,
    suspects: causes.Causes,
) -> Value | None:
    """How many steps a loop takes on each device, if its position alone decides that."""
    answers: list[Table] = []
    while len(answers) < MAX_COUNTED_STEPS:
        if (answer := test(carry).table) is None:
            return None
        answers.append(answer)
        if not answer.rows.any():
            break
        carry = advance(carry)
    axes, rows = tables.aligned(answers)
    goes_on = np.logical_and.accumulate([each.reshape(len(each), -1).any(1) for each in rows])
    steps = known(Table(goes_on.sum(0), axes))
    if goes_on[-1].any() and not steps.causes:
        # They agree for as far as we have looked.
        return Value(causes.with_extent(suspects, causes.Extent.DOUBTFUL))
    return steps
