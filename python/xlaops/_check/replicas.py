"""Checks a function for divergent collectives while `replicate` traces it."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax

from xlaops._check.collectives import SizedAxis
from xlaops._check.facts import differences, marks
from xlaops._check.facts.lattice import PLAIN, Facts
from xlaops._check.facts.origin import Origin
from xlaops._check.program import findings_of, note_p
from xlaops._check.rules import divergent_collective
from xlaops._diagnostics.locations import NOWHERE
from xlaops._program.tracing import DivergenceWarning


def warn_of_divergence(closed: Any, axis: SizedAxis, is_stacked: Sequence[bool]) -> None:
    """Looks at one replica's jaxpr, since a `vmap` over the replicas leaves no conditional."""
    origin = Origin(NOWHERE, "an argument that differs among the replicas")
    own = differences.along((axis,), origin)
    operands = [
        Facts(own, sharded_dims=marks.dims_within([(axis, -aval.ndim)], aval.ndim))
        if stacked
        else PLAIN
        for aval, stacked in zip(closed.in_avals, is_stacked, strict=True)
    ]
    findings = findings_of(closed, operands, (axis,))
    is_on_devices = axis[0] in jax.sharding.get_abstract_mesh().manual_axes
    if not is_on_devices and (findings or findings.accepted or findings.collectives):
        note_p.bind(
            findings=(*findings, *findings.accepted),
            collectives=findings.collectives,
            not_followed=findings.not_followed,
        )
    for finding in findings:
        if finding.rule == divergent_collective.RULE:
            source = finding.source or NOWHERE
            warnings.warn_explicit(finding.message, DivergenceWarning, source.path, source.line)
