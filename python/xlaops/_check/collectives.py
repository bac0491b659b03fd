"""One description for the many primitives that are collectives."""

import functools
import itertools
import math
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from xlaops._jaxpr.jaxprs import SORTS_A_PERMUTATIONS_AXES

#: Rows of device ids: the groups of a collective, or the pairs of a permutation.
Rows = tuple[tuple[int, ...], ...]

#: A name and a size.
SizedAxis = tuple[Hashable, int]
Axes = tuple[SizedAxis, ...]


class Kind(Enum):
    SUM = auto()
    MAX = auto()
    GATHER = auto()
    BROADCAST = auto()
    SUM_SCATTER = auto()
    MAX_SCATTER = auto()
    ALL_TO_ALL = auto()
    PERMUTE = auto()
    RAGGED = auto()
    DELIVERY = auto()


#: These give every member of a group the same result.
SAME_FOR_ALL = (Kind.SUM, Kind.MAX, Kind.GATHER, Kind.BROADCAST)


#: Each primitive's kind and its name in `lax`. MAX stands for any other reduction.
PRIMITIVES = {
    **dict.fromkeys(("psum", "psum_invariant", "unreduced_psum"), (Kind.SUM, "psum")),
    **dict.fromkeys(("pmax", "unreduced_pmax"), (Kind.MAX, "pmax")),
    **dict.fromkeys(("pmin", "unreduced_pmin"), (Kind.MAX, "pmin")),
    "pxor": (Kind.MAX, "pxor"),
    **dict.fromkeys(
        ("all_gather", "all_gather_invariant", "all_gather_reduced"), (Kind.GATHER, "all_gather")
    ),
    **dict.fromkeys(("pbroadcast", "pbroadcast_dynamic"), (Kind.BROADCAST, "pbroadcast")),
    **dict.fromkeys(
        ("reduce_scatter", "unreduced_reduce_scatter"), (Kind.SUM_SCATTER, "psum_scatter")
    ),
    "pmax_scatter": (Kind.MAX_SCATTER, "pmax_scatter"),
    "pmin_scatter": (Kind.MAX_SCATTER, "pmin_scatter"),
    "all_to_all": (Kind.ALL_TO_ALL, "all_to_all"),
    "ppermute": (Kind.PERMUTE, "ppermute"),
    "ragged_all_to_all": (Kind.RAGGED, "ragged_all_to_all"),
    "xlaops_ragged_all_to_all": (Kind.RAGGED, "ragged_all_to_all"),
    "xlaops_deliver": (Kind.DELIVERY, "the experts' exchange"),
}
#: The same for the patterns of our own linear collective.
PATTERNS = {
    "Sum": (Kind.SUM, "cross_replica_sum"),
    "AllGather": (Kind.GATHER, "all_gather"),
    "ReduceScatter": (Kind.SUM_SCATTER, "reduce_scatter"),
    "AllToAll": (Kind.ALL_TO_ALL, "all_to_all"),
    "Permute": (Kind.PERMUTE, "collective_permute"),
}


class Members(NamedTuple):
    """The devices that take part in a collective. Ids count along `axes`, the last fastest."""

    axes: Axes
    #: None if all are in one group.
    groups: Rows | None = None

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.axes)

    def __str__(self) -> str:
        names = tuple(name for name, _ in self.axes)
        return repr(names[0] if len(names) == 1 else names)


class Permutation:
    """Which of `size` members sends to which."""

    def __init__(self, pairs: Rows, size: int) -> None:
        ids = np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(len(pairs), 2)
        #: A source and a target in each row. JAX takes a negative id as Python does.
        self.pairs = np.where((-size <= ids) & (ids < 0), ids + size, ids)
        #: For each member, the one that sends to it, or -1.
        self.sources = np.full(size, -1)
        self.sources[self.pairs[:, 1] % size] = self.pairs[:, 0] % size
        self._key = self.pairs.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permutation) and self._key == other._key


class Collective(NamedTuple):
    kind: Kind
    name: str
    members: Members
    #: The dimension that is split among the members, if one is.
    split_dimension: int = 0
    permutation: Permutation | None = None


def axis_names(parameters: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """Returns the named axes of an equation. A `vmap` leaves integers in place of its own."""
    names = parameters.get("axis_name", parameters.get("axes", ()))
    listed = names if isinstance(names, tuple | list) else (names,)
    return tuple(name for name in listed if name is not None and not hasattr(name, "__index__"))


def read(
    primitive: str, parameters: Mapping[str, Any], sizes: Mapping[Hashable, int]
) -> Collective | None:
    """Returns None unless this is a collective that we know, along axes in `sizes`."""
    pairs, groups = parameters.get("perm", ()), parameters.get("axis_index_groups")
    cut = parameters.get("split_axis", parameters.get("scatter_dimension", 0))
    if primitive == "xlaops_collective":
        pattern = parameters["pattern"]
        known = PATTERNS.get(type(pattern).__name__)
        cut = pattern.dimensions[0] if pattern.dimensions else 0
        pairs, groups = (
            (pattern.groups, None) if known == PATTERNS["Permute"] else ((), pattern.groups)
        )
    else:
        known = PRIMITIVES.get(primitive.removesuffix("_start"))
        groups = parameters.get("groups", groups)
    if not known or not (names := axis_names(parameters)) or not set(names) <= sizes.keys():
        return None
    if primitive.startswith("ppermute") and SORTS_A_PERMUTATIONS_AXES:
        names = tuple(name for name in sizes if name in names)
    axes = tuple((name, sizes[name]) for name in names)
    members = Members(axes, None if groups is None else _of_ints(_frozen(groups)))
    if known[0] is not Kind.PERMUTE:
        return Collective(*known, members, cut)
    return Collective(*known, members, cut, _permutation(_frozen(pairs), members.size))


def _frozen(rows: Any) -> Rows:
    return tuple(map(tuple, rows))


# A program has few lists of members, which are long and come again and again.
_permutation = functools.lru_cache(256)(Permutation)


@functools.lru_cache(256)
def _of_ints(rows: Rows) -> Rows:
    return tuple(tuple(map(int, row)) for row in rows)
