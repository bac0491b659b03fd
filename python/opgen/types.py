"""The types of the spec language."""

from dataclasses import dataclass
from enum import Enum


class Simple(Enum):
    INT = "int"
    BOOL = "bool"
    FLOAT = "float"
    STRING = "string"
    DTYPE = "dtype"
    TENSOR = "tensor"
    INT_ARRAY = "int_array"
    FUNCTION = "function"
    FAMILY = "family of dtypes"
    HINT = "hint"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class ListOf:
    item: "Type"

    def __str__(self) -> str:
        return f"list[{self.item}]"


@dataclass(frozen=True)
class TupleOf:
    items: "tuple[Type, ...]"

    def __str__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True)
class Field:
    name: str
    #: None for a field that is not on the wire.
    tag: int | None
    repeated: bool
    enum: str | None
    #: Another message, of which only its presence is read, as 1 or 0.
    is_nested: bool = False


@dataclass(frozen=True)
class Message:
    name: str
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return self.name


Type = Simple | ListOf | TupleOf | Message

INT, BOOL, STRING = Simple.INT, Simple.BOOL, Simple.STRING
DTYPE, TENSOR = Simple.DTYPE, Simple.TENSOR
INTS, DTYPES, TENSORS = ListOf(INT), ListOf(DTYPE), ListOf(TENSOR)

FAMILIES = ("any", "numeric", "integer", "floating", "complex")
#: Each dtype is in one. They are in order: each can hold the values of those before it.
DISJOINT_FAMILIES = ("bool", "integer", "floating", "complex")


def is_value(type_: Type) -> bool:
    """Whether things of this type can be compared, listed and chosen between."""
    if isinstance(type_, ListOf):
        return is_value(type_.item)
    return type_ in (INT, BOOL, STRING, DTYPE, TENSOR)
