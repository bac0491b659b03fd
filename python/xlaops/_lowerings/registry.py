"""How an op is tied to its lowering."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(Enum):
    #: Depends on its checked arguments alone, so its compiled program is cached.
    PURE = auto()
    #: Pure but for functions of scalars, which are traced anew in each call.
    REGIONS = auto()
    #: May have effects, or depend on its surroundings.
    DIRECT = auto()
    #: Gets `axis`, along which replicas may be running.
    REPLICA = auto()
    #: Gets `axis`, along which replicas are running.
    COLLECTIVE = auto()


@dataclass(frozen=True)
class Lowering:
    kind: Kind
    function: Callable[..., Any]
    wanted: frozenset[str]

    def apply(self, available: Mapping[str, Any]) -> Any:
        return self.function(**{name: available[name] for name in self.wanted & available.keys()})


LOWERINGS: dict[str, Lowering] = {}


def lowers(*ops: str, kind: Kind = Kind.PURE) -> Callable[[Function], Function]:
    """Registers a function that takes checked arguments by their names in the spec.

    It names only those that it needs. It may also name `results`, the inferred `TensorSpec`s, and,
    unless it is pure, `given`, the caller's own values.
    """

    def register(function: Function) -> Function:
        wanted = frozenset(inspect.signature(function).parameters)
        LOWERINGS.update(dict.fromkeys(ops, Lowering(kind, function, wanted)))
        return function

    return register
