"""Names the results that a fault affects. A train step's hundreds are named by their subtrees."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from xlaops._compare.locate.messages import listed

MAX_NAMES = 5
_KEY = re.compile(r"\[[^\]]*\]|\.?[^.[]+|.")


class Damage(NamedTuple):
    """How a result is wrong."""

    #: Relative to the reference.
    error: float
    #: The mesh axes along which its copies differ.
    unequal_copies: tuple[Hashable, ...] = ()
    has_nan: bool = False
    #: Says how its shape differs, if it does.
    shapes: str | None = None


def named(names: Sequence[str]) -> str:
    first, more = ", ".join(names[:MAX_NAMES]), len(names) - MAX_NAMES
    return f"{first} and {more} more" if more > 0 else first


def described(names: Sequence[str], wrong: Mapping[int, Damage]) -> str:
    paths = [tuple(_KEY.findall(name)) for name in names]

    def subtrees(depth: int) -> dict[tuple[str, ...], list[int]]:
        found = defaultdict(list)
        for position in wrong:
            found[paths[position][:depth]].append(position)
        return found

    def text(subtree: tuple[str, ...], positions: list[int]) -> str:
        facts = _facts([wrong[position] for position in positions])
        if len(positions) == 1:
            return f"{names[positions[0]]} ({'; '.join(facts)})"
        count = sum(path[: len(subtree)] == subtree for path in paths)
        return f"{''.join(subtree)} ({len(positions)} of its {count} arrays; {'; '.join(facts)})"

    levels = [subtrees(depth) for depth in range(1, max(map(len, paths)) + 1)]
    few = list(itertools.takewhile(lambda level: len(level) <= MAX_NAMES, levels))
    # One name for them all would say nothing.
    chosen = few[-1] if few and (len(few[-1]) > 1 or few == levels) else levels[len(few)]
    return named(list(itertools.starmap(text, chosen.items())))


def _facts(damages: Sequence[Damage]) -> list[str]:
    error = max(damage.error for damage in damages)
    if any(damage.has_nan for damage in damages):
        facts = ["NaN on the mesh alone"]
    elif shapes := next(filter(None, (damage.shapes for damage in damages)), None):
        facts = [shapes]
    elif error >= 0.995:
        facts = ["far off"]
    else:
        amount = f"{100 * error:.2g}%" if error >= 1e-4 else f"{error:.1e} of its size"
        facts = [f"off by {amount}" if len(damages) == 1 else f"off by up to {amount}"]
    if axes := dict.fromkeys(axis for damage in damages for axis in damage.unequal_copies):
        facts.append(f"the copies differ along {listed(axes)}")
    return facts
