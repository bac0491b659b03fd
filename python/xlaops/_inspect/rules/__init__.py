"""The rules that find waste. Each file has one: its name, its check, its message and its fix."""

from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules import (
    captured_constants,
    costly_reshard,
    does_not_fit,
    gathered_in_loop,
    gathered_then_cut,
    gathered_weights_kept,
    kernel_exceeds_vmem,
    little_kept,
    mesh_refused,
    missing_dtype,
    narrow_sum,
    no_such_slice,
    repeated_flops,
    replicated_array,
    replicated_state,
    state_not_donated,
    sum_in_loop,
    sum_of_large_product,
    tile_padding,
    traced_again,
)
from xlaops._inspect.rules._evidence import Evidence

__all__ = ["RULES", "Evidence", "waste"]

#: These may all match one gather. The first that does has the most specific fix.
_OF_RESHARDS = (gathered_in_loop, gathered_then_cut, little_kept, costly_reshard)
RULES = (
    *(no_such_slice, mesh_refused, missing_dtype),
    *(does_not_fit, kernel_exceeds_vmem, repeated_flops),
    *(*_OF_RESHARDS, sum_in_loop, sum_of_large_product),
    *(replicated_state, replicated_array, state_not_donated, gathered_weights_kept, tile_padding),
    *(captured_constants, traced_again, narrow_sum),
)


def waste(evidence: Evidence) -> list[Finding]:
    findings, resharding_lines = [], set()
    for rule in RULES:
        for finding in rule.find(evidence):
            if rule not in _OF_RESHARDS:
                findings.append(finding)
            elif finding.source not in resharding_lines:
                findings.append(finding)
                resharding_lines.add(finding.source)
    return findings
