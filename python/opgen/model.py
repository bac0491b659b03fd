"""A spec after parsing and type checking. Emitters read this, and nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from opgen.errors import Location
from opgen.types import Message, Type

#: Built-ins that can fail with errors of their own.
FALLIBLE = ("call", "einsum_shape")


@dataclass(frozen=True)
class Constant:
    """A literal, or the name of a dtype, a family or an enum value."""

    value: int | str
    type: Type


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type


@dataclass(frozen=True)
class Apply:
    """An operator, a built-in, or an attribute such as `.shape`."""

    function: str
    operands: "tuple[Expression, ...]"
    type: Type
    spelling: str = ""


@dataclass(frozen=True)
class Loop:
    variables: tuple[Variable, ...]
    items: "Expression"


@dataclass(frozen=True)
class Comprehension:
    element: "Expression"
    loop: Loop
    type: Type


Expression = Constant | Variable | Apply | Comprehension


def free_names(expression: Expression) -> set[str]:
    match expression:
        case Variable(name):
            return {name}
        case Apply(_, operands):
            return set().union(*map(free_names, operands))
        case Comprehension(element, loop):
            bound = {variable.name for variable in loop.variables}
            return free_names(loop.items) | (free_names(element) - bound)
    return set()


class Implied(Enum):
    """A default that is not written as a value."""

    ABSENT = "absent"
    EMPTY = "empty"
    GROUP_SIZE = "group_size"
    INFERRED = "inferred"
    ONE_GROUP = "one_group"


Literal = bool | int | float | str | tuple[()]
Default = Implied | Literal


class Trait(Enum):
    COLLECTIVE = "collective"
    PER_REPLICA = "per_replica"
    EFFECTFUL = "effectful"
    OPAQUE = "opaque"


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    #: As the spec writes it, such as `tensor[T]`.
    spelling: str
    doc: str
    location: Location
    #: A tensor's dtype variable, family or dtype.
    dtypes: str | None
    default: Default | None
    #: The earlier parameter named by `like` or `indices`.
    partner: str | None
    #: The names that a caller may give in place of an int, each with its value.
    names: tuple[tuple[str, int], ...] = ()
    #: Whether it is among the `attrs`, whose values are always known, and not the `inputs`.
    is_attr: bool = False


@dataclass(frozen=True)
class FunctionParameter:
    name: str
    #: The op's parameter, with the function's default.
    source: Parameter
    is_keyword: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    #: None for a function that is written by hand.
    parameters: tuple[FunctionParameter, ...] | None
    location: Location


@dataclass(frozen=True)
class Let:
    name: str
    value: Expression
    spelling: str
    location: Location


@dataclass(frozen=True)
class Check:
    id: str
    loop: Loop | None
    condition: Expression
    #: Text and holes, in order.
    error: tuple[str | Expression, ...]
    spelling: str
    location: Location

    def expressions(self) -> Iterator[Expression]:
        yield self.condition
        yield from (part for part in self.error if not isinstance(part, str))


@dataclass(frozen=True)
class Output:
    name: str
    spec: Expression
    spelling: str
    doc: str
    location: Location


@dataclass(frozen=True)
class Movement:
    source: Variable
    groups: Expression
    split: Expression | None
    concat: Expression
    location: Location


@dataclass(frozen=True)
class Op:
    name: str
    function: Function | None
    stablehlo: str | None
    public: bool
    doc: str
    example: str | None
    dtypes: Mapping[str, tuple[str, ...]]
    parameters: tuple[Parameter, ...]
    constraints: tuple[Let | Check, ...]
    outputs: tuple[Output, ...]
    movement: Movement | None
    traits: frozenset[Trait]
    location: Location

    @property
    def takes_axis(self) -> bool:
        return bool(self.traits & {Trait.COLLECTIVE, Trait.PER_REPLICA})

    def reads(self, name: str) -> bool:
        values = (s.condition if isinstance(s, Check) else s.value for s in self.constraints)
        return any(name in free_names(value) for value in values)


@dataclass(frozen=True)
class DType:
    name: str
    family: str
    bits: int
    xla: str


@dataclass(frozen=True)
class Messages:
    enums: Mapping[str, tuple[str, ...]]
    by_name: Mapping[str, Message]


@dataclass(frozen=True)
class Vocabulary:
    """The names that every spec can use."""

    dtypes: Mapping[str, DType]
    messages: Messages


@dataclass(frozen=True)
class Specs:
    vocabulary: Vocabulary
    ops: tuple[Op, ...]
