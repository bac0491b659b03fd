"""A length is divided by the number of devices, and the remainder is lost."""

import itertools
import math

from xlaops._compare.locate import blame
from xlaops._compare.locate.messages import Diagnosis, Setting, listed, name_of
from xlaops._compare.locate.nodes import Node, ancestors


def diagnose(result: Node, setting: Setting) -> Diagnosis | None:
    """Finds the first value whose length is that of its counterpart, divided and rounded down."""
    sizes = setting.sizes
    subsets = [s for n in range(len(sizes)) for s in itertools.combinations(sizes, n + 1)]
    unmatched = ancestors([result], blame.unmatched_operands)
    for k, node in enumerate(unmatched):
        if not node.counterpart or not _divides_a_whole(node, node.counterpart.shape):
            continue
        # Of several axes of one size, prefer those along which the next values vary.
        later = {axis for user in unmatched[k : k + 8] for axis in user.varying}
        for local, whole in zip(node.shape, node.counterpart.shape, strict=True):
            for axes in sorted(subsets, key=lambda axes: not later.issuperset(axes)):
                count = math.prod(sizes[axis] for axis in axes)
                lost = whole % count
                if lost and whole > count and whole - lost in (local, local * count):
                    problem = (
                        f"the {name_of(node)} covers only {whole - lost} of the {whole} rows that"
                        f" it has {setting.other}, since the {count} devices along {listed(axes)}"
                        f" do not divide {whole}"
                    )
                    fix = f"round up to a multiple of {count}, and mask the rows that are added"
                    return Diagnosis(node, [problem], fix)
    return None


def _divides_a_whole(node: Node, whole: tuple[int, ...]) -> bool:
    """Tells whether it is a part of replicated data. A slice of a shard may have any size."""
    is_part = len(node.shape) == len(whole) and node.shape != whole
    return is_part and not any(operand.varying and operand.shape for operand in node.operands)
