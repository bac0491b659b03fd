"""One description for the many primitives that are collectives."""

import math
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from xlaops._types import Rows

#: A name and a size.
Axis = tuple[Hashable, int]
Axes = tuple[Axis, ...]
Sizes = Mapping[Hashable, int]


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


#: Each primitive's kind, and the name that users know it by. MAX stands for all but sums.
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
    """Who takes part together. An id counts along `axes`, the last of them fastest."""

    axes: Axes
    #: None for one group of all.
    groups: Rows | None = None

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.axes)

    def __str__(self) -> str:
        names = tuple(name for name, _ in self.axes)
        return repr(names[0] if len(names) == 1 else names)


class Collective(NamedTuple):
    kind: Kind
    name: str
    members: Members
    #: The dimension that is cut into a block for each member, if one is.
    cut: int = 0
    #: The sources and targets of a permutation.
    pairs: Rows = ()


def axis_names(parameters: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """The named axes that an equation mentions. A `vmap` leaves integers in place of its own."""
    names = parameters.get("axis_name", parameters.get("axes", ()))
    listed = names if isinstance(names, tuple | list) else (names,)
    return tuple(name for name in listed if name is not None and not hasattr(name, "__index__"))


def read(primitive: str, parameters: Mapping[str, Any], sizes: Sizes) -> Collective | None:
    """None unless this is a collective that we know, along axes whose sizes are in `sizes`."""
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
    if known[0] is Kind.PERMUTE:
        # JAX numbers a permutation's members in the mesh's order, whatever the order of the names.
        names = tuple(name for name in sizes if name in names)
    members = Members(tuple((name, sizes[name]) for name in names), _rows(groups))
    # JAX also takes a negative id as Python does.
    wrapped = [[id_ + members.size * (-members.size <= id_ < 0) for id_ in pair] for pair in pairs]
    return Collective(*known, members, cut, _rows(wrapped) or ())


def _rows(rows: Any) -> Rows | None:
    return None if rows is None else tuple(tuple(map(int, row)) for row in rows)
