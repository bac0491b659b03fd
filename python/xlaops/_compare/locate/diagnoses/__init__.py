"""Says what is wrong at the start of a trail, and the likely fix. Each kind of fault has a file."""

from xlaops._compare.locate.blame import Trail
from xlaops._compare.locate.diagnoses import (
    capacity,
    factors,
    halos,
    joins,
    layouts,
    nans,
    order,
    other_values,
    partial_sums,
    remainders,
)
from xlaops._compare.locate.messages import Diagnosis, Setting
from xlaops._compare.locate.nodes import Node


def diagnose(result: Node, trail: Trail, setting: Setting) -> Diagnosis:
    """Tries the kinds of faults in order, from the surest evidence to none."""
    limit = capacity.limit(trail)
    found = (
        remainders.diagnose(result, setting)
        or layouts.other_axis_order(trail.first_data)
        or _misused_operand(trail, setting, skips_counts=limit is not None)
        or (limit and capacity.diagnose(limit))
        or halos.diagnose(trail, setting)
        or joins.diagnose(trail)
        or layouts.positions_of_other_shards(trail.first_data)
        or layouts.left_reordered(trail.first_data)
        or other_values.diagnose(trail, setting)
    )
    return nans.diagnose(result, found, setting) or found


def _misused_operand(trail: Trail, setting: Setting, *, skips_counts: bool) -> Diagnosis | None:
    """Looks for an operand that matches the reference, but is partial, scaled or reordered.

    Where tokens are dropped the counts are bound to be odd, so `skips_counts` leaves them out.
    """
    # A device's own indices are often odd and harmless, so what is odd in the data comes first.
    data = [operand for operand in trail.first_data.operands if operand.is_float]
    users = dict.fromkeys((trail.first, trail.first_data, trail.first_loss))
    for user, operands in (trail.first_data, data), *((x, x.operands) for x in users):
        kept = [x for x in operands if x.moments.squares and not (skips_counts and x.largest)]
        for kind in partial_sums, factors, order:
            for operand in sorted(kept, key=lambda x: not x.is_float):
                found: Diagnosis | None = kind.diagnose(user, operand, setting)
                if found:
                    return found
    return None
