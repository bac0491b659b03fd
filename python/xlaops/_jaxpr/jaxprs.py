"""The parts of a jaxpr whose form differs among versions of JAX, or that JAX does not export."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

#: What reading an equation raises if another version of JAX has changed its parameters.
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
#: Whether `ppermute` numbers its members in the mesh's order, whatever the order of the names.
SORTS_A_PERMUTATIONS_AXES = not hasattr(jax.config, "jax_raise_on_ppermute_sort_diff")
#: Parameters that are as long as an axis, and hold only ids.
_MEMBER_LISTS = ("perm", "axis_index_groups", "groups")


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """An open or a closed jaxpr as its equations and the values of its constants."""
    return (jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr), getattr(jaxpr, "consts", ())


def bodies(parameters: dict[str, Any]) -> list[Any]:
    """The jaxprs in an equation, with their constants if they have any."""
    found = []
    for name, value in parameters.items():
        if name in _MEMBER_LISTS:
            continue
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, (ClosedJaxpr, Jaxpr)):
                found.append(each)
    return found


def scan_counts(parameters: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_carry" in parameters:
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)


def partitions(spec: Any) -> list[tuple[Hashable, ...]]:
    """The axes that a `PartitionSpec` cuts each dimension along."""
    parts = getattr(spec, "partitions", spec)
    return [part if isinstance(part, tuple) else () if part is None else (part,) for part in parts]


def is_reference(aval: Any) -> bool:
    return isinstance(aval, jax.ref.AbstractRef)


def varying(aval: Any) -> frozenset[Hashable]:
    """The axes along which a type varies. None do where a `shard_map` has `check_vma=False`."""
    kind = getattr(getattr(aval, "inner_aval", aval), "manual_axis_type", None)
    return frozenset(kind.varying) if kind else frozenset()


def is_backward(equation: Any, is_inside_backward: bool) -> bool:
    """Whether autodiff made the equation by transposing another."""
    answer = is_inside_backward
    for entry in equation.source_info.name_stack.stack:
        if entry.name == "rematted_computation":
            answer = False
        elif entry.name == "transpose" and type(entry).__name__ == "Transform":
            answer = True
    return answer
