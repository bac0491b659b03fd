"""Padding to whole tiles makes an array at least twice its size.

A TPU stores the last two dimensions in tiles of 8 by 128. XLA can reorder the dimensions of most
arrays to waste less, but the operands and results of a Pallas kernel are row-major, so a last
dimension of 4 takes as much as one of 128. Put a long dimension last, or merge the short ones.
"""

from collections.abc import Iterator

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.rules import _peak
from xlaops._inspect.rules._evidence import Evidence

RULE = "tile_padding"

MIN_SHARE_OF_CHIP = 0.01


def find(evidence: Evidence) -> Iterator[Finding]:
    for held in _peak.by_line(evidence):
        padded = [array for array in held.arrays if array.bytes >= 2 * array.unpadded_bytes]
        wasted = sum(array.bytes - array.unpadded_bytes for array in padded)
        if evidence.is_much_memory(wasted) and wasted >= MIN_SHARE_OF_CHIP * evidence.limit:
            problem = (
                f"{padded[0].shape}{held.context} holds {units.size(padded[0].unpadded_bytes)}, "
                f"but takes {units.size(padded[0].bytes)} in tiles of 8 by 128"
            )
            fix = (
                "transpose or reshape it so that its last dimension is a multiple of 128, to free "
                f"{units.size(wasted)}"
            )
            yield Finding(RULE, "warning", problem, held.source, fix)
