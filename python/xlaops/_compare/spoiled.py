"""Names the results that a fault spoils. A train step's hundreds are named by their branches."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from xlaops._compare.blind_spots import MAX_NAMES, named
from xlaops._compare.locate.accounts import listed

#: A result's relative error, and the axes along which its copies differ.
Damage = tuple[float, tuple[Hashable, ...]]
_KEY = re.compile(r"\[[^\]]*\]|\.?[^.[]+|.")


def described(names: Sequence[str], wrong: Mapping[int, Damage]) -> str:
    paths = [tuple(_KEY.findall(name)) for name in names]

    def branches(depth: int) -> dict[tuple[str, ...], list[int]]:
        found = defaultdict(list)
        for position in wrong:
            found[paths[position][:depth]].append(position)
        return found

    def text(branch: tuple[str, ...], positions: list[int]) -> str:
        error = max(wrong[k][0] for k in positions)
        copies = dict.fromkeys(axis for k in positions for axis in wrong[k][1])
        is_one = len(positions) == 1
        count = sum(path[: len(branch)] == branch for path in paths)
        facts = [] if is_one else [f"{len(positions)} of its {count} arrays"]
        by = "off by" if is_one else "off by up to"
        facts += [f"{by} {100 * error:.2g}%" if error < 0.995 else "far off"]
        facts += [f"the copies differ along {listed(copies)}"] if copies else []
        return f"{names[positions[0]] if is_one else ''.join(branch)} ({'; '.join(facts)})"

    levels = [branches(depth) for depth in range(1, max(map(len, paths)) + 1)]
    few = list(itertools.takewhile(lambda level: len(level) <= MAX_NAMES, levels))
    # One name for them all would say nothing.
    chosen = few[-1] if len(few[-1]) > 1 or few == levels else levels[len(few)]
    return named(list(itertools.starmap(text, chosen.items())))
