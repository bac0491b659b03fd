"""How an op is tied to its lowering."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from xlaops._native import TensorSpec
from xlaops._ops.generated.ops import OPS
from xlaops._ops.replicas.axes import NO_AXIS, Axis

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Context:
    """What a lowering may need besides its arguments."""

    op: str
    results: tuple[TensorSpec, ...]
    #: That of the replicas, for an op that is `collective` or `per_replica`.
    axis: Axis = NO_AXIS


LOWERINGS: dict[str, Callable[[Context, dict[str, Any]], Any]] = {}


def lowers(
    op: str, *, ignores: Collection[str] = (), **fixes: object
) -> Callable[[Function], Function]:
    """Registers a function that takes checked arguments by their names in the spec.

    It takes all but `ignores`, and those that `fixes` gives a value because this op lacks them.
    A positional-only parameter before them gets the `Context`.
    """

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        names = [
            parameter.name
            for parameter in parameters
            if parameter.kind is not parameter.POSITIONAL_ONLY
        ]
        label = f"the lowering {function.__name__} of {op}"
        if op not in OPS or op in LOWERINGS:
            raise TypeError(f"{label} has {'a twin' if op in OPS else 'no spec; run `make gen`'}")
        declared, taken = {*OPS[op].parameters, *fixes}, {*names, *ignores}
        if declared != taken:
            own, specs = sorted(taken - declared), sorted(declared - taken)
            raise TypeError(f"{label} takes {own} where the spec has {specs}")

        def apply(context: Context, arguments: dict[str, Any]) -> Any:
            arguments = arguments | fixes
            leading = [context] * (len(parameters) - len(names))
            return function(*leading, **{name: arguments[name] for name in names})

        LOWERINGS[op] = apply
        return function

    return register
