"""All the findings of a traced program."""

from collections.abc import Hashable, Sequence
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir

from xlaops._analysis import collectives, local, specs
from xlaops._analysis.collectives import Axes
from xlaops._analysis.findings import Finding, Findings
from xlaops._analysis.flow import Flow, Scope
from xlaops._analysis.values import AGREED, Value
from xlaops._jax import jaxprs

#: Computes nothing. It keeps `findings` in a program whose evidence a `vmap` is about to erase.
note_p = Primitive("xlaops_note")
note_p.multiple_results = True
note_p.def_impl(lambda findings: [])
note_p.def_abstract_eval(lambda findings: [])
mlir.register_lowering(note_p, lambda context, findings: [])


def findings_of(
    closed: Any,
    operands: Sequence[Value] = (),
    axes: Axes = (),
    *,
    default_source: str | None = None,
    only_if: Sequence[str] = ("shard_map",),
) -> tuple[Finding, ...]:
    """The faults of a jaxpr. Values are followed `only_if` it has one of those primitives."""
    findings, broken, names = Findings(default_source), set[int](), set[str]()
    seen: set[int] = set()

    def hold_to_specs(closed: Any, sizes: dict[Hashable, int], outer: tuple[Any, ...]) -> None:
        seen.add(id(closed))
        for equation in jaxprs.opened(closed)[0].eqns:
            name, parameters, inner = equation.primitive.name, equation.params, sizes
            names.add(name)
            try:
                if name == "shard_map":
                    inner = sizes | jaxprs.manual_axes(parameters)
                elif equation.primitive is note_p:
                    findings.keep(*parameters["findings"])
                elif sizes and (found := _breach(equation, sizes)):
                    findings.add(*found, (equation, *outer))
                    if found.severity == "error":
                        broken.add(id(equation))
            except jaxprs.UNREADABLE:
                continue
            for body in () if name in local.OPAQUE else jaxprs.bodies(parameters):
                if id(body) not in seen:
                    hold_to_specs(body, inner, (equation, *outer))

    hold_to_specs(closed, dict(axes), ())
    if not names.isdisjoint(only_if):
        if len(operands) != (count := len(jaxprs.opened(closed)[0].invars)):
            operands = [AGREED] * count
        Flow(findings, broken).walk(closed, operands, Scope(axes), {})
    return findings.errors_first()


def _breach(equation: Any, sizes: dict[Hashable, int]) -> specs.Breach | None:
    name, parameters = equation.primitive.name, equation.params
    # Our own ops have been through their specs.
    if name.startswith("xlaops_") or not (collective := collectives.read(name, parameters, sizes)):
        return None
    return specs.breach(collective, parameters, [atom.aval for atom in equation.invars])
