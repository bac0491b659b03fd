"""The parts of a jaxpr whose form differs among versions of JAX, or that JAX does not export."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

#: A jaxpr that an equation holds, with or without its constants.
Body: TypeAlias = ClosedJaxpr | Jaxpr
#: What reading an equation raises if another version of JAX has changed its parameters.
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)
#: Whether `ppermute` numbers its members in the mesh's order, whatever the order of the names.
SORTS_A_PERMUTATIONS_AXES = not hasattr(jax.config, "jax_raise_on_ppermute_sort_diff")
#: Parameters that are as long as an axis, and hold only ids.
_MEMBER_LISTS = ("perm", "axis_index_groups", "groups")


def opened(jaxpr: Any) -> tuple[Jaxpr, Sequence[Any]]:
    """Returns the equations of an open or a closed jaxpr, and the values of its constants."""
    return (jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr), getattr(jaxpr, "consts", ())


def bodies(parameters: dict[str, Any]) -> list[Body]:
    """Returns the jaxprs in an equation's parameters, with their constants if they have any."""
    found = []
    for name, value in parameters.items():
        if name in _MEMBER_LISTS:
            continue
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, (ClosedJaxpr, Jaxpr)):
                found.append(item)
    return found


def scan_counts(parameters: dict[str, Any]) -> tuple[int, int]:
    """Returns how many of a scan's operands are constants, and how many are carried."""
    if "num_carry" in parameters:
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)


def partitions(spec: Any) -> list[tuple[Hashable, ...]]:
    """Returns the axes along which a `PartitionSpec` shards each dimension."""
    parts = getattr(spec, "partitions", spec)
    return [part if isinstance(part, tuple) else () if part is None else (part,) for part in parts]


def type_of(atom: Var | Literal) -> Any:
    """Returns its aval. JAX declares no shape or dtype for one, since a token has neither."""
    return atom.aval


def is_reference(aval: Any) -> bool:
    return isinstance(aval, jax.ref.AbstractRef)


def varying(aval: Any) -> frozenset[Hashable]:
    """Returns the axes along which a type varies. None do under `check_vma=False`."""
    kind = getattr(getattr(aval, "inner_aval", aval), "manual_axis_type", None)
    return frozenset(kind.varying) if kind else frozenset()


def axes_of_effects(equation: JaxprEqn) -> set[Hashable]:
    """Returns the named axes that JAX says the equation uses, whatever its parameters are."""
    effects: Any = equation.effects
    return {effect.name for effect in effects if type(effect).__name__ == "NamedAxisEffect"}


def is_backward(equation: JaxprEqn, is_inside_backward: bool) -> bool:
    """Tells whether autodiff made the equation by transposing another."""
    answer = is_inside_backward
    for entry in equation.source_info.name_stack.stack:
        if entry.name == "rematted_computation":
            answer = False
        elif entry.name == "transpose" and type(entry).__name__ == "Transform":
            answer = True
    return answer
