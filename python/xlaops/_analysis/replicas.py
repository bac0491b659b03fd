"""The look that `replicate` takes at a function while it traces it."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from xlaops._analysis import causes
from xlaops._analysis.collectives import Axis
from xlaops._analysis.program import findings_of, note_p
from xlaops._analysis.rules import DIVERGENT
from xlaops._analysis.values import AGREED, Value


class DivergenceWarning(UserWarning):
    """Some replicas may reach a collective that others do not."""


def warn_of_divergence(closed: Any, axis: Axis, is_stacked: Sequence[bool]) -> None:
    """Looks at one replica's jaxpr, since a `vmap` over the replicas leaves no conditional."""
    operands = [Value(causes.along(axis)) if stacked else AGREED for stacked in is_stacked]
    if findings := findings_of(closed, operands, (axis,), only_if=("cond", "while")):
        note_p.bind(findings=findings)
    for finding in findings:
        if finding.rule == DIVERGENT:
            file, _, line = (finding.source or "<unknown>:0").rpartition(":")
            warnings.warn_explicit(finding.message, DivergenceWarning, file, int(line))


def without_warnings() -> AbstractContextManager[None]:
    """For a caller that will report the same findings itself."""
    return warnings.catch_warnings(action="ignore", category=DivergenceWarning)
