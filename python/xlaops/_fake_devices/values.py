"""Computes the true contents of an unallocated array, if a program asks and it is cheap enough.

Trainers read their step counter, a learning rate or a permutation. So each array remembers the
computation that made it, and only the equations that its value depends on are ever run.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from xlaops._fake_devices import on_cpu, shardings
from xlaops._jaxpr import jaxprs

#: The most that reading one value may compute.
MAX_COMPUTED_BYTES, MAX_EQUATIONS = 64 << 20, 1000
#: The most that is kept of the large NumPy arrays that a program has put on devices.
MAX_KEPT_BYTES = 256 << 20


class _Node:
    """A constant, or a primitive with its operands."""

    kept_bytes = 0

    def __init__(
        self,
        primitive: Primitive | None = None,
        params: dict[str, Any] | None = None,
        operands: Sequence["Value | None"] = (),
        result_bytes: int = 0,
    ) -> None:
        self.primitive, self.params, self.operands = primitive, params or {}, operands
        self.result_bytes = result_bytes
        #: The results that are known, by position.
        self.results: dict[int, Any] = {}

    @functools.cached_property
    def inlined(self) -> "Sequence[Value | None] | None":
        """The values that the results stand for, if the primitive only calls or places."""
        if self.primitive is None:
            return None
        if self.primitive.name in on_cpu.PLACING:
            return self.operands
        if (body := on_cpu.called_body(self.primitive, self.params)) is None:
            return None
        jaxpr, constants = jaxprs.opened(body)
        inputs = *map(constant, constants), *self.operands
        known = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(atom: Any) -> Value | None:
            return constant(atom.val) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            avals = [variable.aval for variable in equation.outvars]
            operands = list(map(read, equation.invars))
            results = of_primitive(equation.primitive, equation.params, operands, avals)
            # Running a print or a callback now would repeat its effect, or move it.
            is_pure = not equation.effects or on_cpu.called_body(
                equation.primitive, equation.params
            )
            known.update(
                zip(equation.outvars, results if is_pure else [None] * len(avals), strict=True)
            )
        return list(map(read, jaxpr.outvars))


class Value(NamedTuple):
    node: _Node
    position: int


def constant(array: Any) -> Value | None:
    """Returns None for a reference, which may change, or an array that is too large to keep."""
    aval, node = jax.typeof(array), _Node()
    if isinstance(array, jax.core.Tracer) or not isinstance(aval, jax.core.ShapedArray):
        return None
    if not isinstance(array, jax.Array):
        if _Node.kept_bytes + (count := shardings.byte_count(aval)) > MAX_KEPT_BYTES:
            return None
        _keep(count)
        weakref.finalize(node, _keep, -count)
        # A loader may refill its buffer.
        array = np.array(array, aval.dtype)
    node.results[0] = array
    return Value(node, 0)


def _keep(count: int) -> None:
    _Node.kept_bytes += count


def of_primitive(
    primitive: Primitive,
    params: dict[str, Any],
    operands: Sequence[Value | None],
    results: Sequence[Any],
) -> list[Value]:
    node = _Node(primitive, params, operands, sum(map(shardings.byte_count, results)))
    return [Value(node, position) for position in range(len(results))]


def _resolved(value: Value | None) -> Value | None:
    while value and value.position not in value.node.results and value.node.inlined:
        value = value.node.inlined[value.position]
    return value


def last_primitive(value: Value | None) -> str | None:
    """Names the primitive that gives the value."""
    value = _resolved(value)
    return value.node.primitive.name if value and value.node.primitive else None


def computed(value: Value | None) -> Any:
    """Returns a real array, or None if the value is not known or would cost too much."""
    if not (value := _resolved(value)) or not (plan := _plan(value)):
        return None
    if value.position in value.node.results:
        return value.node.results[value.position]
    nodes, given = plan

    def run(*arrays: Any) -> Any:
        known = dict(zip(given, arrays, strict=True))
        for node in nodes:
            assert node.primitive
            operands = [known[operand] for operand in map(_resolved, node.operands) if operand]
            results = on_cpu.bind(node.primitive, operands, node.params)
            known.update((Value(node, k), result) for k, result in enumerate(results))
        return known[value]

    with on_cpu.evaluating():
        result = jax.jit(run)(*(node.results[position] for node, position in given))
    if value.node.result_bytes <= on_cpu.MAX_BYTES:
        value.node.results[value.position] = result
    return result


def _plan(wanted: Value) -> tuple[list[_Node], list[Value]] | None:
    """Lists the nodes to run, each after its operands, and the known values that they need."""
    order: dict[_Node, None] = {}
    given: dict[Value, None] = {}
    opened: set[_Node] = set()
    pending: list[Value | None] = [wanted]
    cost = 0
    while pending:
        if not (value := _resolved(pending[-1])):
            return None
        node = value.node
        if value.position in node.results:
            given[value] = None
            pending.pop()
        elif node in opened:
            order[node] = None
            pending.pop()
        else:
            opened.add(node)
            cost += node.result_bytes
            is_cheap = cost <= MAX_COMPUTED_BYTES and len(opened) <= MAX_EQUATIONS
            if not (is_cheap and node.primitive and on_cpu.can_bind(node.primitive, node.params)):
                return None
            pending += node.operands
    is_deleted = (getattr(node.results[k], "is_deleted", bool)() for node, k in given)
    return None if any(is_deleted) else (list(order), list(given))
