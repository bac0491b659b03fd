"""The rules that name waste. Each file has one: its id, what it looks for, and the fix."""

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules import (
    gathered_then_cut,
    gathered_weights_kept,
    narrow_sum,
    replicated_state,
    state_not_donated,
    sum_in_loop,
)
from xlaops._inspect.rules.evidence import Evidence

__all__ = ["RULES", "Evidence", "waste"]

RULES = (
    gathered_then_cut,
    sum_in_loop,
    replicated_state,
    state_not_donated,
    gathered_weights_kept,
    narrow_sum,
)


def waste(evidence: Evidence) -> list[Finding]:
    return [finding for rule in RULES for finding in rule.find(evidence)]
